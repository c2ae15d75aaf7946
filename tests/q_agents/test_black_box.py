"""A wrapped Q-function returns the Q-values that the original returns for a single state."""

import copy
import functools
import pickle
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune

from q_agents import wrap_agent
from q_agents.robustness.attacks import Attack
from q_agents.wrapping.api import wrap_q_function
from rl_simulator import InputError

GAME = "CartPole-v1"
OBS = np.random.default_rng(0).uniform(-0.3, 0.3, (6, 4)).astype(np.float32)
OBS[-1, 1] = 3


class RegularizedNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.BatchNorm1d(4), nn.Linear(4, 2)

    def forward(self, x):
        return self.linear(F.dropout(self.norm(x), 0.5, self.training))


def make_mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))


def evaluate_rows(q):
    return torch.cat([q(row).reshape(1, 2) for row in torch.tensor(OBS).split(1)]).detach()


def assert_q_values(agent, expected):
    """Check the agent, and the copy that a worker process would receive."""
    for instance in (agent, pickle.loads(cloudpickle.dumps(agent))):
        np.testing.assert_allclose(instance.q_values(OBS), expected, rtol=1e-6, atol=1e-6)


def call_and_enable_training(network, x):
    q = network.eval()(x)
    network.train()
    return q


def wrap_class_attribute(network):
    owner = type("Owner", (), {"network": network})
    return lambda x: owner.network(x)


@pytest.mark.parametrize(
    "make_function",
    [
        lambda network: network,
        lambda network: network.forward,
        lambda network: lambda x: network(x),
        lambda network: lambda x: network.forward(x),
        lambda network: lambda x: network(torch.from_numpy(x)).detach().numpy(),
        lambda network: functools.partial(call_and_enable_training, network),
        lambda network: functools.partial(lambda o, x: o.q.forward(x), SimpleNamespace(q=network)),
        wrap_class_attribute,
    ],
)
def test_a_module_runs_in_eval_mode_and_is_left_unchanged(make_function):
    network = RegularizedNetwork()
    network.linear.eval()
    original = copy.deepcopy(network).eval()
    agent = wrap_agent(make_function(network), GAME)
    assert_q_values(agent, evaluate_rows(original))
    torch.testing.assert_close(network.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert [module.training for module in network.modules()] == [True, True, False]
    assert all(weight.requires_grad and weight.grad is None for weight in network.parameters())


@pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")
@pytest.mark.parametrize(
    "modify",
    [
        lambda network: network.register_forward_pre_hook(lambda _, inputs: -inputs[0]),
        lambda network: network.register_forward_hook(lambda _, inputs, q: q.flip(1)),
        lambda network: network[1].register_forward_hook(lambda _, inputs, x: x.clamp(max=0.1)),
        lambda network: setattr(network[1], "forward", torch.tanh),
        lambda network: nn.utils.weight_norm(network[0]).weight_g.data.mul_(2),
        lambda network: parametrizations.weight_norm(network[0]),
        lambda network: parametrizations.spectral_norm(network[2]),
        lambda network: prune.l1_unstructured(network[0], "weight", 0.5),
    ],
)
def test_hooks_and_parametrizations_are_kept(modify):
    network = make_mlp()
    modify(network)
    agent = wrap_agent(network, GAME)
    assert_q_values(agent, evaluate_rows(network.eval()))


@pytest.mark.parametrize(
    "compute_q",
    [
        lambda network, x: 50 + network(x) - network(x).mean(),
        lambda network, x: (network(x) - network(x).max()).squeeze(),
        lambda network, x: network(x) + 1e-4 * network(x).mean(0),
        lambda network, x: network(x) / len(x),
        lambda network, x: network(x) - network(x).mean(1),
        lambda network, x: network(x).cumsum(0),
        lambda network, x: network(x / 255 if x.max() > 2.9 else x),
        lambda network, x: network(x.view(1, -1)),
    ],
)
def test_a_function_that_mixes_rows_is_evaluated_and_attacked_per_row(compute_q):
    q = functools.partial(compute_q, make_mlp())
    agent, attack = wrap_agent(q, GAME), Attack(0.05)
    assert_q_values(agent, evaluate_rows(q))
    with agent.inference_mode("cpu") as q_function:
        expected = np.concatenate([attack(q_function, row[None], [0]) for row in OBS])
        np.testing.assert_array_equal(attack(q_function, OBS, [0] * len(OBS)), expected)
    assert (expected[:, 0] != expected[:, 1]).any()


def test_independent_rows_stay_batched():
    assert wrap_agent(make_mlp().append(nn.Tanh()), GAME).network.is_batched


def test_a_function_that_modifies_its_input_does_not_modify_the_observations():
    def scale_in_place(x):
        x *= 2
        return x[:, :2]

    obs = OBS.copy()
    np.testing.assert_array_equal(wrap_agent(scale_in_place, GAME).q_values(obs), 2 * OBS[:, :2])
    np.testing.assert_array_equal(obs, OBS)


@pytest.mark.parametrize(
    ("q", "cause"),
    [
        (lambda x: F.dropout(x[:, :2]), "nondeterministic"),
        (lambda x: x[:, :2] + np.random.default_rng().random(), "nondeterministic"),
        (lambda x: x[:, :2] + (np.random.rand(len(x), 2) < 0.02), "nondeterministic"),
        (make_mlp().append(nn.BatchNorm1d(2, track_running_stats=False)), "other rows"),
    ],
)
def test_a_function_without_q_values_for_one_state_is_refused(q, cause):
    with pytest.raises(InputError, match=cause):
        wrap_agent(q, GAME)


def test_a_function_without_an_environment_gets_eval_mode_and_single_rows():
    network = nn.Sequential(nn.Linear(2, 3), nn.Dropout(0.5))
    obs = np.random.default_rng(0).normal(size=(20, 2)).astype(np.float32)
    with torch.no_grad():
        advantages = network[0](torch.from_numpy(obs))
    agent = wrap_q_function(lambda x: network(x) - network(x).mean(), obs)
    expected = advantages - advantages.mean(1, keepdim=True)
    assert np.allclose(agent.q_values(obs), expected, atol=1e-6)
