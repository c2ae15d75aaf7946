"""The interface that local and Ray workers implement."""

import typing
from collections.abc import Callable
from typing import Any

from rl_simulator.utils.errors import RunError


class WorkerLostError(RunError):
    """A worker's process died."""


class Worker(typing.Protocol):
    """A process that runs function calls."""

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Return `function(*args)`, computed in the worker. Raise `WorkerLostError` if it dies."""

    def release(self, reusable: bool) -> None:
        """Keep the process for a later run if it is `reusable`, and otherwise terminate it."""
