"""Detection of user modules that have the name of one of qdiag's top-level packages."""

import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

LIBRARY_PACKAGES = ("rl_simulator", "q_agents", "robust_training", "diagnostics", "osf")
"""In dependency order, lowest level first."""


def require_unshadowed(package_names: Iterable[str]) -> None:
    """Raise `ImportError` if a name resolves to anything but the package installed with qdiag."""
    for name in package_names:
        if name in sys.modules:
            origin = getattr(sys.modules[name], "__file__", None)
        else:
            origin = getattr(importlib.util.find_spec(name), "origin", None)
        expected = Path(__file__).parents[1] / name / "__init__.py"
        if origin and Path(origin).resolve() != expected.resolve():
            raise ImportError(
                f"{origin} shadows qdiag's package '{name}'. Rename it, or remove its location "
                "from the import path (the working directory or PYTHONPATH).",
                name=name,
            )
