"""Imported agents in their own environments: arguments, factories and Atari RAM."""

from collections import OrderedDict

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from stable_baselines3 import DQN
from torch import nn
from torch_modules import RandomImageEnv, assert_q_values_match, build_mlp
from toys import Ring, make_random_agent

from diagnostics import evaluate
from q_agents import load_agent, save_agent, wrap_agent
from rl_simulator import InputError

LAKE = "FrozenLake-v1"
ROUTE = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}
"""The action by cell, on a shortest path to the goal of the 4×4 lake."""


def make_firm_lake():
    return gymnasium.make(LAKE, is_slippery=False)


@pytest.fixture
def lake_model(tmp_path):
    model = DQN("MlpPolicy", make_firm_lake(), buffer_size=1, policy_kwargs={"net_arch": []})
    weight = torch.zeros(4, 16)
    weight[list(ROUTE.values()), list(ROUTE)] = 1
    model.q_net.q_net[0].load_state_dict({"weight": weight, "bias": torch.zeros(4)})
    model.save(tmp_path / f"{LAKE}.zip")
    return model


def compute_mean_score(agent, runner):
    return evaluate(agent, episodes=10, runner=runner).rows["score"].mean()


def test_arguments_and_factories_select_the_environment(lake_model, tmp_path, local_runner):
    agents = [
        load_agent(tmp_path, LAKE, env_kwargs={"is_slippery": False}),
        load_agent(tmp_path, make_firm_lake),
        load_agent(lake_model),
    ]
    assert [compute_mean_score(agent, local_runner) for agent in agents] == [1, 1, 1]
    assert agents[0].protocol == agents[2].protocol
    assert compute_mean_score(load_agent(tmp_path, LAKE), local_runner) < 0.5


@pytest.mark.parametrize("name", ["args.yml", "config.yml"])
def test_the_env_kwargs_of_a_zoo_run_are_applied(lake_model, tmp_path, name):
    (tmp_path / LAKE).mkdir()
    settings = OrderedDict(
        env=LAKE, env_kwargs={"is_slippery": False, "reward_schedule": (2, 0, 0)}
    )
    (tmp_path / LAKE / name).write_text(yaml.dump(settings))
    assert load_agent(tmp_path, LAKE).protocol.env_kwargs == settings["env_kwargs"]
    agent = load_agent(tmp_path, LAKE, env_kwargs={"is_slippery": True, "max_episode_steps": 7})
    assert agent.protocol.env_kwargs == {"is_slippery": True, "reward_schedule": (2, 0, 0)}
    assert agent.protocol.max_steps == 7


def test_a_zoo_run_with_a_wrapper_needs_a_factory(lake_model, tmp_path):
    (tmp_path / "config.yml").write_text("env_wrapper: my_wrappers.Shaping\n")
    with pytest.raises(InputError, match="sets 'env_wrapper'"):
        load_agent(tmp_path, LAKE)
    assert load_agent(tmp_path, make_firm_lake).env is make_firm_lake


def test_a_checkpoint_of_an_unregistered_environment_loads_with_its_factory(tmp_path):
    network = make_random_agent("Ring-v0").network
    module = build_mlp(*network.obs_shape, network.n_actions)
    agent = wrap_agent(module, Ring, env_kwargs={"noise": 0.5}, gamma=0.5)
    path = save_agent(agent, tmp_path / "ring.safetensors")
    with pytest.raises(InputError, match="pass its factory"):
        load_agent(path)
    assert load_agent(path, Ring).protocol == agent.protocol
    assert load_agent(path, offline=True).fingerprint() == agent.sha256


def test_a_bundled_agent_runs_in_a_modified_environment():
    agent = load_agent("vanilla", lambda: gymnasium.make("MountainCar-v0", goal_velocity=0.02))
    assert agent.reference_simulator.env.unwrapped.goal_velocity == 0.02
    assert agent.protocol.game == "custom-MountainCar-v0"


