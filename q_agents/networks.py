"""Q-networks. All take raw observations: pixels from 0 to 255, or the environment's own vectors."""

import math
import operator
from collections.abc import Callable
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from q_agents.bounds.layers import Affine, AffineReluNetwork
from q_agents.spaces import Spaces
from rl_simulator import FrozenModel, require

UNBOUNDED = 1e6
"""A range of at least this size counts as unbounded: environments use inf or the largest float."""


class Architecture(FrozenModel):
    """The layers of a `QNetwork`."""

    conv: tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...] = Field(
        default=(), max_length=16
    )
    """Channels, kernel and stride of each convolution."""
    hidden: tuple[PositiveInt, ...] = Field(default=(128, 128), max_length=64)
    """The width of each hidden dense layer."""
    dueling: bool = True
    background: int = Field(default=0, ge=0, le=255)
    contrast: float = Field(default=1.0, gt=0)
    """The first convolution takes (pixel - background) / 255 * contrast; ε is in raw units."""
    # These are not serialized at their defaults, so that stored fingerprints stay valid.
    padding: tuple[NonNegativeInt, ...] = Field(default=(), exclude_if=operator.not_)
    """The zero padding of each convolution; empty if none is padded."""
    channels_last: bool = Field(default=False, exclude_if=operator.not_)
    """Whether observations have the layout (height, width, channels)."""
    separate_streams: bool = Field(default=False, exclude_if=operator.not_)
    """Whether the last hidden layer's first half feeds only the advantages, and the rest only V."""

    @model_validator(mode="after")
    def _validate_streams(self) -> Self:
        if self.separate_streams and not (
            self.dueling and self.hidden and self.hidden[-1] % 2 == 0
        ):
            raise ValueError("separate_streams needs dueling and an even last hidden size.")
        return self


def to_channels_first(obs: Tensor, channels_last: bool) -> Tensor:
    """View a batch of images as (batch, channels, height, width); a 2-D image has one channel."""
    if obs.ndim == 3:
        return obs[:, None]
    return obs.movedim(-1, 1) if channels_last else obs


