"""Finding the online network's state dict, and the settings beside it, in a saved dictionary."""

import argparse
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from q_agents.importers.torch_files import MAX_BYTES
from rl_simulator import InputError

KeyPath = tuple[str, ...]

_MAX_DEPTH = 4
_TRAINING_STATE_PATTERN = re.compile(r"optim|schedul|^_?opt($|_)|replay|^memory$|^buffer$")
_TARGET_PATTERN = re.compile(r"target|tgt|(^|_)old($|_)|lagged")
_WRAPPER_PATTERN = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")
"""The key components that DataParallel and `torch.compile` add."""


def _iterate_entries(
    content: dict[Any, Any], path: KeyPath, visited_ids: set[int]
) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the path and value of `content` and of everything in it, except optimizer state."""
    yield path, content
    for key, value in content.items():
        value = vars(value) if isinstance(value, argparse.Namespace) else value
        if not isinstance(key, str) or _TRAINING_STATE_PATTERN.search(key.lower()):
            continue
        if not isinstance(value, dict):
            yield (*path, key), value
        elif len(path) < _MAX_DEPTH and id(value) not in visited_ids:
            visited_ids.add(id(value))
            yield from _iterate_entries(value, (*path, key), visited_ids)


def find_settings(content: dict[Any, Any], pattern: str) -> dict[str, Any]:
    """Return the entries, by dotted path, whose last key matches the regular expression."""
    return {
        ".".join(path): value
        for path, value in _iterate_entries(content, (), set())
        if path and re.fullmatch(pattern, path[-1].lower())
    }


def find_state_dict(content: dict[Any, Any]) -> tuple[KeyPath, dict[str, Tensor]]:
    """Return the path and the tensors of the online network in `content`.

    Target networks are dropped, whether they are separate entries or key prefixes, and so are the
    prefixes of DataParallel and `torch.compile`. The result is empty if there are no weights.

    Raises:
        InputError: `content` has several different networks that are not named as targets.
    """
    candidates = {
        path: {key: item for key, item in value.items() if isinstance(item, Tensor)}
        for path, value in _iterate_entries(content, (), set())
        if isinstance(value, dict) and any(_is_weight(*item) for item in value.items())
    }
    paths = [path for path in candidates if not _is_target(path)] or list(candidates)
    if not paths:
        return (), {}
    if not all(_are_equal(candidates[paths[0]], candidates[path]) for path in paths[1:]):
        names = ", ".join(f"{'.'.join(path)!r:.40}" for path in paths[:4])
        raise InputError(
            f"it contains several networks ({names}): save the Q-network's state dict alone."
        )
    tensors = {_WRAPPER_PATTERN.sub("", str(key)): x for key, x in candidates[paths[0]].items()}
    online = {key: x for key, x in tensors.items() if not _is_target(tuple(key.split(".")[:-1]))}
    has_online_weights = any(_is_weight(*item) for item in online.items())
    return paths[0], online if has_online_weights else tensors


def _is_weight(key: Any, value: Any) -> bool:
    """Return whether the entry is a module's weight matrix, and not a logged tensor."""
    is_parameter_name = isinstance(key, str) and ("." in key or key == "weight")
    return is_parameter_name and isinstance(value, Tensor) and value.ndim >= 2


def _is_target(path: KeyPath) -> bool:
    return any(_TARGET_PATTERN.search(key.lower()) for key in path)


def _are_equal(first: dict[str, Tensor], second: dict[str, Tensor]) -> bool:
    if first.keys() != second.keys() or 4 * sum(x.numel() for x in first.values()) > MAX_BYTES:
        return False
    return all(torch.equal(first[key], second[key]) for key in first)
