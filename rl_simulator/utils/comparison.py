"""Comparison of settings: protocols, training configs and stored JSON."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

Settings = BaseModel | Mapping[str, Any]


def find_differences(first: Settings, second: Settings) -> dict[str, tuple[Any, Any]]:
    """Map each key whose values differ to the pair (value in `first`, value in `second`).

    Nested settings get dotted keys, such as `protocol.sticky`. A key that only one side has is a
    difference, with None as the other value.
    """
    first, second = (s.model_dump() if isinstance(s, BaseModel) else s for s in (first, second))
    differences: dict[str, tuple[Any, Any]] = {}
    for key in {**first, **second}:
        old, new = first.get(key), second.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            nested = find_differences(old, new)
            differences |= {f"{key}.{name}": pair for name, pair in nested.items()}
        elif old != new or (key in first) != (key in second):
            differences[key] = old, new
    return differences


def format_changes(stored: Settings, current: Settings) -> str:
    """Return text such as `steps was 100, now 200; seed was 0, now 1`, or "" for equal settings."""
    differences = find_differences(stored, current)
    return "; ".join(f"{key} was {old}, now {new}" for key, (old, new) in differences.items())
