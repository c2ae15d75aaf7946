"""Data parallelism over CPU threads, with results that do not depend on the thread count.

torch's own threads split a gradient's sum by their number, and so change its rounding. Here a batch
is split into shards by its size alone, each shard runs on one thread, and the shards' gradients are
added in order.
"""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from q_agents import AffineReluNetwork, QNetwork
from robust_training.cores import configure_training_thread

_MIN_BATCH_SIZE = 128
_MIN_OBS_SIZE = 2048
_Result = TypeVar("_Result")


class TaskPool:
    """Runs functions on `thread_count` threads. With 1, it runs them at once in the caller's."""

    def __init__(self, thread_count: int) -> None:
        self._executor = None
        if thread_count > 1:
            self._executor = ThreadPoolExecutor(thread_count, initializer=configure_training_thread)

    def submit(self, function: Callable[..., _Result], *args: Any) -> Callable[[], _Result]:
        """Start `function(*args)`, and return a function that waits for its result."""
        if self._executor:
            return self._executor.submit(function, *args).result
        result = function(*args)
        return lambda: result

    def map_tasks(
        self, function: Callable[..., _Result], *arguments: Sequence[Any]
    ) -> list[_Result]:
        """Return `function` of each tuple of corresponding items of `arguments`."""
        waits = [self.submit(function, *args) for args in zip(*arguments, strict=True)]
        return [wait() for wait in waits]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)


def count_shards(network: QNetwork, batch_size: int) -> int:
    """Return the number of shards of a batch. Each is large enough to outweigh its overhead."""
    is_cpu_cnn = network.low.device.type == "cpu" and network.architecture.conv
    is_large = batch_size >= _MIN_BATCH_SIZE and math.prod(network.obs_shape) >= _MIN_OBS_SIZE
    return max(2, batch_size // _MIN_BATCH_SIZE) if is_cpu_cnn and is_large else 1


def apply_in_shards(
    function: AffineReluNetwork, x: Tensor, shard_count: int, pool: TaskPool
) -> Tensor:
    """Return `function(x)`, with its forward and backward passes run per shard on `pool`."""
    if shard_count == 1:
        return function(x)
    layers = (*function.body, function.head)
    weights = [tensor for layer in layers for tensor in (layer.weight, layer.bias)]
    return _ShardedFunction.apply(function, x, shard_count, pool, *weights)


def _replace_weights(function: AffineReluNetwork, weights: Sequence[Tensor]) -> AffineReluNetwork:
    """Return `function` with `weights`: each layer's weight and bias, ending with the head's."""
    layers = zip((*function.body, function.head), weights[::2], weights[1::2], strict=True)
    *body, head = (replace(layer, weight=weight, bias=bias) for layer, weight, bias in layers)
    return replace(function, body=tuple(body), head=head)


class _ShardedFunction(torch.autograd.Function):
    """Builds one graph per shard, and differentiates each in its own task."""

    @staticmethod
    def forward(
        context: Any,
        function: AffineReluNetwork,
        x: Tensor,
        shard_count: int,
        pool: TaskPool,
        *weights: Tensor,
    ) -> Tensor:
        context.function, context.x, context.pool, context.weights = function, x, pool, weights
        context.leaves = [weight.detach().requires_grad_() for weight in weights]
        with torch.enable_grad():
            shard_function = _replace_weights(function, context.leaves)
            context.outputs = pool.map_tasks(shard_function, x.chunk(shard_count))
        return torch.cat(context.outputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # The loss differentiates this gradient, so it needs a graph.
            # One weight can be an ancestor of another. Views keep their gradients separate.
            views = [weight.view_as(weight) for weight in context.weights]
            output = _replace_weights(context.function, views)(context.x)
            return *[None] * 4, *torch.autograd.grad(output, views, gradient, create_graph=True)

        def compute_gradients(output: Tensor, output_gradient: Tensor) -> tuple[Tensor, ...]:
            return torch.autograd.grad(output, context.leaves, output_gradient, retain_graph=True)

        output_gradients = gradient.split([len(output) for output in context.outputs])
        shard_gradients = context.pool.map_tasks(
            compute_gradients, context.outputs, output_gradients
        )
        sums = (functools.reduce(torch.add, parts) for parts in zip(*shard_gradients, strict=True))
        return *[None] * 4, *sums
