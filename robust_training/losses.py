"""Training losses as pure functions of tensors. docs/losses.md gives the formulas.

Shapes: `q` and its bounds are (batch, actions); every other tensor is (batch,).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from q_agents.bounds.relaxation import get_other_actions


def gather_action_values(q: Tensor, actions: Tensor) -> Tensor:
    """Return Q(s, a) for each row of `q` and its entry of `actions`."""
    if q.ndim != 2 or actions.shape != q.shape[:1]:
        raise ValueError(f"expected (batch, actions) and (batch,), got {q.shape}, {actions.shape}")
    return q.gather(1, actions[:, None])[:, 0]


def huber(error: Tensor) -> Tensor:
    """Return d²/2 where |d| < 1, and |d| - 1/2 elsewhere."""
    return F.huber_loss(error, torch.zeros_like(error), reduction="none")


def square_or_abs(error: Tensor) -> Tensor:
    """Return min(d², |d|), the penalty of RADIAL and of ORP's IBP loss."""
    return torch.minimum(error.square(), error.abs())


def compute_td_targets(
    returns: Tensor, discounts: Tensor, selecting_q: Tensor, target_q: Tensor
) -> Tensor:
    """Bootstrap from `target_q` at the greedy actions of `selecting_q`, both of the next states.

    `selecting_q` is the online network's in Double DQN, and `target_q` for the max target.
    """
    return returns + discounts * gather_action_values(target_q, selecting_q.argmax(1))


def td_loss(q: Tensor, actions: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean Huber loss of Q(s, a) - `targets`."""
    return (weights * huber(gather_action_values(q, actions) - targets)).mean()


def interval_margins(lower: Tensor, upper: Tensor, best: Tensor) -> Tensor:
    """Return lower[best] - upper[b] for the other actions b, shape (batch, actions - 1)."""
    other_actions = get_other_actions(best, upper.shape[1])
    return gather_action_values(lower, best)[:, None] - upper.gather(1, other_actions)


def hinge_regulariser(worst_margin: Tensor, weights: Tensor, hinge: float) -> Tensor:
    """SA-DQN (Zhang et al., 2020): the weighted mean of max(`worst_margin`, -`hinge`).

    `worst_margin` is the maximum of Q(x, b) - Q(x, greedy action) over the ε-ball and all other b.
    """
    return (weights * worst_margin.clamp(min=-hinge)).mean()


def overlap_regulariser(
    q: Tensor, lower: Tensor, upper: Tensor, actions: Tensor, weights: Tensor
) -> Tensor:
    """RADIAL (Oikarinen et al., 2021): penalise bounds that lose over half of an action gap."""
    gaps = (gather_action_values(q, actions)[:, None] - q).detach().relu()
    overlaps = (upper - gather_action_values(lower, actions)[:, None] + gaps / 2).relu()
    return (weights * (gaps * overlaps).sum(1)).mean()


def worst_td_error(lower: Tensor, upper: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
    """Return the largest absolute TD error of any Q-value between `lower` and `upper`."""
    return torch.maximum(
        gather_action_values(upper, actions) - targets,
        targets - gather_action_values(lower, actions),
    )


def softmax_weighted_loss(losses: Tensor, weights: Tensor, temperature: float) -> Tensor:
    """ORP (Li et al., 2024): the batch mean at a high temperature, and its maximum at a low one."""
    probabilities = torch.softmax((losses.detach() - losses.detach().max()) / temperature, 0)
    return (probabilities * weights * losses).sum()
