"""Hand-written state dicts, in the envelopes and under the names that people use."""

import argparse
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch_modules import DuelingNetwork, assert_q_values_match, build_mlp

from diagnostics import evaluate
from q_agents import load_agent
from rl_simulator import InputError

GAME = "CartPole-v1"
OBS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
NETWORK, TARGET = build_mlp(4, 6, 6, 6, 2), build_mlp(4, 6, 6, 6, 2)
WEIGHTS = NETWORK.state_dict()


def add_prefix(prefix, network=NETWORK):
    return {prefix + key: value for key, value in network.state_dict().items()}


def rename_layers(names, order=range(4), network=NETWORK):
    layers = list(zip(names, network[::2], strict=True))
    return {k: v for i in order for k, v in add_prefix(f"{layers[i][0]}.", layers[i][1]).items()}


def build_training_state():
    network = build_mlp(4, 2)
    optimizer = torch.optim.Adam(network.parameters())
    network(torch.ones(4)).sum().backward()
    optimizer.step()
    return {
        "optimizer_state_dict": optimizer.state_dict(),
        "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5).state_dict(),
        "grad_norms": [1.0],
        "epsilon": np.float32(0.1),
        "scores": np.arange(6.0).reshape(2, 3),
        "window": deque([1.0, np.float64(2)], maxlen=5),
        "rng_state": torch.get_rng_state(),
        "last_batch": torch.ones(3, 4),
        "args": argparse.Namespace(log_dir=Path("logs"), device=torch.device("cpu")),
    }


@pytest.fixture(scope="module")
def load_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("state_dicts") / "checkpoint"

    def save_and_load(content, save=torch.save, game=GAME, **options):
        save(content, path)
        return load_agent(path, game, **options)

    return save_and_load


@pytest.mark.parametrize(
    "content",
    [
        WEIGHTS,
        {"model_state_dict": WEIGHTS, **build_training_state()},
        {"model": add_prefix("module._orig_mod.net.")},
        {"target_net": TARGET.state_dict(), "q_net": WEIGHTS, "step": 5},
        {"agent": {"qnetwork_target": TARGET.state_dict(), "qnetwork_local": WEIGHTS}},
        {"model": WEIGHTS, "best_model": build_mlp(4, 6, 6, 6, 2).state_dict() | WEIGHTS},
        {"state_dict": add_prefix("net.net.") | add_prefix("target_net.net.", TARGET)},
        add_prefix("model.model.model.") | add_prefix("model_old.model.model.", TARGET),
        add_prefix("policy.model.") | add_prefix("model_old.module.", TARGET) | {"_optimizers": []},
        rename_layers(["layers.0", "layers.1", "layers.2", "layers.3"]),
        rename_layers(["net.0", "net.3", "net.6", "net.9"]),
        rename_layers(["input", "second", "middle", "head"]),
        rename_layers(["fc1", "fc2", "fc3", "out"], order=[3, 0, 1, 2]),
    ],
)
def test_the_online_network_is_found(load_content, content):
    agent = load_content(content)
    assert_q_values_match(agent, NETWORK, OBS)
    assert agent.protocol.gamma is None


@given(st.lists(st.integers(2, 4), max_size=11), st.booleans())
def test_any_mlp_loads_from_either_format(load_content, hidden, use_safetensors):
    network = build_mlp(4, *hidden, 2)
    save = safetensors.torch.save_file if use_safetensors else torch.save
    assert_q_values_match(load_content(network.state_dict(), save), network, OBS)


def test_the_assumptions_are_logged_and_recorded(load_content, caplog):
    agent = load_content({"q_net": rename_layers("abcd"), "config": {"GAMMA": 0.9}})
    assert agent.protocol.gamma == 0.9
    text = "; ".join(agent.provenance["assumptions"])
    assert "ReLU between a, b, c, d" in text and "'q_net'" in text and "'config.GAMMA'" in text
    assert text in caplog.text


def test_a_stored_activation_is_used(load_content):
    network = build_mlp(4, 5, 2, activation=nn.LeakyReLU)
    content = {"model": network.state_dict(), "config": {"activation": "leaky_relu"}}
    agent = load_content(content)
    assert_q_values_match(agent, network, OBS)
    assert agent.fingerprint() == load_content(content).fingerprint()
    assert (
        agent.fingerprint()
        != load_content(content | {"config": {"activation": "elu"}}).fingerprint()
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (DuelingNetwork(4, 2).state_dict(), "dueling heads.*`model`"),
        (rename_layers(["fc1", "fc2", "fc3", "fc4"], [0, 2, 1, 3]), "order .* is ambiguous"),
        (nn.Sequential(*NETWORK, nn.LayerNorm(2)).state_dict(), "'7.weight' belongs to no"),
        (rename_layers("0235"), "no activation before '3'"),
        (WEIGHTS | add_prefix("unused.", nn.Linear(9, 9)), "do not form one sequence"),
        ({"q1": WEIGHTS, "q2": TARGET.state_dict()}, r"several networks \('q1', 'q2'\)"),
        ({"model": WEIGHTS, "obs_mean": np.zeros(4)}, "'obs_mean' suggests"),
        ({"model": WEIGHTS, "activation": "swiglu"}, "unknown activation"),
        ({"actor": WEIGHTS}, "actor-critic"),
    ],
)
def test_what_the_file_does_not_specify_is_requested(load_content, content, cause):
    with pytest.raises(InputError, match=cause):
        load_content(content)


def test_safetensors_loses_the_order_of_unnumbered_layers(load_content):
    content = rename_layers(["input", "second", "middle", "head"])
    with pytest.raises(InputError, match="is ambiguous"):
        load_content(content, safetensors.torch.save_file)


def test_offline_loading_needs_no_environment(load_content):
    agent = load_content(WEIGHTS, game="Unavailable-v0", offline=True)
    assert (agent.protocol.game, agent.network.n_actions) == ("Unavailable-v0", 2)
    assert_q_values_match(agent, NETWORK, OBS)


@pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")
def test_the_udacity_agent_solves_lunar_lander(data, local_runner):
    pytest.importorskip("Box2D")
    agent = load_agent(data / "udacity" / "checkpoint.pth", "LunarLander-v3")
    assert evaluate(agent, episodes=20, runner=local_runner).rows["score"].mean() > 200
