"""Affine layers with ReLU between them: the representation that bounds and losses use."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Affine:
    """A zero-padded convolution if `weight` is 4-D, and a dense layer if it is 2-D.

    A dense layer flattens images in row, column, channel order, which is their memory layout.
    """

    weight: Tensor
    bias: Tensor
    stride: int = 1
    padding: int = 0

    def __call__(self, x: Tensor) -> Tensor:
        return self._apply(x, self.weight, self.bias)

    @cached_property
    def absolute(self) -> "Affine":
        """The layer with the absolute values of these weights and biases, computed once."""
        return replace(self, weight=self.weight.abs(), bias=self.bias.abs())

    def propagate_radius(self, radius: Tensor) -> Tensor:
        """Return the radius of the output box for an input box with the given `radius`."""
        return self._apply(radius, self.weight.abs(), None)

    def _apply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x = x.to(weight.dtype)
        if weight.ndim == 4:
            return F.conv2d(x, weight, bias, self.stride, self.padding)
        return F.linear(flatten(x), weight, bias)

    def propagate_backward(self, coefficients: Tensor, input_shape: torch.Size) -> Tensor:
        """Map linear `coefficients` (..., output size) to coefficients (..., input size).

        Both apply to flattened tensors. `input_shape` is the shape of the layer's input batch.
        """
        coefficients = coefficients.to(self.weight.dtype)
        if self.weight.ndim == 2:
            return coefficients @ self.weight
        channels, _, kernel, _ = self.weight.shape
        (rows, row_remainder), (columns, column_remainder) = (
            divmod(size + 2 * self.padding - kernel, self.stride) for size in input_shape[2:]
        )
        images = coefficients.reshape(-1, rows + 1, columns + 1, channels).permute(0, 3, 1, 2)
        transposed = F.conv_transpose2d(
            images, self.weight, None, self.stride, self.padding, (row_remainder, column_remainder)
        )
        return flatten(transposed).unflatten(0, coefficients.shape[:-1])


def flatten(x: Tensor) -> Tensor:
    """Flatten a batch of images in row, column, channel order; vectors are unchanged."""
    return x.permute(0, 2, 3, 1).flatten(1) if x.ndim == 4 else x


@dataclass(frozen=True)
class AffineReluNetwork:
    """Q(x) = head(relu(... relu(body[0](x)))), on inputs from `QNetwork.prepare`."""

    body: tuple[Affine, ...]
    head: Affine
    """For a dueling network, V + A - mean(A) folded into one layer."""
    advantage: Affine
    """A - mean(A) for a dueling network, and else the head itself."""

    def compute_features(self, x: Tensor) -> Tensor:
        """Return the flattened activations of the last hidden layer: (batch, features)."""
        for layer in self.body:
            x = layer(x).relu_()
        return flatten(x)

    def __call__(self, x: Tensor) -> Tensor:
        return self.head(self.compute_features(x))
