"""The memory that a run needs, checked against the limit before anything is allocated."""

import math
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

from q_agents import Architecture
from rl_simulator import Simulator, require
from robust_training.config import TrainConfig
from robust_training.replay import estimate_replay_bytes

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_BYTES = 600_000_000
# Online, target and initial weights, the gradient, two Adam moments and two candidates.
_BYTES_PER_PARAMETER = 8 * 4
_BYTES_PER_ACTIVATION = 2 * 4  # The value and its gradient.


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits of this process's cgroup and its ancestors, for cgroup v1 and v2."""
    if not _CGROUP_MEMBERSHIP.exists():
        return
    for line in _CGROUP_MEMBERSHIP.read_text(encoding="utf-8").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"
        group_path = Path(group.lstrip("/"))
        for ancestor in (group_path, *group_path.parents):
            path = _CGROUP_ROOT / controllers / ancestor / file_name
            if path.exists() and (text := path.read_text(encoding="utf-8").strip()).isdigit():
                yield int(text)


def get_memory_limit() -> int:
    """Return the least, in bytes, of physical memory and the cgroup and address-space limits."""
    limits = [psutil.virtual_memory().total, *_read_cgroup_limits()]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        soft_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if soft_limit != psutil.RLIM_INFINITY:  # Mapped libraries count towards this limit.
            limits.append(soft_limit - process.memory_info().vms + _PROCESS_BYTES)
    return min(limits)


def count_network_elements(
    architecture: Architecture, obs_shape: tuple[int, ...], action_count: int
) -> tuple[int, int]:
    """Return the number of parameters, and of activations per sample including the input."""
    shape, parameter_count, activation_count = obs_shape, 0, math.prod(obs_shape)
    if architecture.conv and len(shape) == 2:
        shape = (1, *shape)
    elif architecture.conv and architecture.channels_last:
        shape = (shape[-1], *shape[:-1])
    for channels, kernel, stride in architecture.conv:
        parameter_count += channels * (shape[0] * kernel**2 + 1)
        shape = (channels, *(max(0, (size - kernel) // stride + 1) for size in shape[1:]))
        activation_count += math.prod(shape)
    width = math.prod(shape)
    for size in (*architecture.hidden, action_count + architecture.dueling):
        parameter_count += size * (width + 1)
        activation_count += size
        width = size
    return parameter_count, activation_count


def require_memory(config: TrainConfig, simulator: Simulator) -> float:
    """Raise `InputError` if the run exceeds the memory limit. Return the replay's size in GB."""
    parameter_count, activation_count = count_network_elements(
        config.network, simulator.obs_shape, simulator.n_actions
    )
    sizes = {
        "replay_size": estimate_replay_bytes(
            config.replay_capacity, simulator.reset(0), config.protocol.stack
        ),
        "[network]": parameter_count * _BYTES_PER_PARAMETER,
        "batch_size with this [network]": (
            config.batch_size * activation_count * _BYTES_PER_ACTIVATION
        ),
    }
    total, limit = sum(sizes.values()) + _PROCESS_BYTES, get_memory_limit()
    largest = max(sizes, key=sizes.__getitem__)
    require(
        total <= limit,
        f"{largest} needs {sizes[largest] / 1e9:.1f} GB, and the run {total / 1e9:.1f} GB; "
        f"the memory limit is {limit / 1e9:.1f} GB.",
    )
    return sizes["replay_size"] / 1e9


def count_runs_in_memory(replay_gigabytes: float) -> int:
    """Return how many processes with such a replay fit in the memory limit, and at least 1."""
    return max(1, int(get_memory_limit() // (replay_gigabytes * 1e9 + _PROCESS_BYTES)))


def require_device_memory(replay_gigabytes: float, device: str) -> None:
    """Raise `InputError` if `device` is a GPU whose free memory cannot hold the replay."""
    if device == "cpu":
        return
    torch.cuda.empty_cache()  # An earlier run's replay counts as used until it is released.
    free_gigabytes = torch.cuda.mem_get_info(device)[0] / 1e9
    require(
        replay_gigabytes < free_gigabytes,
        f"replay_size needs {replay_gigabytes:.1f} GB; {device} has {free_gigabytes:.1f} GB free.",
    )
