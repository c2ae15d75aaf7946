"""Rank-preserving distillation from a frozen teacher. docs/rank-distill.md gives the formula.

Shapes: `q` and `teacher_q` are (batch, actions), and `actions` is (batch,).
"""

import math
from dataclasses import replace

from torch import Tensor

from q_agents.bounds.relaxation import get_other_actions
from rl_simulator import require
from robust_training.batch import Batch
from robust_training.config import RADIUS_SETTINGS, TrainConfig
from robust_training.losses import gather_action_values, huber
from robust_training.registry import define_method

_DEFAULT_REGRET_WEIGHT = 4.0
_VALUE_WEIGHT = 0.1
"""It is small because state values span many action gaps, and their errors reorder nothing."""
_MAX_REGRET = 2.0
_MIN_GAP_SCALE = 1e-6


def compute_gap_scale(teacher_q: Tensor) -> Tensor:
    """Return the mean of max Q - Q(b) over the batch and the non-greedy actions b, as a scalar.

    It is at least `_MIN_GAP_SCALE`, so that a batch of ties has a finite loss.
    """
    action_count = teacher_q.shape[1]
    mean_gap = (teacher_q.amax(1) - teacher_q.mean(1)).mean() * action_count / (action_count - 1)
    return mean_gap.clamp(min=_MIN_GAP_SCALE)


def compute_regret_loss(
    q: Tensor, teacher_q: Tensor, scale: Tensor | float, margin: float
) -> Tensor:
    """Return a cost-sensitive hinge loss on the lead of the teacher's best action.

    Each other action must trail it by `margin` times `scale`, and is weighted by its regret under
    the teacher. So a near-tie, which can flip between adjacent states and has no certifiable
    margin, is left to the student, and an action that costs score is not.
    """
    best_values, best_actions = teacher_q.max(1, keepdim=True)
    regrets = ((best_values - teacher_q) / scale).clamp(max=_MAX_REGRET)
    return (regrets * ((q - q.gather(1, best_actions)) / scale + margin).relu()).sum(1).mean()


def compute_value_loss(
    q: Tensor, teacher_q: Tensor, actions: Tensor, scale: Tensor | float
) -> Tensor:
    """Return the mean Huber loss of (Q(s, `actions`) - the teacher's max Q) / `scale`."""
    return huber((gather_action_values(q, actions) - teacher_q.amax(1)) / scale).mean()


def compute_ranking_loss(
    q: Tensor, teacher_q: Tensor, actions: Tensor, scale: Tensor | float
) -> Tensor:
    """Return the Huber loss of the other actions' errors / `scale`, summed within each state.

    The errors are centred per state, so a common shift of all actions but `actions` has no cost.
    With two actions, the loss is 0.
    """
    errors = (q - teacher_q).gather(1, get_other_actions(actions, q.shape[1]))
    return huber((errors - errors.mean(1, keepdim=True)) / scale).sum(1).mean()


def compute_margin_hinge(margins: Tensor, scale: Tensor | float, hinge: float) -> Tensor:
    """Return the mean of -min(smallest margin / `scale`, `hinge`).

    `margins` holds lower bounds of Q(target action) - Q(b), with shape (batch, actions - 1).
    """
    return -(margins.amin(1) / scale).clamp(max=hinge).mean()


def _validate_settings(config: TrainConfig) -> None:
    # `plan_run` refuses the stage "finetune" without an `init`.
    require(
        config.stage == "finetune",
        "rank-distill cannot train from scratch: set `init` to the trained agent to distil.",
    )
    require(config.solver == "ibp", f"the 'solver' of rank-distill is ibp, not {config.solver}.")
    weight = config.loss_kwargs.get("regret_weight", _DEFAULT_REGRET_WEIGHT)
    require(
        isinstance(weight, int | float) and 0 <= weight < math.inf,
        f"'loss_kwargs.regret_weight' must be a finite number >= 0, got {weight!r}.",
    )


@define_method(
    "rank-distill",
    defaults={
        "kappa": 0.5,
        "hinge": 0.5,
        "robust_batch": 32,
        "priority_exponent": 0.0,
        "explore_start": 0.05,
        "explore_end": 0.05,
        "greedy_share": 0.5,
        "max_hold": 3,
        "loss_kwargs": {"regret_weight": _DEFAULT_REGRET_WEIGHT},
    },
    validate=_validate_settings,
    used_settings=(*RADIUS_SETTINGS, "solver", "kappa", "hinge", "robust_batch"),
    needs_targets=False,
    distills=True,
)
def rank_distill(batch: Batch, regret_weight: float = _DEFAULT_REGRET_WEIGHT) -> dict[str, Tensor]:
    """Regress every action's value on the initial network's, and certify the top action's margin.

    Args:
        batch: Its `initial_q` is the teacher.
        regret_weight: The weight of `compute_regret_loss`, which holds the score.
    """
    q, teacher_q, config = batch.q, batch.initial_q, batch.config
    scale, actions = compute_gap_scale(teacher_q), q.argmax(1)
    subset = replace(batch, actions=actions).subsample()
    margins = subset.relaxation().margins(subset.actions, "ibp")
    return {
        "regret": regret_weight * compute_regret_loss(q, teacher_q, scale, config.hinge / 2),
        "value": _VALUE_WEIGHT * compute_value_loss(q, teacher_q, actions, scale),
        "ranking": compute_ranking_loss(q, teacher_q, actions, scale),
        "robust": config.kappa * compute_margin_hinge(margins, scale, config.hinge),
    }
