"""Certificates and advantage bounds, as batch operations of the rollout engine."""

from dataclasses import dataclass

import numpy as np
import torch

from q_agents import CertificationMethod, InferenceQFunction, compute_margin_loss
from q_agents.robustness.perturbation import PerturbationSet
from rl_simulator import BatchOperation


@dataclass(frozen=True)
class Certificate(BatchOperation):
    """Computes the greedy action and a lower bound on its Q-value margin, as (batch, 2).

    A positive bound proves that no perturbation of radius `eps` changes the greedy action.
    """

    eps: float
    """The L-infinity radius, as a fraction of each input's range."""
    method: CertificationMethod = "ibp"

    def __call__(
        self, q_function: InferenceQFunction, obs: np.ndarray, seeds: list[int]
    ) -> np.ndarray:
        ball = PerturbationSet(q_function, obs, self.eps)
        actions = ball.greedy_actions
        if self.eps == 0:  # The ball is one point, whose float32 Q-values are known.
            margins = -compute_margin_loss(ball.q_values, actions)
        else:
            margins = ball.build_certifier().bound_margins(actions, self.method).amin(1)
        return torch.stack([actions, margins], 1).cpu().numpy()


@dataclass(frozen=True)
class AdvantageBounds(BatchOperation):
    """Computes the clean Q-values and their lower and upper bounds, as (batch, 3, actions).

    The bounds hold for Q minus an offset that all actions share, such as a dueling head's value.
    """

    eps: float
    """The L-infinity radius, as a fraction of each input's range."""
    method: CertificationMethod = "ibp"

    def __call__(
        self, q_function: InferenceQFunction, obs: np.ndarray, seeds: list[int]
    ) -> np.ndarray:
        ball = PerturbationSet(q_function, obs, self.eps)
        if self.eps == 0:  # The ball is one point, whose float32 Q-values are known.
            lower = upper = ball.q_values
        else:
            lower, upper = ball.build_certifier().bound_advantages(self.method)
        return torch.stack([ball.q_values, lower, upper], 1).cpu().numpy()
