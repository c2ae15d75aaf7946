"""Importers that users register."""

import numpy as np
import pytest

from q_agents import load_agent, register_importer, wrap_agent
from q_agents.importers import registry
from rl_simulator import InputError

GAME = "CartPole-v1"


def import_weight_matrix(file):
    if file.path.suffix != ".npy":
        return None
    weights = np.load(file.path)
    return wrap_agent(lambda obs: obs @ weights, file.game)


@pytest.fixture
def matrix_path(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered_importers", {})
    np.save(tmp_path / "linear.npy", np.eye(4, 2))
    yield tmp_path / "linear.npy"
    registry._load_entry_point_importers.cache_clear()


def test_a_registered_importer_reads_its_format_and_leaves_the_others(matrix_path):
    register_importer("matrix", import_weight_matrix)
    agent = load_agent(matrix_path, GAME, gamma=0.9)
    assert agent.q_values(np.float32([[1, 2, 3, 4]])).tolist() == [[1, 2]]
    assert (agent.name, agent.protocol.gamma, agent.path) == ("linear", 0.9, str(matrix_path))
    assert load_agent("vanilla", "MountainCar-v0").name == "vanilla"


def test_an_importer_is_loaded_from_an_entry_point(matrix_path, monkeypatch):
    metadata = matrix_path.parent / "plugin-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    entry = f"[qdiag.importers]\nmatrix = {__name__}:import_weight_matrix\n"
    (metadata / "entry_points.txt").write_text(entry)
    monkeypatch.syspath_prepend(matrix_path.parent)
    registry._load_entry_point_importers.cache_clear()
    assert load_agent(matrix_path, GAME).name == "linear"


@pytest.mark.parametrize(
    ("importer", "cause"),
    [(lambda file: 1 / 0, "raised ZeroDivisionError"), (lambda file: {}, "must return an Agent")],
)
def test_a_faulty_importer_is_named(matrix_path, importer, cause):
    register_importer("mine", importer)
    with pytest.raises(InputError, match=f"the importer 'mine' {cause}"):
        load_agent(matrix_path, GAME)
