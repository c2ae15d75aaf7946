"""The L-infinity balls around a batch of observations, and searches within them."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from q_agents import Certifier, InferenceQFunction, run_pgd
from q_agents.bounds.modules import ModuleCertifier

Objective = Callable[[Tensor], Tensor]
"""Maps Q-values (batch, actions) to the loss that an attack maximizes, (batch,)."""

PGD_STEP_COUNT = 10
STRONG_STEP_SIZE = 1 / 4
"""A PGD step size, as a fraction of ε, at which the iterate can cross the whole ball."""


class PerturbationSet:
    """The L-infinity balls of radius ε around a batch of observations, clipped to their bounds.

    Attributes:
        q_function: Maps a batch of inputs to Q-values (batch, actions).
        observations: The clean observations, (batch, *observation_shape).
        inputs: `observations` in float32, with their elements in the order that `network` reads.
        lower: The lowest allowed value of each element of `inputs`.
        upper: The highest allowed value of each element of `inputs`.
        q_values: The Q-values of `inputs`.
        greedy_actions: The argmax of `q_values`, (batch,).
        seeds: One seed per observation, for random perturbations.
    """

    def __init__(
        self,
        inference: InferenceQFunction,
        obs: np.ndarray,
        eps: float,
        seeds: Sequence[int] = (),
    ) -> None:
        self.network = network = inference.agent.network
        self.observations = obs
        self.q_function, self.inputs = inference.function, inference.prepare(obs)
        self.lower, self.upper = network.get_perturbation_bounds(self.inputs, eps)
        self.q_values = self.q_function(self.inputs)
        self.greedy_actions = self.q_values.argmax(1)
        self.seeds = seeds
        self._inference = inference
        self._radius = eps * network.span

    def run_pgd(
        self,
        objective: Objective,
        start: Tensor,
        step_size: float,
        step_count: int = PGD_STEP_COUNT,
    ) -> Tensor:
        """Return the inputs after `step_count` signed gradient steps of `step_size` times ε."""
        return run_pgd(
            lambda inputs: objective(self.q_function(inputs)),
            *(start, self.lower, self.upper, step_size * self._radius, step_count),
        )

    def sample_inputs(self, draw_index: int, at_corner: bool = False) -> Tensor:
        """Return a uniformly random point, or corner, of each ball.

        Each point depends only on its observation's seed and on `draw_index`.
        """
        shape = self.inputs.shape[1:]
        generators = [np.random.default_rng([seed, draw_index]) for seed in self.seeds]
        noise = np.array([generator.random(shape, np.float32) for generator in generators])
        fractions = torch.empty_like(self.inputs).copy_(torch.from_numpy(noise))
        return torch.lerp(self.lower, self.upper, fractions.round() if at_corner else fractions)

    def to_inputs(self, observations: Tensor) -> Tensor:
        """Rearrange any batch of `observations` like `inputs`, differentiably."""
        rows = observations.to(self.inputs).flatten(1)
        return rows[:, self._element_indices].reshape(len(rows), *self.inputs.shape[1:])

    def to_observations(self, inputs: Tensor) -> Tensor:
        """Rearrange a tensor like `inputs` to the shape and element order of `observations`."""
        rows = inputs.flatten(1)
        rows = rows.new_empty(rows.shape).index_copy_(1, self._element_indices, rows)
        return rows.reshape(self.observations.shape)

    @cached_property
    def _element_indices(self) -> Tensor:
        """For each element of a flattened input, its index in the flattened observation."""
        indices = torch.arange(self.observations[0].size, dtype=torch.float32)
        return self.network.prepare(indices.reshape(self.observations[:1].shape)).flatten().long()

    def build_certifier(self) -> Certifier | ModuleCertifier:
        """Return a certifier of the Q-function over these balls."""
        return self._inference.build_certifier(self.lower, self.upper)
