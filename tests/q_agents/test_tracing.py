"""Tracing a user's module into a `QNetwork`."""

import logging
import pickle

import cloudpickle
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn
from torch_modules import Lambda, RandomImageEnv, assert_q_values_match, build_mlp

from q_agents import Box, Certifier, QNetwork, load_agent, read_checkpoint, save_agent, wrap_agent
from rl_simulator import InputError, Protocol

OBS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


def make_mlp(sizes, use_batch_norm=False):
    layers = []
    for size in sizes[:-1]:
        norm = [nn.LazyBatchNorm1d()] if use_batch_norm else []
        layers += [nn.LazyLinear(size), *norm, nn.ReLU(inplace=True), nn.Dropout(0.3)]
    return nn.Sequential(*layers, nn.LazyLinear(sizes[-1]))


def aggregate_streams(x, value_stream, advantage_stream):
    advantages = advantage_stream(x)
    return value_stream(x) + advantages - advantages.mean(1, keepdim=True)


@settings(max_examples=8, phases=[Phase.generate])  # One trace takes 0.5 s: do not shrink.
@given(
    convolutions=st.lists(
        st.tuples(st.integers(2, 4), st.integers(1, 3), st.integers(1, 2), st.integers(0, 2)),
        max_size=2,
    ),
    hidden=st.lists(st.integers(3, 8), max_size=2),
    value_hidden=st.none() | st.lists(st.integers(3, 8), min_size=1, max_size=2),
    use_batch_norm=st.booleans(),
    channels_last=st.booleans(),
    seed=st.integers(0, 10**6),
)
def test_a_random_architecture_has_equal_q_values_and_sound_bounds(
    convolutions, hidden, value_hidden, use_batch_norm, channels_last, seed
):
    torch.manual_seed(seed)
    shape = (10, 12, 2) if channels_last else (2, 10, 12)
    layers = [Lambda(lambda x: (x.permute(0, 3, 1, 2) if channels_last else x).float() / 255)]
    for arguments in convolutions:
        norm = [nn.LazyBatchNorm2d()] if use_batch_norm else []
        layers += [nn.LazyConv2d(*arguments, bias=not use_batch_norm), *norm, nn.ReLU()]
    layers += [nn.Flatten(), nn.LazyLinear(9), nn.ReLU()]
    head = make_mlp([*hidden, 3], use_batch_norm)
    if value_hidden:
        head = Lambda(aggregate_streams, make_mlp([*value_hidden, 1]), head)
    module, obs = nn.Sequential(*layers, head), torch.randint(256, (8, *shape), dtype=torch.uint8)
    module(obs)  # Initializes the lazy layers, and updates the BatchNorm statistics.
    agent = wrap_agent(module, lambda: RandomImageEnv(shape))
    network = agent.network
    assert isinstance(network, QNetwork) and network.architecture.dueling == bool(value_hidden)
    assert len(network.architecture.conv) == len(convolutions)
    np.testing.assert_allclose(agent.q_values(obs.numpy()), module.eval()(obs).detach(), atol=1e-5)

    with agent.inference_mode("cpu") as q_function:
        x = q_function.prepare(obs.numpy())
        best = q_function.function(x).argmax(1)
        certifier = Certifier.from_box(
            q_function.function, Box.between(*network.get_perturbation_bounds(x, 1 / 255))
        )
        for method in ("ibp", "crown-ibp"):
            bounds = certifier.bound_margins(best, method).flatten()
            for _ in range(10):
                q = module((obs + torch.randn(obs.shape).sign()).clamp(0, 255))
                margins = (q.gather(1, best[:, None]) - q)[torch.arange(3) != best[:, None]]
                assert (margins >= bounds).all()


def test_a_padded_network_survives_a_checkpoint(tmp_path):
    module = nn.Sequential(
        Lambda(lambda x: x / 255),
        *(nn.Conv2d(4, 3, 8, 4, 2), nn.ReLU(), nn.Conv2d(3, 2, 3, padding="same"), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(2 * 21 * 21, 6)),
    )
    agent = wrap_agent(module, Protocol.for_game("Pong", stack=4))
    restored = read_checkpoint(save_agent(agent, tmp_path / "agent.safetensors"), "restored")
    obs = agent.reference_simulator.reset(0)[None]
    assert restored.fingerprint() == agent.fingerprint()
    np.testing.assert_allclose(
        restored.q_values(obs), module(torch.tensor(obs)).detach(), atol=1e-5
    )


