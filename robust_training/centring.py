"""Optimiser steps as if each layer's input had a mean of zero (Schraudolph, 1998).

Most pixels of an Atari screen are constant, and they dominate the weight gradient. Parameterising
a layer as W(x - mean) + c removes their contribution. The network keeps the form Wx + b, with
b = c - W mean, so the function and its loss are unchanged: only the direction of a step differs.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from q_agents import QNetwork
from q_agents.bounds.layers import flatten
from q_agents.networks import to_channels_first

REFRESH_PERIOD = 32
"""The number of updates between two estimates of the means."""


@torch.no_grad()
def compute_input_means(network: QNetwork, obs: Tensor) -> list[Tensor]:
    """Return each layer's mean input over the raw observations `obs`, shaped like a weight row.

    A convolution's input is also averaged over positions.
    """
    x = network.prepare(obs)
    first_input = x
    if x.ndim == 4:
        first_input = to_channels_first(obs, network.architecture.channels_last).to(x)
    inputs = [(first_input - network.shift) * network.gain]
    for affine in network.function().body:
        x = affine(x).relu_()
        inputs.append(x)
    means = []
    for layer, x in zip(network.layers, inputs, strict=True):
        row = layer.get_parameter("weight")[0]
        if row.ndim == 3:
            means.append(x.mean((0, 2, 3), keepdim=True)[0].expand_as(row).flatten())
        else:
            means.append(flatten(x).mean(0))
    return means


@contextmanager
def use_centred_parameters(network: QNetwork, means: list[Tensor]) -> Iterator[None]:
    """Reparameterise the layers and their gradients from (W, b) to (W, c) for an optimiser step.

    Use it under `torch.no_grad()`. With no means, it does nothing.
    """
    layers = [
        (layer.get_parameter("weight"), layer.get_parameter("bias"), mean)
        for layer, mean in zip(network.layers, means, strict=False)
    ]
    for weight, bias, mean in layers:
        assert weight.grad is not None and bias.grad is not None
        weight.grad.view(len(bias), -1).addr_(bias.grad, mean, alpha=-1)
        bias.addmv_(weight.flatten(1), mean)
    if layers and network.head_mask is not None:  # Separate streams must stay separate.
        head_gradient = layers[-1][0].grad
        assert head_gradient is not None
        head_gradient *= network.head_mask
    yield
    for weight, bias, mean in layers:
        bias.addmv_(weight.flatten(1), mean, alpha=-1)
