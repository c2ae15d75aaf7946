"""Expansion of settings that contain lists into one table of settings per grid point."""

import copy
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rl_simulator import require

Settings = dict[str, Any]
KeyPath = tuple[str, ...]

_VALUE_DEPTHS: dict[KeyPath, int] = {("network", "hidden"): 1, ("network", "conv"): 2}
"""The list depth of one value of each list-valued setting. One level more is a grid."""


class GridPoint(NamedTuple):
    """One combination of a grid's values."""

    settings: Settings
    labels: tuple[str, ...]
    """A `key=value` for each axis of the grid."""

    def get_name(self, prefix: str) -> str:
        """Return a name such as `mine-weight=0.1`."""
        return "-".join([prefix, *self.labels])


def merge_settings(*tables: Mapping[str, Any]) -> Settings:
    """Merge tables and their nested tables. Later values take precedence."""
    merged: Settings = {}
    for table in tables:
        for key, value in table.items():
            if isinstance(value, Mapping) and isinstance(merged.get(key, {}), Mapping):
                value = merge_settings(merged.get(key, {}), value)
            merged[key] = value
    return merged


def find_axes(settings: Mapping[str, Any], prefix: KeyPath = ()) -> dict[KeyPath, list[Any]]:
    """Return the values of each setting that is a grid. The protocol never has one."""
    axes: dict[KeyPath, list[Any]] = {}
    for key, value in sorted(settings.items()):
        path = (*prefix, key)
        if isinstance(value, Mapping) and path != ("protocol",):
            axes |= find_axes(value, path)
        elif _get_list_depth(value) > _VALUE_DEPTHS.get(path, 0):
            require(value, f"the grid of {'.'.join(path)} is empty. An empty list value is [[]].")
            axes[path] = value
    return axes


def count_points(settings: Mapping[str, Any]) -> int:
    """Return the size of the grid, without expanding it."""
    return math.prod(map(len, find_axes(settings).values()))


def expand_grid(settings: Mapping[str, Any]) -> Iterator[GridPoint]:
    """Yield every combination of the grid's values. Settings without a grid give one point."""
    axes = find_axes(settings)
    for values in itertools.product(*axes.values()):
        point = merge_settings(settings)
        labels = []
        for (*parents, key), value in zip(axes, values, strict=True):
            table = point
            for parent in parents:
                table = table[parent]
            table[key] = value if callable(value) else copy.deepcopy(value)
            labels.append(f"{key}={_format_value(value)}")
        yield GridPoint(point, tuple(labels))


def _get_list_depth(value: Any) -> int:
    return 1 + max(map(_get_list_depth, value), default=0) if isinstance(value, list) else 0


def _format_value(value: Any) -> str:
    """Return the same text for `1` and `1.0`, so that a run's name does not depend on spelling."""
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, list | tuple):
        return "x".join(map(_format_value, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else getattr(value, "__name__", str(value))
