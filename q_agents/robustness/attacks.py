"""Observation attacks and their registry. An attack is one function and one entry in `ATTACKS`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from q_agents import InferenceQFunction, compute_margin_loss
from q_agents.robustness.perturbation import (
    PGD_STEP_COUNT,
    STRONG_STEP_SIZE,
    Objective,
    PerturbationSet,
)
from q_agents.robustness.user_attacks import UserAttack
from rl_simulator import BatchOperation

_RESTART_COUNT = 2


def _make_cross_entropy(actions: Tensor) -> Objective:
    return lambda q_values: F.cross_entropy(q_values, actions, reduction="none")


def run_fgsm_attack(ball: PerturbationSet) -> Tensor:
    """The fast gradient sign method: one step of ε on the greedy action's cross-entropy."""
    return ball.run_pgd(_make_cross_entropy(ball.greedy_actions), ball.inputs, 1, step_count=1)


def run_pgd_attack(ball: PerturbationSet) -> Tensor:
    """RADIAL's attack: 10 steps of ε/10 on the cross-entropy, from the clean observation."""
    return ball.run_pgd(_make_cross_entropy(ball.greedy_actions), ball.inputs, 1 / PGD_STEP_COUNT)


def run_worst_action_attack(ball: PerturbationSet) -> Tensor:
    """A targeted attack: 10 steps of ε/4 down the cross-entropy of the lowest-valued action."""
    cross_entropy = _make_cross_entropy(ball.q_values.argmin(1))
    return ball.run_pgd(lambda q_values: -cross_entropy(q_values), ball.inputs, STRONG_STEP_SIZE)


def run_strong_pgd_attack(ball: PerturbationSet) -> Tensor:
    """The strongest of `run_pgd_attack` and two restarts of 10 steps of ε/4 on the margin."""

    def compute_loss(q_values: Tensor) -> Tensor:
        return compute_margin_loss(q_values, ball.greedy_actions)

    candidates = [run_pgd_attack(ball)]
    for draw_index in range(_RESTART_COUNT):
        start = ball.sample_inputs(draw_index)
        candidates.append(ball.run_pgd(compute_loss, start, STRONG_STEP_SIZE))
    strongest, highest_loss = candidates[0], compute_loss(ball.q_function(candidates[0]))
    for candidate in candidates[1:]:
        loss = compute_loss(ball.q_function(candidate))
        is_stronger = loss > highest_loss
        strongest[is_stronger], highest_loss[is_stronger] = (
            candidate[is_stronger],
            loss[is_stronger],
        )
    return strongest


def sample_random_corner(ball: PerturbationSet) -> Tensor:
    """A uniformly random corner of the ball."""
    return ball.sample_inputs(0, at_corner=True)


class AttackDefinition(NamedTuple):
    """An entry of `ATTACKS`."""

    perturb: Callable[[PerturbationSet], Tensor]
    """Returns the perturbed inputs. Each row depends only on its own observation and seed."""
    is_random: bool = False
    """Whether the result depends on `PerturbationSet.seeds`."""
    needs_gradients: bool = True


ATTACKS = {
    "fgsm": AttackDefinition(run_fgsm_attack),
    "pgd": AttackDefinition(run_pgd_attack),
    "pgd-strong": AttackDefinition(run_strong_pgd_attack, is_random=True),
    "pgd-worst": AttackDefinition(run_worst_action_attack),
    "noise": AttackDefinition(sample_random_corner, is_random=True, needs_gradients=False),
}


@dataclass(frozen=True)
class Attack(BatchOperation):
    """Computes the clean and the attacked Q-values of a batch, as (batch, 2, actions)."""

    eps: float
    """The L-infinity radius, as a fraction of each input's range."""
    kind: str | UserAttack = "pgd"
    """A key of `ATTACKS`, or a user's attack."""

    @property
    def definition(self) -> AttackDefinition:
        if isinstance(self.kind, UserAttack):
            return AttackDefinition(self.kind, is_random=True, needs_gradients=False)
        return ATTACKS[self.kind]

    @property
    def is_random(self) -> bool:
        return self.definition.is_random

    def __call__(
        self, q_function: InferenceQFunction, obs: np.ndarray, seeds: list[int]
    ) -> np.ndarray:
        ball = PerturbationSet(q_function, obs, self.eps, seeds)
        attacked_q_values = ball.q_function(self.definition.perturb(ball))
        return torch.stack([ball.q_values, attacked_q_values], 1).cpu().numpy()
