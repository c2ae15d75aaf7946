"""The input of a loss: a replay sample, the networks, and bounds and attacks on them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from q_agents import AffineReluNetwork, Box, QNetwork, Relaxation, run_pgd
from rl_simulator import require
from robust_training import losses
from robust_training.config import TrainConfig


@dataclass(frozen=True)
class Batch:
    """The argument of a loss: N replayed transitions, the networks and the current radius."""

    network: QNetwork
    """The online network."""
    function: AffineReluNetwork
    """Maps inputs shaped like `x` to differentiable Q-values."""
    x: Tensor
    """The observations after `network.prepare`, shape (N, ...), in raw units."""
    q: Tensor
    """`function(x)`, shape (N, actions)."""
    actions: Tensor
    """The replayed actions, shape (N,)."""
    targets: Tensor
    """The n-step TD targets, shape (N,). Empty for a method with `needs_targets=False`."""
    weights: Tensor
    """The importance weights, shape (N,), divided by their maximum."""
    eps: float
    """The scheduled radius, as a fraction of each feature's range."""
    config: TrainConfig
    """The run's settings."""
    generator: torch.Generator
    """The source of random numbers that keeps a run reproducible and resumable."""
    initial_network: QNetwork | None = None
    """The frozen weights that the run started from: `init`, or the seeded initialisation."""

    @functools.cached_property
    def initial_q(self) -> Tensor:
        """Q-values of `initial_network` at `x`, shaped like `q`. Computed on first access."""
        if self.initial_network is None:
            raise ValueError("initial_q requires a Batch with an initial_network.")
        with torch.no_grad():
            return self.initial_network.function(self.x.dtype)(self.x)

    def td_loss(self) -> Tensor:
        """Return the importance-weighted Huber loss of the TD errors."""
        require(len(self.targets), "td_loss() needs TD targets, and needs_targets is False.")
        return losses.td_loss(self.q, self.actions, self.targets, self.weights)

    def relaxation(self, clipped: bool = True) -> Relaxation:
        """Return bounds over the L-infinity ball, `clipped` to the observation bounds or not."""
        if clipped:
            box = Box.between(*self.network.get_perturbation_bounds(self.x, self.eps))
        else:
            box = Box(self.x, torch.ones_like(self.x[:1]) * (self.eps * self.network.span))
        return Relaxation.of(self.function, box)

    def attack(self, objective: Callable[[Tensor], Tensor]) -> Tensor:
        """Run PGD from a random start, and return the differentiable Q-values at its end point.

        Args:
            objective: Maps Q-values (N, actions) to the values (N,) that PGD maximises.
        """
        lower, upper = self.network.get_perturbation_bounds(self.x, self.eps)
        noise = torch.empty_like(lower).uniform_(generator=self.generator)
        steps = self.config.pgd_steps
        # bfloat16 cannot represent a pixel value plus a small step, so the attack runs in float32.
        function = self.network.function()
        step_size = self.eps * self.network.span / steps
        start = torch.lerp(lower, upper, noise)
        return function(
            run_pgd(lambda x: objective(function(x)), start, lower, upper, step_size, steps)
        )

    def subsample(self) -> "Batch":
        """Draw `config.robust_batch` samples uniformly, without replacement.

        The replay sample is stratified, so a fixed subset of its indices would be biased.
        """
        sample_count = self.config.robust_batch
        if sample_count is None or sample_count >= len(self.x):
            return self
        permutation = torch.randperm(len(self.x), generator=self.generator, device=self.x.device)
        indices = permutation[:sample_count]
        per_sample = ("x", "q", "actions", "weights", *(["targets"] if len(self.targets) else []))
        return replace(self, **{name: getattr(self, name)[indices] for name in per_sample})
