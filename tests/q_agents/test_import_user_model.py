"""Loading a state dict into the user's own class."""

import pickle
import sys

import cloudpickle
import numpy as np
import pytest
import torch
from torch import nn
from torch_modules import DuelingNetwork, RandomImageEnv, assert_q_values_match

from q_agents import QNetwork, load_agent
from rl_simulator import InputError

GAME = "CartPole-v1"
OBS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
NETWORK = DuelingNetwork(4, 2, seed=1, width=5)


@pytest.fixture
def path(tmp_path):
    torch.save({"policy_net": nn.ModuleDict({"q": NETWORK}).state_dict()}, tmp_path / "dueling.pt")
    return tmp_path / "dueling.pt"


@pytest.mark.parametrize(
    "model",
    [
        "torch_modules:DuelingNetwork(width=5)",
        lambda env: DuelingNetwork(*env.single_observation_space.shape, env.action_space.n, 0, 5),
    ],
)
def test_constructor_arguments_are_inferred_from_their_names(path, model):
    rng_state = torch.get_rng_state()
    agent = load_agent(path, GAME, model=model)
    assert isinstance(agent.network, QNetwork) and agent.network.architecture.dueling
    assert_q_values_match(agent, NETWORK, OBS)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_an_instance_is_not_modified(path):
    instance = DuelingNetwork(4, 2, width=5, activation="tanh")
    original_weight, expected = instance.trunk.weight.clone(), DuelingNetwork(4, 2, 1, 5, "tanh")
    assert_q_values_match(load_agent(path, GAME, model=instance), expected, OBS)
    assert torch.equal(instance.trunk.weight, original_weight)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("torch_modules:DuelingNetwork", r"DuelingNetwork\(state_size=4.*size mismatch"),
        ("torch_modules:DuelingNetwork(4, 2, depth=3)", "unexpected keyword argument 'depth'"),
        ("torch_modules:DuelingNetwork(open('x'))", "must be Python literals"),
        ("torch_modules:DuelingNetwork(activation='x')", "raised AttributeError"),
        ("torch_modules:Lambda", "needs the argument 'function'"),
        ("torch_modules:Missing", "cannot find the model"),
        ("missing/model.py:Network", "does not exist"),
        (lambda: 3, "must be a torch.nn.Module"),
    ],
)
def test_an_invalid_model_gets_a_one_line_error(path, model, cause):
    with pytest.raises(InputError, match=cause) as error:
        load_agent(path, GAME, model=model)
    assert "\n" not in str(error.value)


def test_the_scale_of_byte_observations_is_requested(tmp_path):
    network = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 3))
    torch.save(network.state_dict(), tmp_path / "cnn.pt")
    arguments = tmp_path / "cnn.pt", lambda: RandomImageEnv((2, 4, 4))
    with pytest.raises(InputError, match="`input_scale=1/255`"):
        load_agent(*arguments, model=network)
    agent = load_agent(*arguments, model=network, input_scale=1 / 255)
    assert_q_values_match(agent, lambda x: network(x / 255), torch.randint(256, (3, 2, 4, 4)))


def test_a_file_that_describes_itself_ignores_the_model():
    expected = load_agent("vanilla", "MountainCar-v0").fingerprint()
    assert load_agent("vanilla", "MountainCar-v0", model=DuelingNetwork).fingerprint() == expected


def test_a_black_box_from_a_source_file_unpickles_without_its_import_path(tmp_path, monkeypatch):
    """A worker process that started before `load_agent` is in this state."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = tmp_path / "private_networks.py"
    source.write_text(
        "import torch\n"
        "class Network(torch.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        return super().forward(x).tanh()\n"
    )
    torch.save({"weight": torch.eye(4)[2:], "bias": torch.zeros(2)}, tmp_path / "linear.pt")
    agent = load_agent(tmp_path / "linear.pt", GAME, model=f"{source}:Network")
    serialized_agent = cloudpickle.dumps(agent)
    sys.path.remove(str(tmp_path))
    del sys.modules["private_networks"]
    assert_q_values_match(pickle.loads(serialized_agent), lambda x: x[:, 2:].tanh(), OBS)
