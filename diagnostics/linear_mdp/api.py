"""The two linear examples in which invariance and accurate values conflict, solved numerically."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy

from diagnostics.linear_mdp.model import WORST_VALUE, make_three_action_mdp, make_two_state_mdp
from diagnostics.linear_mdp.summary import (
    LinearMdpsSummary,
    LinearQFunction,
    ThreeActionFunction,
    ThreeActionSummary,
    TwoStateFunction,
)
from diagnostics.results import Result
from diagnostics.text_tables import Table
from rl_simulator import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DISTORTION = 0.1
_TIE_TOLERANCE = 1e-3


class LinearMdps(Result[LinearMdpsSummary]):
    """The result of `solve_linear_mdps`, with one row per example, function, state and action."""

    name = "linear-mdp"
    summary_type = LinearMdpsSummary

    @property
    def table(self) -> pd.DataFrame:
        return self.rows

    def get_compact_table(self) -> Table:
        rows = [
            [str(example), str(function), f"s{state}", ", ".join(f"{q:z.4f}" for q in group["q"])]
            for (example, function, state), group in self.rows.groupby(
                ["example", "function", "state"], sort=False
            )
        ]
        title = f"Linear MDPs at ε = {self.estimates.eps:g}"
        return Table(title, ["example", "function", "state", "Q-values"], rows)

    def plot(self) -> "Figure":
        from diagnostics.linear_mdp.plots import plot_linear_mdps

        return plot_linear_mdps(self.estimates)


def solve_linear_mdps(eps: float = 0.1, kappa: float = 0.1) -> LinearMdps:
    """Solve both examples, and run gradient descent with and without the regulariser.

    Args:
        eps: The radius of the perturbation ball, in units of the features.
        kappa: The weight of the regulariser.
    """
    require(1e-9 <= eps <= 100, f"`eps` must be above 0 (from 1e-9 to 100), got {eps:g}.")
    require(0 < kappa <= 100, f"`kappa` must be above 0 and at most 100, got {kappa:g}.")
    functions = _solve_two_state_mdp(eps, kappa)
    exact, flat = functions[:2]
    notes = _list_two_state_notes(eps, flat)
    summary = LinearMdpsSummary(
        eps=eps,
        kappa=kappa,
        crossing=exact.crossing,
        overestimation_factor=flat.overestimation,
        least_overestimation_factor=functions[2].overestimation if eps < 1 else None,
        in_range=not notes,
        notes=notes,
        functions=functions,
        reordering=_solve_three_action_mdp(eps, kappa),
    )
    examples: dict[str, Sequence[LinearQFunction]] = {
        "two-state": summary.functions,
        "three-action": summary.reordering.functions,
    }
    rows = [
        {"example": example, "function": function.name, "state": state, "action": action, "q": q}
        for example, example_functions in examples.items()
        for function in example_functions
        for state, q_values in enumerate(function.q, 1)
        for action, q in enumerate(q_values, 1)
    ]
    return LinearMdps(summary, pd.DataFrame(rows))


def _solve_two_state_mdp(eps: float, kappa: float) -> list[TwoStateFunction]:
    """Return the exact fit, the flat function, the least overestimate, and two descent results.

    The least overestimate exists only for `eps` < 1.
    """
    mdp = make_two_state_mdp(eps)
    exact = np.linalg.solve(mdp.features, mdp.true_q).T

    def replace_first_value(value: float) -> np.ndarray:
        """Return the weights of the exact fit, with Q(s1, a1) set to `value`."""
        theta = exact.copy()
        theta[0, 0] = value
        return theta

    def compute_margin(theta: np.ndarray, x: float) -> float:
        return float((theta[0] - theta[1]) @ [1 - x, x])

    def summarize_function(name: str, theta: np.ndarray) -> TwoStateFunction:
        decrease = compute_margin(theta, 0) - compute_margin(theta, 1)
        return TwoStateFunction(
            name=name,
            q=mdp.compute_q_values(theta).tolist(),
            crossing=compute_margin(theta, 0) / decrease if abs(decrease) > 1e-12 else None,
            invariant=[
                min(sign * compute_margin(theta, x + side * eps) for side in (-1, 1)) > 1e-12
                for x, sign in ((0, 1), (1, -1))
            ],
            overestimation=float(theta[0, 0] / exact[0, 0]),
        )

    weights = {"exact fit": exact, "invariant (flat a1)": replace_first_value(exact[0, 1])}
    if eps < 1:
        value = scipy.optimize.brentq(
            lambda q: compute_margin(replace_first_value(q), eps), 0, 1 / (1 - eps), xtol=1e-18
        )
        weights["least overestimate (limit)"] = replace_first_value(value)
    for weight in (0, kappa):
        weights[f"descent, κ = {weight:g}"] = mdp.minimize_loss(exact * 0, weight)
    return [summarize_function(name, theta) for name, theta in weights.items()]


def _list_two_state_notes(eps: float, flat: TwoStateFunction) -> list[str]:
    """Return a sentence for each assumption of the two-state theorem that `eps` violates."""
    notes = []
    if flat.crossing is not None and not all(flat.invariant):
        states = "s1 only" if flat.invariant[0] else "neither state"
        notes.append(
            f"ε = {eps:g} is outside the theorem's range (ε < {1 - flat.crossing:.3g}): the flat "
            f"function is invariant at {states}."
        )
    if eps >= 0.5:
        notes.append("For ε ≥ 0.5 the balls overlap, so no function is invariant at both states.")
    if eps >= 1:
        notes.append(
            "For ε ≥ 1 the ball around s1 contains s2, so no overestimate of Q(s1, a1) helps."
        )
    return notes


def _solve_three_action_mdp(eps: float, kappa: float) -> ThreeActionSummary:
    mdp, true_weights = make_three_action_mdp(eps), np.eye(3)

    def distort_weights(distortion: float) -> np.ndarray:
        return np.diag([1 + distortion, 1 + distortion, 1 - distortion])

    def compute_margin(theta: np.ndarray) -> float:
        """Return Q of the truly second-best action minus Q of the truly worst, in s1."""
        _, worst, second_best = mdp.compute_q_values(theta)[0]
        return float(second_best - worst)

    def compute_td_loss(theta: np.ndarray, bootstrap: bool) -> float:
        return float(np.square(mdp.compute_td_errors(theta, bootstrap)).sum() / 2)

    def summarize_function(name: str, theta: np.ndarray) -> ThreeActionFunction:
        margin = compute_margin(theta)
        return ThreeActionFunction(
            name=name,
            q=mdp.compute_q_values(theta).tolist(),
            order="tied" if abs(margin) < _TIE_TOLERANCE else "kept" if margin > 0 else "swapped",
            regulariser=mdp.compute_regulariser(theta)[0],
            td_loss_frozen=compute_td_loss(theta, bootstrap=False),
            td_loss_bootstrap=compute_td_loss(theta, bootstrap=True),
        )

    true = summarize_function("true", true_weights)
    distorted = summarize_function(f"distorted, λ = {_DISTORTION}", distort_weights(_DISTORTION))
    descent_results = [
        summarize_function(
            f"descent, {targets}, κ = {weight:g}",
            mdp.minimize_loss(true_weights, weight, bootstrap=targets == "bootstrap"),
        )
        for targets in ("frozen", "bootstrap")
        for weight in (0, kappa)
    ]
    reduction = true.regulariser - distorted.regulariser
    in_range = reduction > 0
    note = (
        f"ε = {eps:g} is outside the theorem's range (ε < {(1 - WORST_VALUE) / math.sqrt(2):.3f}): "
        "the distortion no longer lowers the regulariser, so no κ prefers it."
    )
    return ThreeActionSummary(
        swap_threshold=scipy.optimize.brentq(lambda x: compute_margin(distort_weights(x)), 0, 1),
        preferred=kappa * reduction > distorted.td_loss_bootstrap,
        kappa_needed_frozen=distorted.td_loss_frozen / reduction if in_range else None,
        kappa_needed_bootstrap=distorted.td_loss_bootstrap / reduction if in_range else None,
        descent_swaps=any(function.order == "swapped" for function in descent_results),
        in_range=in_range,
        notes=[] if in_range else [note],
        functions=[true, distorted, *descent_results],
    )
