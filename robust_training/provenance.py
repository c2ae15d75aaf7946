"""The record, stored in an agent's file, of how it was trained."""

import importlib.metadata
import platform
from typing import Any

import torch

from robust_training.plan import RunPlan

_RECORDED_PACKAGES = ("qdiag", "torch", "numpy", "gymnasium", "ale-py")


def build_provenance(
    plan: RunPlan, training_seconds: float, device: str, thread_count: int
) -> dict[str, Any]:
    """Return a run's settings, speed, package versions and hardware as JSON values."""
    config, init = plan.config, plan.init
    cpu_name = f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"
    return {
        "method": config.method,
        "seed": config.seed,
        "steps": config.steps + (init.provenance.get("steps", 0) if init else 0),
        "steps_per_second": round(config.steps / training_seconds, 1),
        "settings": config.model_dump(mode="json", exclude={"protocol", "network"}),
        "init": init and init.provenance,
        "init_sha256": init and init.sha256,
        "versions": {name: importlib.metadata.version(name) for name in _RECORDED_PACKAGES},
        "hardware": cpu_name if device == "cpu" else torch.cuda.get_device_name(device),
        "threads": thread_count,
    }
