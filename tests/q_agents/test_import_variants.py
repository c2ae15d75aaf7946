"""CleanRL's C51, and Stable-Baselines3 with other activations or as a live object."""

import gymnasium
import numpy as np
import pytest
import sb3_contrib
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common import env_util, vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch_modules import assert_q_values_match, build_mlp

from q_agents import QNetwork, load_agent
from rl_simulator import InputError

GAME = "CartPole-v1"
OBS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


def test_a_c51_agent_returns_the_means_of_its_distributions(tmp_path):
    network = build_mlp(4, 6)
    nn.init.zeros_(network[0].weight)
    network[0].bias.data = torch.tensor([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]).log().flatten()
    weights = nn.ModuleDict({"network": network}).state_dict() | {
        "atoms": torch.tensor([-10, 0, 10.0])
    }
    args = {"env_id": GAME, "gamma": 0.9, "total_timesteps": 500, "wandb_entity": None}
    torch.save({"model_weights": weights, "args": args}, tmp_path / "c51.cleanrl_model")
    agent = load_agent(tmp_path)
    np.testing.assert_allclose(agent.q_values(OBS[:1]), [[-2.5, 7]], rtol=1e-6)
    assert (agent.protocol.game, agent.protocol.gamma, agent.differentiable) == (GAME, 0.9, True)


def test_an_atari_c51_agent_takes_scaled_pixels(tmp_path):
    convolutions = [nn.Conv2d(4, 2, 8, 4), nn.Conv2d(2, 2, 4, 2), nn.Conv2d(2, 2, 3)]
    layers = [part for layer in convolutions for part in (layer, nn.ReLU())]
    network = nn.Sequential(*layers, nn.Flatten(), *build_mlp(98, 8, 4 * 5))
    atoms = torch.linspace(-10, 10, 5)
    weights = nn.ModuleDict({"network": network}).state_dict() | {"atoms": atoms}
    args = {"env_id": "BreakoutNoFrameskip-v4", "gamma": 0.99}
    torch.save({"model_weights": weights, "args": args}, tmp_path / "c51_atari.cleanrl_model")
    agent = load_agent(tmp_path)
    assert (agent.protocol.pixels, agent.protocol.stack) == ("resize-grey", 4)
    obs = agent.reference_simulator.reset(0)[None]
    assert_q_values_match(agent, lambda x: network(x / 255).view(1, 4, 5).softmax(2) @ atoms, obs)


def make_normalized_model(algorithm=DQN, **policy_kwargs):
    env = vec_env.VecNormalize(env_util.make_vec_env(GAME, seed=0), clip_obs=2)
    options = {"buffer_size": 10, "learning_starts": 10**6, "seed": 0}
    return algorithm("MlpPolicy", env, policy_kwargs=policy_kwargs, **options).learn(100)


def compute_raw_q_values(model, obs):
    env = model.get_vec_normalize_env()
    x = torch.from_numpy(env.normalize_obs(obs.numpy()))
    q = model.q_net(x) if isinstance(model, DQN) else model.quantile_net(x).mean(1)
    return torch.from_numpy(env.unnormalize_reward(q.detach().numpy()))


@pytest.mark.parametrize("activation", [nn.Tanh, nn.LeakyReLU, nn.GELU])
def test_a_zip_with_another_activation_has_equal_q_values(tmp_path, activation):
    model = make_normalized_model(activation_fn=activation, net_arch=[5, 6])
    model.save(tmp_path / "model.zip")
    model.get_vec_normalize_env().save(tmp_path / "vecnormalize.pkl")
    assert_q_values_match(load_agent(tmp_path, GAME), lambda x: compute_raw_q_values(model, x), OBS)


class CustomExtractor(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, features_dim=7)
        self.layer = nn.Linear(4, 7)

    def forward(self, x):
        return self.layer(x).relu()


@pytest.mark.parametrize("algorithm", [DQN, sb3_contrib.QRDQN])
def test_a_live_model_is_traced_with_its_extractor_and_normalization(algorithm):
    model = make_normalized_model(algorithm, features_extractor_class=CustomExtractor, net_arch=[5])
    agent = load_agent(model)
    assert isinstance(agent.network, QNetwork) and not agent.network.architecture.dueling
    assert (agent.protocol.game, agent.provenance["steps"]) == (GAME, 100)
    assert_q_values_match(agent, lambda x: compute_raw_q_values(model, x), OBS)


def test_a_live_atari_model_gets_the_protocol_of_its_zip(tmp_path):
    env = vec_env.VecFrameStack(env_util.make_atari_env("PongNoFrameskip-v4"), 4)
    options = {"features_extractor_kwargs": {"features_dim": 8}}
    model = DQN("CnnPolicy", env, buffer_size=1, policy_kwargs=options)
    model.save(tmp_path / "model.zip")
    agent = load_agent(model)
    assert agent.protocol == load_agent(tmp_path, "Pong").protocol
    assert_q_values_match(agent, model.q_net, agent.reference_simulator.reset(0)[None])


def test_unsupported_live_objects_are_rejected():
    wrapped_env = gymnasium.wrappers.TransformReward(gymnasium.make(GAME), abs)
    for source, cause in [
        (DQN("MlpPolicy", wrapped_env, buffer_size=1), "wrappers TransformReward"),
        (PPO("MlpPolicy", GAME), "only DQN and QR-DQN"),
        (nn.Linear(4, 2), "to wrap_agent"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_agent(source, GAME)


def test_a_zip_loads_offline_with_its_stored_spaces(tmp_path):
    model = DQN("MlpPolicy", GAME, buffer_size=1)
    model.save(tmp_path / "model.zip")
    agent = load_agent(tmp_path, offline=True)
    assert agent.fingerprint() == load_agent(tmp_path, GAME).fingerprint()
