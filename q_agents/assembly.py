"""Building a `QNetwork` from weights in torch's standard layout."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from q_agents.networks import Architecture, QNetwork
from q_agents.spaces import Spaces
from rl_simulator import require


class Layer(NamedTuple):
    """The parameters of an `nn.Linear` (2-D weight) or an `nn.Conv2d` (4-D weight)."""

    weight: Tensor
    bias: Tensor


def validate_layer_shapes(
    architecture: Architecture, layers: Sequence[Layer], spaces: Spaces
) -> None:
    """Raise `InputError` unless `layers` have the shapes of `architecture`'s hidden layers."""
    with torch.device("meta"):  # Allocates nothing.
        expected_layers = QNetwork.for_simulator(architecture, spaces).layers
    for number, (expected, layer) in enumerate(zip(expected_layers, layers, strict=True), 1):
        expected_shape = expected.get_parameter("weight").shape
        require(
            expected_shape[1:] == layer.weight.shape[1:],
            f"its layer {number} has the shape {tuple(layer.weight.shape)}, which does not match "
            f"the observation shape {spaces.obs_shape}.",
        )


@torch.no_grad()
def assemble_network(
    architecture: Architecture,
    layers: Sequence[Layer],
    spaces: Spaces,
    gain: Tensor | float = 1.0,
    shift: Tensor | None = None,
) -> QNetwork:
    """Return a `QNetwork` that applies `layers` to `(obs - shift) * gain`, with ReLU between them.

    The first dense layer flattens images channels first, as `nn.Flatten` does. `gain` and `shift`
    are scalars for a CNN, and scalars or flat per-feature tensors for an MLP.
    """
    with torch.random.fork_rng(devices=[]):
        network = QNetwork.for_simulator(architecture, spaces)
    network.gain.copy_(torch.as_tensor(gain))
    # Multiplication keeps the signs of the zeros, on which stored fingerprints depend.
    network.shift.copy_(network.shift * 0 if shift is None else shift)
    for index, (weight, bias) in enumerate(layers):
        if architecture.conv and index == len(architecture.conv):  # `QNetwork`: channels last.
            weight = weight.unflatten(1, network.flat_shape).permute(0, 2, 3, 1).flatten(1)
        network.layers[index].load_state_dict({"weight": weight, "bias": bias})
    return network
