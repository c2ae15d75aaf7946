import numpy as np
import pytest
import scipy.optimize

from diagnostics import solve_linear_mdps, to_json
from diagnostics.linear_mdp.model import make_three_action_mdp


@pytest.mark.parametrize(("eps", "crossing"), [(0.01, 0.004975), (0.1, 0.047619), (0.5, 0.2)])
def test_two_states(eps, crossing):
    actual = solve_linear_mdps(eps).summary
    exact, flat, _, unregularised, _ = actual["functions"]
    assert actual["crossing"] == pytest.approx(crossing, abs=1e-6)
    assert actual["overestimation_factor"] == pytest.approx(8 / eps)
    assert actual["least_overestimation_factor"] == pytest.approx(2 / (1 - eps))
    assert not exact["invariant"][0] and flat["invariant"] == [True, eps < 0.2]
    assert np.allclose(unregularised["q"], exact["q"]) and actual["in_range"] == (eps < 0.2)


def test_three_actions():
    actual = solve_linear_mdps(0.004).summary["reordering"]
    true, distorted, unregularised, frozen, _, bootstrapped = actual["functions"]
    assert actual["swap_threshold"] == pytest.approx(0.047619, abs=1e-6)
    assert (
        distorted["q"][0] == pytest.approx([1.1, 0.11, 0.099]) and distorted["order"] == "swapped"
    )
    losses = [
        true["regulariser"],
        *(distorted[k] for k in ("regulariser", "td_loss_frozen", "td_loss_bootstrap")),
    ]
    assert losses == pytest.approx([-1.768686, -1.967555, 0.010221, 0.016701], abs=1e-6)
    thresholds = [actual["kappa_needed_frozen"], actual["kappa_needed_bootstrap"]]
    assert thresholds == pytest.approx([0.0514, 0.0840], abs=1e-4) and actual["preferred"]
    assert unregularised["q"] == true["q"]
    assert frozen["q"][0] == pytest.approx([1.10, 0.055, 0.056], abs=0.001)
    assert bootstrapped["q"][0] == pytest.approx([2.00, 0.951, 0.952], abs=0.005)
    assert not actual["descent_swaps"]


def test_the_regulariser_gradient_matches_finite_differences():
    mdp = make_three_action_mdp(0.3)

    def select_output(index):
        return lambda theta: np.ravel(mdp.compute_regulariser(theta.reshape(3, 3))[index])

    assert (
        scipy.optimize.check_grad(
            select_output(0), select_output(1), np.random.default_rng(0).normal(size=9)
        )
        < 1e-5
    )


def test_a_radius_outside_both_theorems_is_reported():
    result = solve_linear_mdps(2)
    actual = result.summary
    assert (
        "outside the theorem's range" in actual["notes"][0]
        and "outside" in actual["reordering"]["notes"][0]
    )
    assert actual["least_overestimation_factor"] is None and to_json(actual) and result.plot().axes