def test_an_sb3_cnn_loads_for_channels_last_images(tmp_path):
    def make_env():
        return RandomImageEnv((36, 40, 3))

    model = DQN("CnnPolicy", make_env(), buffer_size=1)
    model.save(tmp_path / "model.zip")
    obs = torch.randint(256, (2, 36, 40, 3), dtype=torch.uint8)
    for source in (tmp_path, model):
        agent = load_agent(source, make_env)
        assert agent.network.architecture.channels_last
        assert_q_values_match(agent, lambda x: model.q_net(x.permute(0, 3, 1, 2)), obs)


def test_an_sb3_ram_agent_matches_gymnasium_step_by_step(tmp_path):
    env = gymnasium.make("ALE/Breakout-v5", obs_type="ram", repeat_action_probability=0.0)
    model = DQN("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": [8]})
    model.save(tmp_path / "model.zip")
    with pytest.raises(InputError, match="does not store its frame skip"):
        load_agent(tmp_path, "Breakout")
    assert load_agent(tmp_path, "ALE/Breakout-v5").protocol.sticky == 0.25
    agent = load_agent(tmp_path, "ALE/Breakout-v5", sticky=0)
    assert agent.protocol == load_agent(model).protocol
    simulator, obs = agent.reference_simulator, env.reset(seed=0)[0]
    simulator.reset(0)
    for action in np.random.default_rng(0).integers(4, size=100).tolist():
        assert np.array_equal(simulator.obs, obs)
        obs = env.step(action)[0]
        simulator.step(action)
    assert_q_values_match(agent, model.q_net, obs[None])


def test_a_hand_written_ram_agent_needs_its_input_scale(tmp_path):
    network, obs = build_mlp(128, 120, 84, 4), torch.randint(256, (2, 128))
    torch.save(nn.ModuleDict({"network": network}).state_dict(), tmp_path / "cleanrl")
    agent = load_agent(tmp_path / "cleanrl", "Breakout-ramNoFrameskip-v4")
    assert (agent.protocol.obs_type, agent.protocol.frame_skip) == ("ram", 1)
    assert_q_values_match(agent, network, obs)
    agent = load_agent(tmp_path / "cleanrl", "ALE/Breakout-v5", input_scale=1 / 255)
    assert_q_values_match(agent, lambda x: network(x / 255), obs)
    torch.save(network.state_dict(), tmp_path / "plain")
    with pytest.raises(InputError, match="`input_scale=1/255`"):
        load_agent(tmp_path / "plain", "ALE/Breakout-v5")
    agent = load_agent(tmp_path / "plain", "ALE/Breakout-v5", input_scale=1 / 255)
    assert_q_values_match(agent, lambda x: network(x / 255), obs)


def test_a_screen_agent_is_rejected_for_a_ram_id():
    with pytest.raises(InputError, match="observes the screen, and Pong-ram-v4 is a RAM"):
        load_agent("radial", "Pong-ram-v4")


def test_a_saved_agent_needs_the_factory_that_changed_its_environment(tmp_path):
    def make_long_pole():
        env = gymnasium.make("CartPole-v1")
        env.unwrapped.length = 1.0
        return env

    path, module = tmp_path / "pole.safetensors", build_mlp(4, 2)
    save_agent(wrap_agent(module, make_long_pole), path)
    with pytest.raises(InputError, match="a factory that modifies CartPole-v1"):
        load_agent(path)
    assert load_agent(path, make_long_pole).reference_simulator.env.unwrapped.length == 1
    assert load_agent(path, "CartPole-v1").reference_simulator.env.unwrapped.length == 0.5
    save_agent(wrap_agent(module, lambda: gymnasium.make("CartPole-v1")), path)
    assert load_agent(path).env is None


def test_an_offline_agent_takes_the_bounds_of_an_installed_environment(tmp_path):
    torch.save(build_mlp(16, 4).state_dict(), tmp_path / "lake.pt")
    assert (load_agent(tmp_path / "lake.pt", LAKE, offline=True).network.high == 1).all()
