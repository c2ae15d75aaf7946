"""Compiling numerical loops with Numba."""

import functools
from collections.abc import Callable
from typing import Any

_FASTMATH_FLAGS = {"reassoc", "contract"}
"""Sums may be vectorized, in an order that is fixed at compile time. NaN still propagates."""


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, to be compiled at its first call. The machine code is cached on disk."""

    @functools.cache
    def build_dispatcher() -> Callable[..., Any]:
        import numba  # It takes a third of a second to import, and only Atari needs it.

        try:
            return numba.njit(function, fastmath=_FASTMATH_FLAGS, cache=True)
        except RuntimeError:  # Neither the package's directory nor the user's cache is writable.
            return numba.njit(function, fastmath=_FASTMATH_FLAGS)

    return functools.wraps(function)(lambda *arguments: build_dispatcher()(*arguments))
