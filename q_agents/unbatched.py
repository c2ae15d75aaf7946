"""Q-values of one Atari observation at a time, on the CPU.

Consecutive observations differ in few pixels, so each layer recomputes only the sums whose inputs
have changed. Each is always summed in the same order, so the Q-values depend on the
observation alone, and not on the previous one.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F

from q_agents import kernels
from q_agents.bounds.layers import Affine
from q_agents.networks import QNetwork
from q_agents.precision import use_ieee_float32
from rl_simulator import InputError

_MAX_PARAMETERS = 4_000_000


def supports_unbatched_inference(network: QNetwork) -> bool:
    """Return whether `network` is channels-first, and small enough to read per observation."""
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    return parameter_count <= _MAX_PARAMETERS and not network.architecture.channels_last


def _copy_to_array(tensor: torch.Tensor) -> np.ndarray:
    """Return a contiguous copy. torch aligns it to 64 bytes, which NumPy does not."""
    return tensor.cpu().clone(memory_format=torch.contiguous_format).numpy()


class _Convolution:
    """A convolution and ReLU, whose output is (1, height, width, channels).

    Args:
        layer: Its weight has the shape (output channels, input channels, kernel, kernel).
        input_shape: (planes, height, width, depth). The input channels are either the planes, as
            in an observation, or the depth.
    """

    def __init__(self, layer: Affine, input_shape: tuple[int, ...]) -> None:
        plane_count, *size, depth = input_shape
        channel_count, _, self._kernel, _ = layer.weight.shape
        self._stride, padding = layer.stride, layer.padding
        weight = layer.weight.unflatten(1, (plane_count, depth)).movedim(2, -1).flatten(1)
        extra_count = -channel_count % kernels.CHANNEL_BLOCK
        self._weight = _copy_to_array(F.pad(weight, (0, 0, 0, extra_count)))
        self._bias = _copy_to_array(F.pad(layer.bias, (0, extra_count)))

        padded_size = [length + 2 * padding for length in size]
        self._image = np.zeros((plane_count, *padded_size, depth), np.float32)
        self._previous_image = np.full_like(self._image, np.nan)
        self._input = self._image[:, *(slice(padding, padding + length) for length in size)]
        output_size = [(length - self._kernel) // layer.stride + 1 for length in padded_size]
        self._padded_output = np.zeros((*output_size, len(self._bias)), np.float32)
        self.output = self._padded_output[None, :, :, :channel_count]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        self._input[...] = x.reshape(self._input.shape)
        kernels.update_convolution(
            self._image, self._previous_image, self._weight, self._bias, self._kernel,
            self._stride, self._padded_output,
        )  # fmt: skip
        self._previous_image[...] = self._image
        return self.output


class _Dense:
    """A dense layer and ReLU."""

    def __init__(self, layer: Affine) -> None:
        output_count, input_count = layer.weight.shape
        self._weight, self._bias = _copy_to_array(layer.weight.T), _copy_to_array(layer.bias)
        block_count = math.ceil(input_count / kernels.INPUT_BLOCK)
        self._blocks = np.zeros((block_count, kernels.INPUT_BLOCK), np.float32)
        self._previous_blocks = np.zeros_like(self._blocks)
        self._input = self._blocks.ravel()[:input_count]
        self._sums = _copy_to_array(torch.zeros(block_count, output_count, dtype=torch.float32))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        self._input[...] = x.ravel()
        output: np.ndarray = kernels.update_dense(
            self._blocks, self._previous_blocks, self._weight, self._bias, self._sums
        )
        self._previous_blocks[...] = self._blocks
        return output


class UnbatchedQFunction:
    """Maps one uint8 observation to its float32 Q-values (actions,). It is not thread-safe.

    Args:
        network: A network that `supports_unbatched_inference`. Its current weights are copied.
        name: The agent's name, for errors.
    """

    def __init__(self, network: QNetwork, name: str) -> None:
        self._name = name
        self._layers: list[_Convolution | _Dense] = []
        shape = (1, *network.obs_shape, 1)[-4:]
        with use_ieee_float32(), torch.no_grad():
            function = network.function()
            for index, layer in enumerate(function.body):
                if layer.weight.ndim == 2:
                    self._layers.append(_Dense(layer))
                    continue
                # `function` moves blocks of pixels into the first layer's channels; undo that.
                block = 1 if index else network.architecture.conv[0][2] // layer.stride
                weight = F.pixel_shuffle(layer.weight.contiguous(), block)
                layer = Affine(weight, layer.bias, layer.stride * block, layer.padding * block)
                self._layers.append(convolution := _Convolution(layer, shape))
                shape = convolution.output.shape
            self._head = _copy_to_array(function.head.weight), _copy_to_array(function.head.bias)

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        x = obs
        for layer in self._layers:
            x = layer(x)
        q: np.ndarray = kernels.apply_head(x.astype(np.float32).ravel(), *self._head)
        if not all(map(math.isfinite, q.tolist())):
            raise InputError(f"{self._name} returned Q-values that are not finite.")
        return q
