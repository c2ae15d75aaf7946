"""The observation and action spaces from which a network is built."""

from dataclasses import dataclass

import numpy as np

from rl_simulator import Protocol, Simulator


@dataclass(frozen=True)
class StoredSpaces:
    """The spaces that a checkpoint implies, for loading it without its environment."""

    protocol: Protocol
    obs_shape: tuple[int, ...]
    n_actions: int
    obs_low: np.ndarray
    obs_high: np.ndarray


Spaces = Simulator | StoredSpaces
