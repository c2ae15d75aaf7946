"""A PGD search for perturbations that change the action ranking."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from q_agents import InferenceQFunction, compute_margin_loss
from q_agents.robustness.perturbation import STRONG_STEP_SIZE, Objective, PerturbationSet
from rl_simulator import BatchOperation


@dataclass(frozen=True)
class RankChanges(BatchOperation):
    """Computes whether PGD changes the best, second-best and worst action, as (batch, 3)."""

    eps: float
    """The L-infinity radius, as a fraction of each input's range."""

    def __call__(
        self, q_function: InferenceQFunction, obs: np.ndarray, seeds: list[int]
    ) -> np.ndarray:
        ball = PerturbationSet(q_function, obs, self.eps)
        clean_actions = _select_ranked_actions(ball.q_values)
        best, second, worst = clean_actions.T
        objectives: list[Objective] = [
            lambda q: compute_margin_loss(q, best),
            lambda q: compute_margin_loss(-q, worst),
        ]
        if ball.q_values.shape[1] > 2:
            objectives.append(
                lambda q: compute_margin_loss(q.scatter(1, best[:, None], -torch.inf), second)
            )
        perturbed = [ball.run_pgd(loss, ball.inputs, STRONG_STEP_SIZE) for loss in objectives]
        attacked_actions = [_select_ranked_actions(ball.q_function(x)) for x in perturbed]
        return (torch.stack(attacked_actions) != clean_actions).any(0).cpu().numpy()


def _select_ranked_actions(q_values: Tensor) -> Tensor:
    """Return the best, second-best and worst action of each row, (batch, 3)."""
    return q_values.argsort(dim=1, descending=True, stable=True)[:, [0, 1, -1]]