class QFunction(nn.Module):
    """A map from observations to Q-values, with the observation bounds `low` and `high`."""

    low: Tensor
    high: Tensor
    black_box_reason = "its layers are unknown"
    """Why this is not a `QNetwork`, if it is not."""
    digest: str | None = None
    """For a black box that qdiag built, a hash of everything that determines its Q-values."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        super().__init__()
        # Loaders build on the meta device, where arithmetic triggers a slow import.
        self.register_buffer("low", torch.tensor(low, dtype=torch.float32, device="cpu"))
        self.register_buffer("high", torch.tensor(high, dtype=torch.float32, device="cpu"))

    @property
    def span(self) -> Tensor:
        """Each feature's range, of which ε is a fraction; 1 for an unbounded feature."""
        span = self.high - self.low
        return torch.where((span > 0) & (span < UNBOUNDED), span, 1.0)

    def get_perturbation_bounds(self, x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        """Return the L-infinity ball around `x`, clipped to the observation bounds.

        `x` is a batch from `prepare`, and `eps` is the radius as a fraction of `span`. The lower
        and the upper bounds both have the shape of `x`.
        """
        x, radius = x.float(), eps * self.span
        # An observation that lies outside its declared range is still contained in its ball.
        lower = torch.maximum(x - radius, torch.minimum(self.low, x))
        return lower, torch.minimum(x + radius, torch.maximum(self.high, x))

    def prepare(self, obs: Tensor) -> Tensor:
        """Convert raw observations (batch, *obs_shape) to the input layout of `function()`."""
        return obs.to(self.low.device).float()

    def function(self) -> Callable[[Tensor], Tensor]:
        """Return the map from the inputs that `prepare` returns to Q-values (batch, actions)."""
        raise NotImplementedError

    def forward(self, obs: Tensor) -> Tensor:
        """Return the Q-values (batch, actions) of raw observations (batch, *obs_shape)."""
        return self.function()(self.prepare(obs))


class QNetwork(QFunction):
    """Convolutions, dense layers and a plain or dueling head, with ReLU between them.

    Args:
        architecture: The layer sizes.
        obs_shape: The shape of one raw observation.
        n_actions: The number of discrete actions.
        low: The lower observation bounds, broadcastable to `obs_shape`.
        high: The upper observation bounds.
    """

    shift: Tensor
    gain: Tensor
    head_mask: Tensor | None
    """With `separate_streams`, 1 for each weight of the last layer that is used, and else 0."""

    def __init__(
        self,
        architecture: Architecture,
        obs_shape: tuple[int, ...],
        n_actions: int,
        low: np.ndarray,
        high: np.ndarray,
    ) -> None:
        if not architecture.conv:
            low, high = (np.broadcast_to(limit, obs_shape).flatten() for limit in (low, high))
        else:
            require(
                len(obs_shape) in (2, 3) and low.min() == low.max() and high.min() == high.max(),
                "convolutions need an image observation whose pixels all have the same range.",
            )
            low, high = np.asarray(low.min()), np.asarray(high.max())
        super().__init__(low, high)
        self.architecture, self.obs_shape, self.n_actions = architecture, obs_shape, n_actions
        # The first layer takes (obs - shift) * gain, which maps bounded features to [-1, 1].
        if architecture.conv:
            shift, gain = (
                torch.tensor(architecture.background, dtype=torch.float32),
                architecture.contrast / self.span,
            )
        else:
            bounded = self.high - self.low == self.span
            shift = torch.where(bounded, (self.low + self.high) / 2, 0.0)
            gain = torch.where(bounded, 2 / self.span, 1.0)
        self.register_buffer("shift", shift)
        self.register_buffer("gain", gain)

        self.layers = nn.ModuleList()
        paddings = architecture.padding or (0,) * len(architecture.conv)
        require(len(paddings) == len(architecture.conv), "padding needs one value per convolution.")
        require(
            not (any(paddings[:1]) and architecture.background),
            "background must be 0 if the first convolution is padded.",
        )
        shape = obs_shape
        if architecture.conv:
            empty_batch = torch.empty(0, *obs_shape, device="cpu")
            shape = tuple(to_channels_first(empty_batch, architecture.channels_last).shape[1:])
        image_size = shape[1:]
        for (channels, kernel, stride), padding in zip(architecture.conv, paddings, strict=True):
            padded_size = [size + 2 * padding for size in shape[1:]]
            require(kernel <= min(padded_size), f"a kernel of {kernel} exceeds its input {shape}.")
            self.layers.append(
                nn.Conv2d(shape[0], channels, kernel, stride, padding, dtype=torch.float32)
            )
            shape = (channels, *((size - kernel) // stride + 1 for size in padded_size))
        self.flat_shape = shape
        """The shape that the first dense layer flattens."""
        width = math.prod(shape)
        for size in (*architecture.hidden, n_actions + architecture.dueling):
            self.layers.append(nn.Linear(width, size, dtype=torch.float32))
            width = size
        self.register_buffer("head_mask", None, persistent=False)
        if architecture.separate_streams:
            self._separate_streams()

        # A strided convolution on few channels is slow, and its input gradient 15 times slower.
        # Space-to-depth with blocks of stride×stride pixels computes the same sums at stride 1.
        self._block_size = 1
        if architecture.conv:
            _, kernel, stride = architecture.conv[0]
            if not any(size % stride for size in (kernel, paddings[0], *image_size)):
                self._block_size = stride

    @torch.no_grad()
    def _separate_streams(self) -> None:
        """Mask the head's cross-stream weights, and initialize it with one stream's fan-in."""
        weight, bias = (self.layers[-1].get_parameter(name) for name in ("weight", "bias"))
        if weight.is_meta and weight.numel() > 2**27:
            raise ValueError(f"the output layer of {tuple(weight.shape)} is too large")
        ones = torch.ones(self.n_actions, weight.shape[1] // 2, device="cpu")
        self.head_mask = torch.block_diag(ones, ones[:1])
        if not weight.is_meta:
            weight.mul_(self.head_mask.to(weight.device) * math.sqrt(2))
            bias.mul_(math.sqrt(2))

    @classmethod
    def for_simulator(cls, architecture: Architecture, sim: Spaces) -> "QNetwork":
        """Create a randomly initialized network for the observations and actions of `sim`."""
        return cls(architecture, sim.obs_shape, sim.n_actions, sim.obs_low, sim.obs_high)

    def prepare(self, obs: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Flatten raw observations, or apply space-to-depth to images, and cast to `dtype`."""
        obs = obs.to(self.low.device)
        if not self.architecture.conv:
            return obs.flatten(1).to(dtype)
        obs = to_channels_first(obs, self.architecture.channels_last)
        batch, channels, height, width = obs.shape
        block, original_dtype = self._block_size, obs.dtype
        if original_dtype == torch.uint8 and block == 4:  # Copy four pixels per int32.
            obs = obs.contiguous().view(torch.int32)
        blocks = obs.reshape(batch, channels, height // block, block, width // block, -1)
        rows = [row for frame in blocks.unbind(1) for row in frame.unbind(2)]
        packed = torch.stack(rows, 3).flatten(3)  # Faster than `permute`.
        if packed.dtype != original_dtype:  # Not for floats, since a dtype view has no gradient.
            packed = packed.view(original_dtype)
        return packed.to(dtype).permute(0, 3, 1, 2)

    def function(self, dtype: torch.dtype = torch.float32) -> AffineReluNetwork:
        """Return the current weights as differentiable layers in `dtype`, with a float32 head."""
        affines = []
        for index, layer in enumerate(self.layers):
            assert isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None
            weight: Tensor = layer.weight
            bias: Tensor = layer.bias
            if weight.is_inference():  # Loaded under `torch.inference_mode`; attacks need autograd.
                weight, bias = weight.clone(), bias.clone()
            if self.head_mask is not None and index == len(self.layers) - 1:
                weight = weight * self.head_mask
            stride = layer.stride[0] if isinstance(layer, nn.Conv2d) else 1
            padding = int(layer.padding[0]) if isinstance(layer, nn.Conv2d) else 0
            if index == 0:
                weight = weight * self.gain
                if weight.ndim == 4:
                    weight = F.pixel_unshuffle(weight, self._block_size)
                    stride //= self._block_size
                    padding //= self._block_size
                    # The bias must cancel the shift under the rounded weights.
                    weight = weight.to(dtype).float()
                bias = bias - (weight * self.shift).flatten(1).sum(1)
            if weight.ndim == 4:
                weight = weight.contiguous(memory_format=torch.channels_last)
            if index < len(self.layers) - 1:
                weight, bias = weight.to(dtype), bias.to(dtype)
            affines.append(Affine(weight, bias, stride, padding))
        *body, output = affines
        if not self.architecture.dueling:
            return AffineReluNetwork(tuple(body), output, output)
        # The last row is V, and the others are the advantages.
        weight, bias = (part[:-1] - part[:-1].mean(0) for part in (output.weight, output.bias))
        head = Affine(weight + output.weight[-1], bias + output.bias[-1])
        return AffineReluNetwork(tuple(body), head, Affine(weight, bias))
