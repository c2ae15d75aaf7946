"""Uniform state operations on the random generators of Python, NumPy and torch."""

import functools
import random
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class GlobalVariable:
    """A module variable that a function rebinds, as in `global rng; rng = default_rng(seed)`."""

    namespace: dict[str, Any]
    name: str


class _Accessors(NamedTuple):
    """The state operations of one type of generator."""

    get_state: Callable[[Any], Any]
    set_state: Callable[[Any, Any], object]
    set_seed: Callable[[Any, int], object]


def _get_legacy_state(generator: np.random.RandomState) -> Any:
    state: Any = generator.get_state(legacy=False)
    if "key" in state["state"]:  # NumPy reads a list back several times faster than an array.
        state["state"]["key"] = state["state"]["key"].tolist()
    return state


def _set_bit_state(generator: np.random.BitGenerator, state: Any) -> None:
    generator.state = state


@functools.cache
def _get_accessors(cls: type) -> _Accessors | None:
    """Return the state operations of a generator class, or None for any other class."""
    if issubclass(cls, np.random.BitGenerator):
        return _Accessors(
            lambda g: g.state, _set_bit_state, lambda g, seed: _set_bit_state(g, cls(seed).state)
        )
    if issubclass(cls, np.random.RandomState):
        return _Accessors(_get_legacy_state, cls.set_state, lambda g, seed: g.seed(seed % 2**32))
    if issubclass(cls, random.Random) and not issubclass(cls, random.SystemRandom):
        return _Accessors(cls.getstate, cls.setstate, cls.seed)
    torch = sys.modules.get("torch")
    if torch and cls is torch.Generator:
        generator: Any = cls
        return _Accessors(generator.get_state, generator.set_state, generator.manual_seed)
    return None


def is_generator(obj: object) -> bool:
    """Whether `obj` has a random state that can be read, written and seeded."""
    return _get_accessors(type(obj)) is not None  # type: ignore[arg-type]


def _resolve_generator(obj: Any) -> tuple[Any, _Accessors | None]:
    """Return a generator, or the current value of a `GlobalVariable`, with its operations."""
    if type(obj) is GlobalVariable:
        obj = obj.namespace.get(obj.name)
        obj = obj.bit_generator if isinstance(obj, np.random.Generator) else obj
    return obj, _get_accessors(type(obj))  # type: ignore[arg-type]


def get_states(generators: Iterable[object]) -> list[Any]:
    """Return each generator's state; None for a `GlobalVariable` that holds no generator."""
    resolved = map(_resolve_generator, generators)
    return [accessors and accessors.get_state(generator) for generator, accessors in resolved]


def set_states(generators: Iterable[object], states: Iterable[Any]) -> None:
    """Install states that `get_states` returned."""
    for obj, state in zip(generators, states, strict=False):
        generator, accessors = _resolve_generator(obj)
        if accessors and state is not None:
            accessors.set_state(generator, state)


def set_seeds(generators: Iterable[object], seeds: Iterable[int]) -> None:
    """Seed each generator in place, so that every reference to it sees the new stream."""
    for obj, seed in zip(generators, seeds, strict=True):
        generator, accessors = _resolve_generator(obj)
        if accessors:
            accessors.set_seed(generator, seed)


def list_global_generators() -> list[object]:
    """Return the generators behind `random.*`, `np.random.*` and torch's CPU functions."""
    torch = sys.modules.get("torch")
    functions: Any = (random.random, np.random.random)
    return [f.__self__ for f in functions] + ([torch.default_generator] if torch else [])
