import json
import logging
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import toys  # noqa: F401  Registers the toy environments.
from hypothesis import settings

from cli import main
from q_agents import load_agent
from rl_simulator import Runner

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    if not DATA_DIRECTORY.is_dir():
        pytest.skip("the reference data is not beside this checkout, in ../shared/data")
    return DATA_DIRECTORY


@pytest.fixture(scope="session")
def sb3_mountain_car_agent(tmp_path_factory):
    """An imported Stable-Baselines3 MountainCar agent: the Zoo's, if the reference data exists.

    A test that depends on the Zoo's weights must also request `data`.
    """
    path = DATA_DIRECTORY / "sb3-zoo" / "MountainCar-v0.zip"
    if not DATA_DIRECTORY.is_dir():
        path = tmp_path_factory.mktemp("sb3") / path.name
        save_as_sb3_model(load_agent("vanilla", "MountainCar-v0"), path)
    return load_agent(path, "MountainCar-v0")


def save_as_sb3_model(agent, path):
    """Write a Stable-Baselines3 DQN with the Q-values of an MLP `agent` to `path`."""
    from stable_baselines3 import DQN

    network, protocol = agent.network, agent.protocol
    options = {"net_arch": list(network.architecture.hidden)}
    model = DQN(
        "MlpPolicy", protocol.game, buffer_size=1, gamma=protocol.gamma, policy_kwargs=options
    )
    function = network.function()
    for module, layer in zip(model.q_net.q_net[::2], (*function.body, function.head), strict=True):
        module.load_state_dict({"weight": layer.weight, "bias": layer.bias})
    model.save(path)


@pytest.fixture(scope="session")
def local_runner():
    """A runner that executes episodes in the test process."""
    return Runner(workers=1)


@pytest.fixture(autouse=True)
def restore_logger():
    """Undo the command line's logging setup, which would otherwise affect later tests."""
    logger = logging.getLogger("qdiag")
    handlers, propagate, level = list(logger.handlers), logger.propagate, logger.level
    yield
    logger.handlers, logger.propagate = handlers, propagate
    logger.setLevel(level)


@pytest.fixture
def diag(capsys, tmp_path, monkeypatch):
    """A function that runs the command line in an empty temporary directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*args):
        with pytest.raises(SystemExit) as exit_info:
            main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        parsed = json.loads(out) if "--json" in args and exit_info.value.code == 0 else None
        return SimpleNamespace(status=exit_info.value.code, out=out, err=err, json=parsed)

    return run_command
