"""The public API of every qdiag package in one namespace. Names are imported on first use.

`__all__` lists the names that most programs need. Every other name that one of the packages
exports is also an attribute of this module.
"""

import importlib
from typing import TYPE_CHECKING, Any

from qdiag.shadowing import LIBRARY_PACKAGES, require_unshadowed

__version__ = "0.1.0"

# ruff: noqa: F403, F405, RUF022
__all__ = [
    # Environments and rollouts
    "Protocol",
    "Simulator",
    "make_simulator",
    "Runner",
    "Policy",
    "InputError",
    "RunError",
    # Agents
    "Agent",
    "list_agents",
    "load_agent",
    "save_agent",
    "wrap_agent",
    # Training
    "Batch",
    "METHODS",
    "TrainConfig",
    "configure",
    "define_method",
    "train",
    "train_recipe",
    # Diagnostics
    "check_values",
    "check_values_offline",
    "evaluate",
    "run_diagnostics",
    "run_sweep",
    "score_reference",
    "solve_linear_mdps",
    "substitution_curves",
    # Explanations, the audit and the studies
    "audit",
    "compare",
    "explain",
    "redraw",
    "reproduce",
    "simplify",
    "write_report",
    # Results
    "AgentSummary",
    "Audit",
    "Comparison",
    "Estimate",
    "Evaluation",
    "Explanations",
    "GameSummary",
    "LinearMdps",
    "OfflineValues",
    "ReferenceScores",
    "ReferenceSet",
    "Result",
    "Simplification",
    "Substitution",
    "Sweep",
    "Table",
    "Values",
]


def _import_public_name(name: str) -> Any:
    """Import `name` from the lowest-level package that exports it."""
    if not name.startswith("_"):
        require_unshadowed(LIBRARY_PACKAGES)
        if name == "write_report":
            require_unshadowed(["cli"])
            return importlib.import_module("cli.report").write_report
        for package in map(importlib.import_module, LIBRARY_PACKAGES):
            if name in package.__all__:
                return getattr(package, name)
    raise AttributeError(f"module 'qdiag' has no attribute '{name}'")


if TYPE_CHECKING:
    from cli.report import write_report
    from diagnostics import *
    from osf import *
    from q_agents import *
    from rl_simulator import *
    from robust_training import *
else:  # Hidden from type checkers, so that they report a misspelled name.
    __getattr__ = _import_public_name


def __dir__() -> list[str]:
    """List the names in `__all__`, for tab completion."""
    return [*__all__, "__version__"]
