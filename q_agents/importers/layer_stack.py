"""A sequential network read from a state dict, and its conversion to a Q-function."""

import hashlib
import math
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from q_agents.assembly import Layer, assemble_network, validate_layer_shapes
from q_agents.networks import Architecture, QFunction, to_channels_first
from q_agents.spaces import Spaces
from q_agents.wrapping.black_box import BlackBoxQFunction
from rl_simulator import InputError, require

ACTIVATIONS = frozenset(
    "ReLU ReLU6 LeakyReLU ELU CELU SELU GELU SiLU Mish Softplus Tanh Hardtanh Softsign Sigmoid "
    "Hardswish Identity".split()
)
"""The supported `torch.nn` activation classes. Each is used with its default arguments."""
_NATURE_KERNELS = [8, 4, 3]
_NATURE_STRIDES = (4, 2, 1)


def has_byte_observations(spaces: Spaces) -> bool:
    """Return whether every feature ranges from 0 to 255, as pixels and Atari RAM do."""
    return bool((spaces.obs_low == 0).all() and (spaces.obs_high == 255).all())


def raise_missing_input_scale() -> None:
    """Raise the `InputError` that asks how byte observations were scaled in training."""
    raise InputError(
        "it does not specify whether observations were divided by 255 before they reached the "
        "network: pass `input_scale=1/255` if they were, and `input_scale=1` if not."
    )


@dataclass(frozen=True)
class LayerStack:
    """An MLP on flattened observations, or the Nature CNN followed by dense layers."""

    layers: list[Layer]
    is_dueling: bool = False
    """Whether the last layer's outputs are the advantages followed by the state value."""
    input_scale: float | None = 1.0
    """The factor on the observations. None means unknown, which is an error only for bytes."""
    activation: str = "ReLU"
    """The activation of the last `activation_count` hidden layers. Earlier layers use ReLU."""
    activation_count: int = 0
    atoms: Tensor | None = None
    """For C51, the support (atoms,) of the return distribution whose logits are the outputs."""

    def __post_init__(self) -> None:
        require(self.layers, "it has no layers.")
        require(self.layers[-1].weight.ndim == 2, "it has no output layer.")

    @property
    def first_weight(self) -> Tensor:
        """The weight of the input layer."""
        return self.layers[0].weight

    @property
    def action_count(self) -> float:
        """The number of actions that the outputs imply; fractional if they are inconsistent."""
        atom_count = 1 if self.atoms is None else len(self.atoms)
        return (len(self.layers[-1].bias) - self.is_dueling) / atom_count

    def build_q_function(self, spaces: Spaces) -> QFunction:
        """Return a `QNetwork` for ReLU layers with a linear head, and else a black box.

        Raises:
            InputError: The layers do not match the observations or actions of `spaces`.
        """
        architecture = self._infer_architecture(spaces)
        validate_layer_shapes(architecture, self.layers, spaces)
        if self.input_scale is None and has_byte_observations(spaces):
            raise_missing_input_scale()
        gain = self.input_scale or 1.0
        if self.atoms is None and (self.activation == "ReLU" or not self.activation_count):
            return assemble_network(architecture, self.layers, spaces, gain)
        module = _StackModule(self, architecture, gain)
        network = BlackBoxQFunction(module, spaces, "float32")
        network.black_box_reason = f"it uses {self.activation if self.atoms is None else 'softmax'}"
        digest = hashlib.sha256(f"{architecture!r} {module!r} {gain}".encode())
        for tensor in module.state_dict().values():
            digest.update(tensor.numpy().tobytes())
        network.digest = digest.hexdigest()
        return network

    def _infer_architecture(self, spaces: Spaces) -> Architecture:
        conv_weights = [layer.weight for layer in self.layers if layer.weight.ndim == 4]
        dense_weights = [layer.weight for layer in self.layers[len(conv_weights) :]]
        game, obs_shape = spaces.protocol.game, spaces.obs_shape
        if conv_weights:
            require(len(obs_shape) in (2, 3), f"it takes images, and {game} returns {obs_shape}.")
            require(
                [weight.shape[-1] for weight in conv_weights] == _NATURE_KERNELS,
                "its CNN is not the Nature CNN, so its strides are unknown: pass `model`.",
            )
        else:
            input_size, obs_size = dense_weights[0].shape[1], math.prod(obs_shape)
            require(
                input_size == obs_size,
                f"input size {input_size} does not match observation size {obs_size} of {game}.",
            )
        is_rank_3 = bool(conv_weights) and len(obs_shape) == 3
        require(
            self.action_count == spaces.n_actions,
            f"it has {self.action_count:g} actions, and {game} has {spaces.n_actions}.",
        )
        return Architecture(
            conv=tuple(
                (len(weight), weight.shape[-1], stride)
                for weight, stride in zip(conv_weights, _NATURE_STRIDES, strict=False)
            ),
            hidden=tuple(len(weight) for weight in dense_weights[:-1]),
            dueling=self.is_dueling,
            channels_last=is_rank_3 and obs_shape[0] != self.first_weight.shape[1] == obs_shape[2],
        )


class _StackModule(nn.Module):
    """A non-dueling `LayerStack` as a frozen torch module on raw observations."""

    atoms: Tensor | None

    def __init__(self, stack: LayerStack, architecture: Architecture, gain: float) -> None:
        super().__init__()
        self.architecture, self.gain = architecture, gain
        self.register_buffer("atoms", stack.atoms)
        self.weights, self.biases = (
            nn.ParameterList(nn.Parameter(part.contiguous(), requires_grad=False) for part in parts)
            for parts in zip(*stack.layers, strict=True)
        )
        relu_count = len(stack.layers) - 1 - stack.activation_count
        names = ["ReLU"] * relu_count + [stack.activation] * stack.activation_count + ["Identity"]
        self.activations = nn.ModuleList(getattr(nn, name)() for name in names)

    def forward(self, x: Tensor) -> Tensor:
        x, conv = x * self.gain, self.architecture.conv
        if conv:
            x = to_channels_first(x, self.architecture.channels_last)
        for index, activation in enumerate(self.activations):
            weight, bias = self.weights[index], self.biases[index]
            if index < len(conv):
                x = activation(F.conv2d(x, weight, bias, stride=conv[index][2]))
            else:
                x = activation(F.linear(x.flatten(1) if x.ndim > 2 else x, weight, bias))
        if self.atoms is None:
            return x
        return (x.view(len(x), -1, len(self.atoms)).softmax(2) * self.atoms).sum(2)
