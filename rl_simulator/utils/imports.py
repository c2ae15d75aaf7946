"""Importing a user's object, detecting edited modules, and importing large libraries quickly."""

import atexit
import gc
import os
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

from rl_simulator.utils.errors import InputError

_MIN_MODULES_TO_FREEZE = 100


def import_object(path: str, kind: str) -> Any:
    """Import the object at `path`.

    Args:
        path: `module:name`. Both parts may contain dots.
        kind: The type of object, for the error message: "loss", "attack" or "model".

    Raises:
        InputError: `path` is malformed, or the module or the attribute does not exist.
    """
    module, _, name = path.strip().partition(":")
    if module.endswith(".py") or not all(map(str.isidentifier, f"{module}.{name}".split("."))):
        raise InputError(
            f"cannot find the {kind} '{path}': expected module:name, as in my_module:my_{kind} "
            "for a file my_module.py in the working directory."
        )
    try:
        return pkgutil.resolve_name(f"{module}:{name}")
    except (ModuleNotFoundError, AttributeError) as error:
        raise InputError(f"cannot find the {kind} '{path}': {error}.") from None


def get_last_edit_time() -> float:
    """Return the latest modification time of an imported module that is not an installed one."""
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    latest = 0.0
    for module in list(sys.modules.values()):
        path = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(path, str) and not path.startswith(installed):
            with suppress(OSError):
                latest = max(latest, os.stat(path).st_mtime)  # noqa: PTH116
    return latest


@contextmanager
def freeze_imports() -> Iterator[None]:
    """Pause garbage collection in the block, and call `gc.freeze` if it imported a large library.

    Scanning the objects of torch, pandas and Matplotlib costs a second per process, most of it at
    exit. This affects the whole process, so only the command line and workers use it.
    """
    module_count, was_enabled = len(sys.modules), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) >= module_count + _MIN_MODULES_TO_FREEZE:
            gc.freeze()
            atexit.register(gc.unfreeze)  # ALE reports the instances that frozen cycles keep alive.
        if was_enabled:
            gc.enable()
