"""The allocation of CPU cores to emulator processes and learner threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from rl_simulator import get_core_count, limit_worker_count
from robust_training.config import TrainConfig

_MAX_DEFAULT_CPU_CORES = 4
_MAX_MMAP_THRESHOLD_BYTES = 32_000_000


class CoreAllocation(NamedTuple):
    """How a run uses its cores. Neither number changes the trained weights."""

    emulator_processes: int
    """0 steps the environments in the training process."""
    learner_threads: int


def get_default_core_count(config: TrainConfig, device: str) -> int:
    """Return the number of cores that `diag train` uses without `workers`."""
    if not config.protocol.is_atari:
        return 1
    return min(get_core_count(), _MAX_DEFAULT_CPU_CORES) if device == "cpu" else get_core_count()


def allocate_cores(core_count: int, config: TrainConfig, device: str) -> CoreAllocation:
    """Divide `core_count` cores, limited to those available, between emulators and the learner."""
    core_count = limit_worker_count(core_count)
    if device == "cpu":  # The emulators are idle most of the time, so they reserve no core.
        processes, threads = (core_count + 1) // 3, core_count
    else:
        processes, threads = core_count - 1, 1
    if not config.protocol.is_atari:  # A step costs less than a message to another process.
        processes = 0
    return CoreAllocation(min(processes, config.envs), threads if config.network.conv else 1)


def configure_training_thread() -> None:
    """Make the calling thread's torch operations single-threaded, and flush denormals to zero."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's moments of dead units decay to slow denormals.


def _retain_freed_memory() -> None:
    """Keep glibc from returning an update's tensors to the OS, and faulting them in at the next.

    Freeing a block of up to 32 MiB raises its trim threshold to twice that size (see mallopt(3)).
    """
    np.empty(_MAX_MMAP_THRESHOLD_BYTES, np.uint8)


@contextmanager
def use_training_settings() -> Iterator[None]:
    """Apply `configure_training_thread` and enable gradients. Restore the settings on exit."""
    previous_thread_count = torch.get_num_threads()
    configure_training_thread()
    _retain_freed_memory()
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(previous_thread_count)