def test_the_q_net_of_stable_baselines3_is_traced():
    from stable_baselines3 import DQN

    q_net, obs = DQN("MlpPolicy", "CartPole-v1", buffer_size=1).q_net, torch.randn(5, 4)
    agent = wrap_agent(q_net, "CartPole-v1")
    assert agent.network.architecture.hidden == (64, 64)
    np.testing.assert_allclose(agent.q_values(obs.numpy()), q_net(obs).detach(), atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, layer: layer(x.clamp(max=5)),
        lambda x, layer: layer(x if x.max() < 5 else -x),
        lambda x, layer: layer(x if x.numpy().max() < 5 else -x),
        lambda x, layer: layer(x * x),
        lambda x, layer: layer(F.relu(x) + x),
    ],
)
def test_an_unsupported_module_stays_a_black_box(function, capfd):
    """The first three are affine on all probe observations, but not on `obs`."""
    module, obs = Lambda(function, nn.Linear(4, 2)), torch.tensor([[9.0, -1, 0, 0]])
    agent = wrap_agent(module, "CartPole-v1")
    assert not isinstance(agent.network, QNetwork)
    np.testing.assert_allclose(agent.q_values(obs.numpy()), module(obs).detach(), atol=1e-6)
    assert capfd.readouterr() == ("", "")


def subtract_mean_in_place(value, advantages):
    advantages -= advantages.sum(1, keepdim=True) / advantages.shape[1]
    advantages += value
    return advantages


@pytest.mark.parametrize(
    "combine",
    [
        lambda v, a: v + a - a.mean(),  # Over the whole batch: correct for one state only.
        lambda v, a: v.expand_as(a) + a - a.mean(1).unsqueeze(1).expand(a.size(0), 2),
        subtract_mean_in_place,
    ],
)
def test_each_way_of_writing_a_dueling_head_is_traced(combine):
    module = Lambda(lambda x, v, a: combine(v(x), a(x)), build_mlp(4, 5, 1), build_mlp(4, 6, 2))
    agent = wrap_agent(module, "CartPole-v1")
    assert (agent.network.architecture.dueling, agent.network.architecture.hidden) == (True, (11,))
    assert_q_values_match(agent, lambda x: torch.cat([module(row) for row in x.split(1)]), OBS)


def scale_first_feature_in_place(x, layer):
    x = x.clone()
    x[:, 0] = x[:, 0] / 4
    return layer(x), None


def test_the_module_s_input_scale_is_kept_apart_from_its_first_layer():
    """Folding it in would change the effective learning rate of fine-tuning."""
    module = Lambda(scale_first_feature_in_place, build_mlp(4, 5, 2))
    agent = wrap_agent(nn.DataParallel(module), "CartPole-v1")
    assert agent.network.gain.tolist() == [0.25, 1, 1, 1]
    torch.testing.assert_close(agent.network.layers[0].weight, module.layers[0][0].weight)
    assert_q_values_match(agent, lambda x: module(x)[0], OBS)


def test_a_padding_layer_and_a_convolution_without_relu_are_traced():
    layers = [nn.ZeroPad2d(1), nn.Conv2d(2, 3, 3), nn.ReLU(), nn.Conv2d(3, 2, 3), nn.AvgPool2d(2)]
    module = Lambda(
        lambda x, body, head: head(body(x / 255).view(x.size(0), -1)),
        *(nn.Sequential(*layers), build_mlp(18, 5, 3)),
    )
    agent = wrap_agent(module, lambda: RandomImageEnv((2, 8, 8)))
    assert (agent.network.architecture.conv, agent.network.architecture.padding) == (
        ((3, 3, 1),),
        (1,),
    )
    assert_q_values_match(agent, module, torch.randint(256, (3, 2, 8, 8)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_torchscript_module_reaches_a_worker():
    module = build_mlp(4, 5, 2)
    agent = wrap_agent(torch.jit.script(module), "CartPole-v1")
    assert_q_values_match(pickle.loads(cloudpickle.dumps(agent)), module, OBS)


def test_the_reason_for_a_black_box_is_logged_and_raised(caplog, tmp_path):
    with caplog.at_level(logging.INFO, "qdiag"):
        agent = wrap_agent(build_mlp(4, 5, 2, activation=nn.Tanh), "CartPole-v1")
    assert "it uses tanh" in caplog.text
    with pytest.raises(InputError, match=r"saving needs .* black-box Q-function: it uses tanh"):
        save_agent(agent, tmp_path / "agent.safetensors")


def test_a_version_1_checkpoint_keeps_its_fingerprint():
    assert load_agent("vanilla", "MountainCar-v0").fingerprint().startswith("282cc96ea66be3ee")
