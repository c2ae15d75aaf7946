"""The top-level package: its lazy public API, and the shadowing check."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import qdiag
from qdiag.shadowing import LIBRARY_PACKAGES


def run_python(directory, *args):
    return subprocess.run([sys.executable, *args], cwd=directory, capture_output=True, text=True)


def test_every_public_name_is_exposed_without_a_collision():
    for package in map(importlib.import_module, LIBRARY_PACKAGES):
        for name in package.__all__:
            assert getattr(qdiag, name) is getattr(package, name)
    assert not hasattr(qdiag, "missing")


def test_a_star_import_binds_every_listed_name():
    namespace = {}
    exec("from qdiag import *", namespace)
    assert set(qdiag.__all__) <= set(namespace) & set(dir(qdiag))
    assert namespace["write_report"] is importlib.import_module("cli.report").write_report


def test_importing_qdiag_does_not_import_torch(tmp_path):
    script = "import qdiag, sys; print('torch' in sys.modules)"
    assert run_python(tmp_path, "-c", script).stdout == "False\n"


@pytest.mark.parametrize("name", ["cli.py", "diagnostics/__init__.py", "osf.py"])
def test_a_shadowing_module_is_named_and_not_run(tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("print('executed')")
    result = run_python(tmp_path, "-m", "qdiag", "agents")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert f"{path} shadows" in result.stderr


def test_the_library_names_a_shadowing_module(tmp_path):
    (tmp_path / "diagnostics.py").touch()
    assert "shadows" in run_python(tmp_path, "-c", "from qdiag import evaluate").stderr


def test_a_data_directory_does_not_shadow(tmp_path):
    (tmp_path / "diagnostics").mkdir()
    assert run_python(tmp_path, "-m", "qdiag", "--help").returncode == 0


def test_a_user_module_that_qdiag_shadows_is_named(diag, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("diagnostics.py").touch()
    result = diag("train", "--game", "CartPole-v1", "--method", "diagnostics:loss")
    assert result.status == 2 and "shadows your module" in result.err
