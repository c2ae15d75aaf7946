"""Projected gradient ascent in a box, for training and for attacks."""

from collections.abc import Callable

import torch
from torch import Tensor


def run_pgd(
    objective: Callable[[Tensor], Tensor],
    start: Tensor,
    lower: Tensor,
    upper: Tensor,
    step_size: Tensor | float,
    steps: int,
) -> Tensor:
    """Maximize `objective` by signed gradient steps, and return the last iterate.

    Args:
        objective: Maps a batch of inputs to one value per sample, with shape (batch,).
        start: The initial inputs, with shape (batch, ...).
        lower: The lower bounds to which each iterate is clipped, broadcastable to `start`.
        upper: The corresponding upper bounds.
        step_size: The change of each coordinate per step, in input units.
        steps: The number of gradient steps.
    """
    x = start.detach()
    for _ in range(steps):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(objective(x).sum(), x)
        x = gradient.sign_().mul_(step_size).add_(x.detach()).clamp_(lower, upper)
    return x


def compute_margin_loss(q: Tensor, actions: Tensor) -> Tensor:
    """Return the highest Q-value of any other action minus that of `actions`, with shape (batch,).

    `q` has the shape (batch, actions) and `actions` (batch,). The result is positive where
    `actions` is not greedy.
    """
    index = actions[:, None]
    return q.scatter(1, index, -torch.inf).amax(1) - q.gather(1, index)[:, 0]
