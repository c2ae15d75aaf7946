"""Stable-Baselines3's VecNormalize statistics: finding them, and folding them into a network."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from q_agents.assembly import Layer
from q_agents.importers.sb3.pickles import decode_array, parse_pickle
from rl_simulator import InputError, require

_MAX_FILE_BYTES = 64 * 2**20
_MAX_FEATURE_COUNT = 2048
_MAX_CLIP = 1e30
"""A finite substitute for an infinite `clip_obs` or `clip_reward`."""


@dataclass(frozen=True)
class NormalizationStatistics:
    """A frozen VecNormalize, which computes `clip((obs - mean) / std, -clip_obs, clip_obs)`."""

    path: Path
    mean: np.ndarray | None
    """Flattened, like `std`; None if `norm_obs` was off."""
    std: np.ndarray
    clip_obs: float
    reward_scale: float
    """The divisor of training rewards; 1 if `norm_reward` was off."""
    reward_limit: float | None
    """`clip_reward` in raw reward units; None if `norm_reward` was off."""

    def fold_into(self, layers: list[Layer]) -> list[Layer]:
        """Return layers that map raw observations to Q-values in raw reward units.

        Normalization becomes one more ReLU layer, so that attacks, certificates and checkpoints
        need no special case: clip(z, -c, c) = relu(z) - relu(-z) - relu(z - c) + relu(-z - c).
        """
        layers = [*layers[:-1], Layer(*(part * self.reward_scale for part in layers[-1]))]
        if self.mean is None:
            return layers
        first, feature_count = layers[0], self.mean.size
        require(
            first.weight.ndim == 2 and feature_count <= _MAX_FEATURE_COUNT,
            f"{self.path} normalizes images or more than {_MAX_FEATURE_COUNT} features. Load the "
            "model yourself and pass it to wrap_agent.",
        )
        require(
            first.weight.shape[1] == feature_count,
            f"{self.path} has statistics for {feature_count} features, and the model takes "
            f"{first.weight.shape[1]}. Move that file away if it belongs to another model.",
        )
        weight = torch.diag(torch.from_numpy(1 / self.std))
        bias = torch.from_numpy(-self.mean / self.std)
        normalization = Layer(
            torch.cat([weight, -weight, weight, -weight]).float(),
            torch.cat([bias, -bias, bias - self.clip_obs, -bias - self.clip_obs]).float(),
        )
        combined = torch.cat([first.weight, -first.weight, -first.weight, first.weight], 1)
        return [normalization, Layer(combined, first.bias), *layers[1:]]


def has_statistics_name(path: Path) -> bool:
    """Return whether the file name of `path` marks it as VecNormalize statistics."""
    is_pickle = path.suffix.lower() in ("", ".pkl", ".pickle")
    return is_pickle and bool(re.search(r"vec[-_]?norm|obs_rms", path.name, re.IGNORECASE))


def _is_statistics_file(path: Path) -> bool:
    """Recognize statistics by file name, or by the class name at the start of the pickle."""
    if path.name.startswith(".") or not path.is_file():
        return False
    if has_statistics_name(path):
        return True
    try:
        with path.open("rb") as file:
            head = file.read(128)
    except PermissionError:
        return False
    return head.startswith(b"\x80") and b"VecNormalize" in head


def _get_name_tokens(path: Path) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", path.stem.lower()))


def find_statistics(model_path: Path, directories: list[Path]) -> Path | None:
    """Return the statistics file in `directories` that belongs to `model_path`, if there is one.

    A file whose name contains a model's name belongs to that model, as `a_vecnormalize_5_steps.pkl`
    does to `a_5_steps.zip`. Any other file applies to every model that has none of its own.

    Raises:
        InputError: Several files match, or there are only those of other checkpoints.
    """
    paths = [
        path
        for directory in directories
        for path in sorted(directory.iterdir())
        if _is_statistics_file(path)
    ]
    models = [model_path, *model_path.parent.glob("*.zip")]

    def find_owner(path: Path) -> Path | None:
        owners = [model for model in models if _get_name_tokens(model) <= _get_name_tokens(path)]
        return max(owners, key=lambda model: len(_get_name_tokens(model)), default=None)

    checkpoint_paths = [path for path in paths if re.search(r"_\d+_steps$", path.stem)]
    matches = [path for path in paths if find_owner(path) == model_path] or [
        path for path in paths if path not in checkpoint_paths and not find_owner(path)
    ]
    if len(matches) > 1 or (checkpoint_paths and not matches):
        names = ", ".join(path.name for path in (matches or checkpoint_paths)[:4])
        raise InputError(
            f"it is ambiguous which VecNormalize statistics belong to it ({names}): put the zip "
            "and its own statistics in a separate directory."
        )
    return matches[0] if matches else None


def read_statistics(path: Path) -> NormalizationStatistics:
    """Read a file written by `VecNormalize.save`, without running any of its code.

    Raises:
        InputError: The file is too large, malformed, or holds statistics that are not finite.
    """
    require(path.stat().st_size <= _MAX_FILE_BYTES, f"{path} is larger than 64 MiB.")
    try:
        state = parse_pickle(path.read_bytes()).state
        epsilon, clip_obs, clip_reward = (
            min(float(decode_array(state[key])), _MAX_CLIP)
            for key in ("epsilon", "clip_obs", "clip_reward")
        )
        mean, variance, return_variance = None, np.ones(1), None
        if decode_array(state["norm_obs"]):
            mean, variance = (
                decode_array(state["obs_rms"].state[key]).ravel() for key in ("mean", "var")
            )
        if decode_array(state["norm_reward"]):
            return_variance = float(decode_array(state["ret_rms"].state["var"]))
    except (KeyError, IndexError, TypeError, ValueError, AttributeError):
        raise InputError(
            f"{path} is corrupt, or is not a file that VecNormalize.save wrote for a Box space."
        ) from None
    with np.errstate(invalid="ignore"):
        std = np.sqrt(variance + epsilon)
        scale = 1.0 if return_variance is None else float(np.sqrt(return_variance + epsilon))
    divisors = np.array([*std, scale, clip_obs, clip_reward])
    require(
        (np.isfinite(divisors) & (divisors > 0)).all()
        and (mean is None or (mean.shape == std.shape and np.isfinite(mean).all())),
        f"{path} holds statistics that are not finite, or a variance or clip that is not positive.",
    )
    reward_limit = None if return_variance is None else clip_reward * scale
    return NormalizationStatistics(path, mean, std, clip_obs, scale, reward_limit)
