"""The interfaces of the rollout engine: tasks, their inference requests, and agents."""

import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from rl_simulator.envs.base import Simulator
from rl_simulator.protocol import Protocol

TaskResult = dict[str, Any]
"""The result of a task. It contains JSON values only."""
BatchFunction = Callable[[np.ndarray], Any]
"""Maps observations (batch, *obs_shape) to Q-values (batch, actions)."""


class AgentInterface(typing.Protocol):
    """The part of an agent that the engine uses."""

    @property
    def protocol(self) -> Protocol: ...

    def fingerprint(self) -> str:
        """Return a digest that changes whenever the Q-values can change."""

    def get_simulator_factory(self) -> Callable[[], Simulator]:
        """Return a function that creates simulators of the agent's environment."""

    def inference_mode(self, device: str) -> AbstractContextManager[BatchFunction]:
        """Return a context manager that provides the Q-function on `device`."""

    def make_unbatched_q_function(self, device: str) -> Callable[[np.ndarray], np.ndarray] | None:
        """Return a function from one observation to its Q-values, or None if batches are faster."""


class BatchOperation(ABC):
    """A batched computation other than Q-values, such as an attack.

    A subclass is a frozen dataclass: requests with equal operations are batched together.
    """

    batch_size: ClassVar[int] = 8
    """The batch size for Atari observations."""

    @property
    def is_random(self) -> bool:
        """Whether the result depends on the seed."""
        return False

    @abstractmethod
    def __call__(self, q_function: Any, obs: np.ndarray, seeds: list[int]) -> np.ndarray:
        """Return one result per observation, which depends only on that observation and its seed.

        Args:
            q_function: The value of the agent's `inference_mode`.
            obs: Observations, (batch, *obs_shape).
            seeds: One seed per observation.
        """


class InferenceRequest(NamedTuple):
    """A request for the result of `operation` on one observation."""

    operation: BatchOperation
    obs: np.ndarray
    seed: int = 0


_T = TypeVar("_T")
RolloutGenerator = Generator[np.ndarray | InferenceRequest, np.ndarray, _T]
"""Yields an observation to receive its Q-values, or an `InferenceRequest` to receive its result."""


@dataclass(frozen=True)
class Task(ABC):
    """A computation on one simulator. Its result depends only on its fields and the agent."""

    @abstractmethod
    def run(self, sim: Simulator) -> RolloutGenerator[TaskResult]:
        """Compute the result. `sim` is in an arbitrary state, so reset or restore it first."""
