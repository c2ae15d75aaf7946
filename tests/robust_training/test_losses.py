import math

import numpy as np
import pytest
import torch
from torch import tensor

from q_agents import Architecture, QNetwork
from robust_training import METHODS, Batch, configure, losses, schedules

ONES = torch.ones(2)


def test_huber_and_square_or_abs():
    errors = tensor([0.5, -3.0])
    assert losses.huber(errors).tolist() == [0.125, 2.5]
    assert losses.square_or_abs(errors).tolist() == [0.25, 3.0]


def test_the_target_is_double_and_not_max():
    online, target = tensor([[0.0, 9.0], [9.0, 0.0]]), tensor([[100.0, 2.0], [4.0, 100.0]])
    assert losses.compute_td_targets(ONES, tensor([0.5, 0.0]), online, target).tolist() == [2, 1]


def test_shapes_are_not_broadcast():
    with pytest.raises(ValueError, match="expected"):
        losses.gather_action_values(torch.zeros(2, 3), torch.zeros(2, 1, dtype=torch.long))


def test_the_hinge_is_per_sample():
    """A clamp on the batch's sum would give -1, and leave the second sample without gradient."""
    margins = tensor([-5.0, 0.5], requires_grad=True)
    loss = losses.hinge_regulariser(margins, tensor([1.0, 0.5]), hinge=1)
    loss.backward()
    assert (loss.item(), margins.grad.tolist()) == (-0.375, [0, 0.25])


def test_overlap_counts_only_actions_below_the_replayed_one():
    q = tensor([[3.0, 2.0, 1.0, -6.0]])
    # Action 2: 1 * (1.75 - 1.25 + 0.5). Action 3: -5.25 - 1.25 + 4 is below 0. Action 0 is above.
    assert losses.overlap_regulariser(q, q - 0.75, q + 0.75, tensor([1]), ONES[:1]) == 1


def test_the_worst_td_error_is_at_the_more_distant_bound():
    lower, upper = tensor([[9.0, 0.0], [1.0, 9.0]]), tensor([[9.0, 4.0], [2.0, 9.0]])
    assert losses.worst_td_error(lower, upper, tensor([1, 0]), tensor([1.0, 5.0])).tolist() == [
        3,
        4,
    ]


@pytest.mark.parametrize(
    ("temperature", "expected"), [(1e9, 2), (1e-40, 3), (1, (1 + 3 * math.e**2) / (1 + math.e**2))]
)
def test_the_softmax_weighted_loss_runs_from_mean_to_maximum(temperature, expected):
    assert losses.softmax_weighted_loss(tensor([1.0, 3.0]), ONES, temperature) == pytest.approx(
        expected
    )


def test_the_softmax_weighted_loss_does_not_overflow_or_differentiate_its_weights():
    values = tensor([500.0, 500.0], requires_grad=True)
    losses.softmax_weighted_loss(values, ONES, 1).backward()
    assert values.grad.tolist() == [0.5, 0.5]


def test_schedules():
    ramp = [schedules.smooth_ramp(u, 0, 1) for u in (0, 0.125, 0.25, 0.5, 1, 2)]
    assert ramp == pytest.approx([0, 1 / 208, 1 / 13, 5 / 13, 1, 1])
    assert schedules.interpolate_linearly(0.85, 0.7, 1, 1, 0.1) == pytest.approx(0.55)


def compute_loss(method, eps, dueling=False, **settings):
    """Q(x) = (2x, 1 - x) on [0, 1], at x = 0.5 with action 0 and target 0.75. Full ε is 0.2.

    With `dueling`, the slope of V is 4, and those of the centred advantages are 1.5 and -1.5.
    """
    network = QNetwork(Architecture(hidden=(), dueling=dueling), (1,), 2, np.zeros(1), np.ones(1))
    weights = {
        "layers.0.weight": tensor([[1.0], [-0.5], [2.0]][: 2 + dueling]),
        "layers.0.bias": tensor([1.0, 0.5, 0.75][: 2 + dueling]),
    }
    network.load_state_dict(weights, strict=False)
    config = configure("CartPole-v1", method, eps=0.2, **settings)
    x, function = tensor([[0.5]]), network.function()
    assert function(x).tolist() == [[1, 0.5]]
    generator = torch.Generator().manual_seed(0)
    batch = Batch(
        network,
        function,
        x,
        function(x),
        tensor([0]),
        tensor([0.75]),
        ONES[:1],
        eps,
        config,
        generator,
    )
    return METHODS[method](batch).item()


@pytest.mark.parametrize(
    ("method", "eps", "settings", "expected"),
    [
        ("vanilla", 0, {}, 0.25**2 / 2),
        ("sa-dqn", 0, {}, 0.25**2 / 2),
        ("sa-dqn", 0, {"solver": "pgd"}, 0.25**2 / 2),
        ("sa-dqn", 0.1, {"kappa": 1}, 0.25**2 / 2 - 0.2),
        ("sa-dqn", 0.2, {"kappa": 0.5, "solver": "ibp"}, 0.25**2 / 2 + 0.5 * 0.1),
        ("sa-dqn", 0.1, {"kappa": 1, "hinge": 0.05}, 0.25**2 / 2 - 0.05),
        ("radial", 0, {}, 0.8 * 0.25**2),
        ("radial", 0.05, {}, 0.8 * 0.25**2),  # Half of the gap is preserved.
        ("radial", 0.2, {}, 0.8 * 0.25**2 + 0.2 * 0.5 * (0.7 - 0.6 + 0.25)),
        ("orp", 0, {}, 0.25**2),
        ("orp", 0, {"solver": "pgd"}, 0.25**2 / 2),
        ("orp", 0.2, {}, 0.65**2),
        ("orp", 0.2, {"kappa": 0.8}, 0.8 * 0.25**2 + 0.2 * 0.65**2),
    ],
)
def test_each_method_equals_its_hand_computed_loss(method, eps, settings, expected):
    assert compute_loss(method, eps, **settings) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("bound_value", "worst_margin"), [(False, -0.2), (True, 0.75 - 0.45)])
def test_the_value_stream_widens_the_intervals_only_on_request(bound_value, worst_margin):
    shared = {"eps": 0.1, "dueling": True, "bound_value": bound_value, "solver": "ibp"}
    assert compute_loss("sa-dqn", kappa=1, **shared) == pytest.approx(0.25**2 / 2 + worst_margin)
    assert compute_loss("radial", **shared) == pytest.approx(
        0.05 + 0.2 * 0.5 * (worst_margin + 0.25)
    )


def test_interval_margins_skip_the_best_action():
    lower, upper = tensor([[0.0, 5.0, 0.0]]), tensor([[1.0, 9.0, 7.0]])
    assert losses.interval_margins(lower, upper, tensor([1])).tolist() == [[4, -2]]


def test_the_pgd_solvers_move_by_the_scheduled_radius():
    start = 0.4 + 0.2 * torch.empty(1).uniform_(generator=torch.Generator().manual_seed(0)).item()
    down, up = max(start - 0.1, 0.4), min(start + 0.1, 0.6)
    assert compute_loss("sa-dqn", 0.1, solver="pgd", kappa=1) == pytest.approx(
        0.25**2 / 2 + 1 - 3 * down
    )
    assert compute_loss("orp", 0.1, solver="pgd") == pytest.approx((2 * up - 0.75) ** 2 / 2)
