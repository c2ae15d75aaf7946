"""The built-in methods. Each is a loss with its default settings and their validation."""

import torch
from torch import Tensor

from q_agents import compute_margin_loss
from rl_simulator import require
from robust_training import losses
from robust_training.batch import Batch
from robust_training.config import RADIUS_SETTINGS, TrainConfig
from robust_training.registry import METHODS, define_method

__all__ = ["METHODS"]  # Importing it from here guarantees that these methods are registered.


def _validate_mixture(config: TrainConfig, method: str, solvers: tuple[str, ...]) -> None:
    """Validate a method whose loss is kappa * clean + (1 - kappa) * robust."""
    require(
        config.solver in solvers,
        f"the 'solver' of {method} is {' or '.join(solvers)}, not {config.solver}.",
    )
    require(config.kappa <= 1, f"'kappa' weights the clean loss in {method}, and must be <= 1.")


def _compute_clean_loss(batch: Batch) -> Tensor:
    """Return the TD loss of RADIAL and ORP, whose penalty is min(d², |d|)."""
    errors = losses.gather_action_values(batch.q, batch.actions) - batch.targets
    return (batch.weights * losses.square_or_abs(errors)).mean()


@define_method("vanilla", used_settings=())
def vanilla(batch: Batch) -> Tensor:
    """The TD loss, without a robust term."""
    return batch.td_loss()


@define_method(
    "sa-dqn",
    defaults={"solver": "crown-ibp", "kappa": 0.02, "robust_batch": 32},
    used_settings=(*RADIUS_SETTINGS, "solver", "bound_value", "kappa", "hinge", "pgd_steps",
                   "robust_batch"),
)  # fmt: skip
def sa_dqn(batch: Batch) -> dict[str, Tensor]:
    """The TD loss plus a hinge on the greedy action's worst-case margin (Zhang et al., 2020)."""
    config = batch.config
    if not batch.eps:
        return {"td": batch.td_loss()}
    subset = batch.subsample()
    best = subset.q.argmax(1)
    if config.solver == "pgd":
        worst_case = compute_margin_loss(
            subset.attack(lambda q: compute_margin_loss(q, best)), best
        )
    else:
        relaxation = subset.relaxation()
        if config.bound_value:
            box = relaxation.features.propagate_affine(subset.function.head)
            margins = losses.interval_margins(box.lower, box.upper, best)
        else:
            margins = relaxation.margins(best, "ibp")
        beta = 1 - batch.eps / config.eps
        if config.solver == "crown-ibp" and beta > 1e-5:
            margins = torch.lerp(margins, relaxation.margins(best, "crown-ibp"), beta)
        worst_case = -margins.amin(1)
    regulariser = losses.hinge_regulariser(worst_case, subset.weights, config.hinge)
    return {"td": batch.td_loss(), "robust": config.kappa * regulariser}


@define_method(
    "radial",
    defaults={"kappa": 0.8, "robust_batch": 32},
    validate=lambda config: _validate_mixture(config, "radial", ("ibp",)),
    used_settings=(*RADIUS_SETTINGS, "solver", "bound_value", "kappa", "robust_batch"),
)
def radial(batch: Batch) -> dict[str, Tensor]:
    """The TD loss mixed with the overlap of the actions' IBP bounds (Oikarinen et al., 2021)."""
    kappa = batch.config.kappa
    clean = kappa * _compute_clean_loss(batch)
    if not batch.eps:
        return {"td": clean}
    subset = batch.subsample()
    head = subset.function.head if batch.config.bound_value else subset.function.advantage
    box = subset.relaxation(clipped=False).features.propagate_affine(head)
    overlap = losses.overlap_regulariser(
        subset.q, box.lower, box.upper, subset.actions, subset.weights
    )
    return {"td": clean, "robust": (1 - kappa) * overlap}


@define_method(
    "orp",
    validate=lambda config: _validate_mixture(config, "orp", ("ibp", "pgd")),
    used_settings=(*RADIUS_SETTINGS, "solver", "kappa", "temperature", "pgd_steps"),
)
def orp(batch: Batch) -> dict[str, Tensor]:
    """The softmax-weighted worst-case TD loss (Li et al., 2024)."""

    def compute_td_penalty(q: Tensor) -> Tensor:
        return losses.huber(losses.gather_action_values(q, batch.actions) - batch.targets)

    if batch.config.solver == "pgd":
        worst_case = compute_td_penalty(batch.attack(compute_td_penalty) if batch.eps else batch.q)
    else:
        box = batch.relaxation(clipped=False).features.propagate_affine(batch.function.head)
        errors = losses.worst_td_error(box.lower, box.upper, batch.actions, batch.targets)
        worst_case = losses.square_or_abs(errors)
    robust = losses.softmax_weighted_loss(worst_case, batch.weights, batch.config.temperature)
    kappa = batch.config.kappa
    if not kappa:
        return {"robust": robust}
    return {"td": kappa * _compute_clean_loss(batch), "robust": (1 - kappa) * robust}
