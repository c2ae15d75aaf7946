"""No module imports itself through others, even inside a function or under `TYPE_CHECKING`."""

import ast
import graphlib
from pathlib import Path

import pytest

from qdiag.shadowing import LIBRARY_PACKAGES

ROOT = Path(__file__).parents[2]


def build_import_graph(root, packages):
    """Map each module to the modules that it imports. A package's stub counts as its source."""
    sources = {}
    for package in packages:
        for path in (*(root / package).rglob("*.py"), *(root / package).rglob("*.pyi")):
            parts = path.relative_to(root).with_suffix("").parts
            sources[".".join(parts).removesuffix(".__init__")] = path
    graph = {module: set() for module in sources}
    for module, path in sources.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                parent = ".".join(filter(None, [module if node.level else None, node.module]))
                submodules = [f"{parent}.{alias.name}" for alias in node.names]
                graph[module] |= {name if name in sources else parent for name in submodules}
    return graph


def test_there_is_no_import_cycle():
    graph = build_import_graph(ROOT, (*LIBRARY_PACKAGES, "cli", "qdiag"))
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("diagnostics.results") < order.index("diagnostics") < order.index("osf")


def test_a_deferred_cycle_is_detected(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/api.py").write_text("def plot():\n    from package import plots")
    (tmp_path / "package/plots.py").write_text("from package.api import plot")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(build_import_graph(tmp_path, ["package"])).prepare()
