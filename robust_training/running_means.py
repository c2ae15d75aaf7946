"""Exponential moving averages of an update's metrics, kept on the training device."""

from collections.abc import Mapping

import torch
from torch import Tensor


class RunningMeans:
    """Named scalar means. Only `read_means` waits for the device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._names: list[str]
        self._means: Tensor
        self.load_means({"mean_q": 0.0, "loss": 0.0})

    def update_means(self, values: Mapping[str, Tensor | float], rate: Tensor) -> None:
        """Move each mean towards its value by the fraction `rate`. A missing value counts as 0."""
        if new_names := [name for name in values if name not in self._names]:
            self._names += new_names
            self._means = torch.cat([self._means, self._means.new_zeros(len(new_names))])
        scalars = [self._to_scalar(values.get(name, 0.0)) for name in self._names]
        self._means.lerp_(torch.stack(scalars).double(), rate)

    def read_means(self) -> dict[str, float]:
        """Return the means by name."""
        return dict(zip(self._names, self._means.tolist(), strict=True))

    def load_means(self, means: Mapping[str, float]) -> None:
        """Replace all means."""
        self._names = list(means)
        self._means = torch.tensor([*means.values()], dtype=torch.float64, device=self._device)

    def _to_scalar(self, value: Tensor | float) -> Tensor:
        if isinstance(value, Tensor):
            return value.reshape(()).to(self._device)
        return self._means.new_full((), value)
