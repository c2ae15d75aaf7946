"""Imported agents against the libraries that they come from."""

import cv2
import gymnasium
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from stable_baselines3.common import atari_wrappers, env_util, vec_env
from torch import nn

from diagnostics import evaluate
from q_agents import load_agent

NOOP_COUNT = 7


def build_nature_cnn(channels, *head):
    convs = [nn.Conv2d(channels, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
    return nn.Sequential(*(layer for conv in convs for layer in (conv, nn.ReLU())), *head)


def build_stream(outputs):
    return [nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, outputs)]


def set_noop_count(env):
    while not isinstance(env, atari_wrappers.NoopResetEnv):
        env = env.env
    env.override_num_noops = NOOP_COUNT


def assert_q_values_equal(agent, obs, expected):
    torch.testing.assert_close(
        torch.from_numpy(agent.q_values(obs)), expected.detach(), atol=2e-6, rtol=1e-5
    )


@pytest.mark.parametrize(("name", "score"), [("MountainCar-v0", -100.02), ("CartPole-v1", 500)])
def test_the_zoo_agents_reach_their_scores(data, local_runner, name, score):
    agent = load_agent(data / "sb3-zoo" / f"{name}.zip", name)
    assert evaluate(agent, episodes=100, runner=local_runner).summary["agents"][0][
        "mean_score"
    ] == pytest.approx(score)
    assert agent.protocol.gamma == (0.98 if score < 0 else 0.99)


@pytest.mark.parametrize(
    ("algorithm", "game", "layers"),
    [
        (sb3.DQN, "Acrobot-v1", [7, 9, 5]),
        (sb3.DQN, "CartPole-v1", []),
        (sb3.DQN, "FrozenLake-v1", [8]),
        (sb3_contrib.QRDQN, "Acrobot-v1", [8]),
    ],
)
def test_sb3_mlps_give_equal_values_and_scores(tmp_path, local_runner, algorithm, game, layers):
    model = algorithm(
        "MlpPolicy", game, gamma=0.9, policy_kwargs={"net_arch": layers}, seed=0, buffer_size=1
    )
    model.save(tmp_path / "model.zip")
    agent = load_agent((tmp_path / "model.zip").rename(tmp_path / "misnamed.pt"), game)
    env, scores = gymnasium.make(game), []
    for seed in range(2):
        obs, score, is_done = env.reset(seed=seed)[0], 0, False
        tensor = model.policy.obs_to_tensor(obs)[0]
        expected = (
            model.q_net(tensor) if algorithm is sb3.DQN else model.quantile_net(tensor).mean(1)
        )
        assert_q_values_equal(agent, agent.reference_simulator.reset(seed)[None], expected)
        while not is_done:
            obs, reward, *done_flags, _ = env.step(int(model.predict(obs, deterministic=True)[0]))
            score, is_done = score + reward, any(done_flags)
        scores.append(score)
    assert evaluate(agent, episodes=2, runner=local_runner).summary["agents"][0]["scores"] == scores
    assert agent.protocol.gamma == 0.9


@pytest.mark.parametrize(("game", "policy"), [("SpaceInvaders", "greedy"), ("BankHeist", "random")])
def test_sb3_atari_is_pixel_equal_over_a_whole_episode(tmp_path, local_runner, game, policy):
    vector_env = env_util.make_atari_env(f"{game}NoFrameskip-v4", seed=0)
    set_noop_count(vector_env.envs[0])
    model = sb3.DQN("CnnPolicy", vec_env.VecFrameStack(vector_env, 4), buffer_size=1, seed=0)
    model.save(tmp_path / "model.zip")
    agent, env, rng = (
        load_agent(tmp_path / "model.zip", game),
        model.get_env(),
        np.random.default_rng(0),
    )
    sim, obs, life_loss_count = agent.reference_simulator, env.reset(), 0
    sim.reset(NOOP_COUNT - 1)
    while not sim.done_reason:
        assert np.array_equal(sim.obs, obs[0])
        if sim.steps % 100 == 0:
            assert_q_values_equal(agent, obs, model.q_net(torch.from_numpy(obs)))
        action = (
            model.predict(obs, deterministic=True)[0]
            if policy == "greedy"
            else rng.integers(18, size=1)
        )
        obs, _, _, infos = env.step(action)
        sim.step(int(action[0]))
        life_loss_count += sim.life_lost
    assert life_loss_count >= 2 and (sim.done_reason, sim.score) == (
        "game_over",
        infos[0]["episode"]["r"],
    )
    if policy == "greedy":
        assert evaluate(agent, episodes=1, seed=NOOP_COUNT - 1, runner=local_runner).rows[
            "score"
        ].tolist() == [sim.score]


def make_atari_env(game, is_life_terminal):
    env = atari_wrappers.MaxAndSkipEnv(
        atari_wrappers.NoopResetEnv(gymnasium.make(f"{game}NoFrameskip-v4"))
    )
    set_noop_count(env)
    return atari_wrappers.FireResetEnv(
        atari_wrappers.EpisodicLifeEnv(env) if is_life_terminal else env
    )


def wrap_with_opencv_greyscale(env):
    """As in Gymnasium 0.29, which CleanRL pins."""
    space = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
    return gymnasium.wrappers.TransformObservation(
        env, lambda x: cv2.cvtColor(x, cv2.COLOR_RGB2GRAY), space
    )


@pytest.mark.parametrize(
    ("wrap_greyscale", "changes"),
    [
        (wrap_with_opencv_greyscale, {}),
        (gymnasium.wrappers.GrayscaleObservation, {"pixels": "resize-luma"}),
    ],
)
def test_cleanrl_atari_is_pixel_equal_over_a_whole_episode(tmp_path, wrap_greyscale, changes):
    wrappers = gymnasium.wrappers
    env = wrappers.ResizeObservation(
        make_atari_env("SpaceInvaders", is_life_terminal=True), (84, 84)
    )
    env = wrappers.FrameStackObservation(wrap_greyscale(env), 4)
    model = nn.ModuleDict({"network": build_nature_cnn(4, nn.Flatten(), *build_stream(6))})
    torch.save(model.state_dict(), tmp_path / "dqn_atari.cleanrl_model")
    agent = load_agent(tmp_path, "SpaceInvaders", **changes)
    sim, obs, score, rng = (
        agent.reference_simulator,
        env.reset(seed=0)[0],
        0,
        np.random.default_rng(0),
    )
    sim.reset(NOOP_COUNT - 1)
    while not sim.done_reason:
        assert np.array_equal(sim.obs, obs)
        action = int(rng.integers(6))
        obs, reward, is_life_lost, _, _ = env.step(action)
        sim.step(action)
        obs, score = env.reset()[0] if is_life_lost else obs, score + reward
    assert sim.score == score > 0 and agent.protocol.gamma is None
    assert_q_values_equal(agent, obs[None], model.network(torch.from_numpy(obs[None]) / 255))


def test_a_cleanrl_mlp_has_equal_q_values(tmp_path):
    network = nn.Sequential(
        nn.Linear(4, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 2)
    )
    torch.save(nn.ModuleDict({"network": network}).state_dict(), tmp_path / "dqn")
    obs = torch.randn(5, 4)
    assert_q_values_equal(load_agent(tmp_path / "dqn", "CartPole-v1"), obs.numpy(), network(obs))


@pytest.mark.parametrize(
    ("game", "crop_top", "actions", "layout"),
    [("Pong", 31, 4, "dueling"), ("RoadRunner", 27, 6, "nested"), ("BankHeist", 19, 6, "plain")],
)
def test_sa_dqn_family_observations_and_q_values_match(tmp_path, game, crop_top, actions, layout):
    modules = {
        "cnn": build_nature_cnn(1),
        "advantage": nn.Sequential(*build_stream(actions)),
        "value": nn.Sequential(*build_stream(1)),
    }
    model = (
        build_nature_cnn(1, nn.Flatten(), *build_stream(actions))
        if layout == "plain"
        else nn.ModuleDict(modules)
    )
    state = model.state_dict()
    torch.save(
        {"model_state_dict": state, "step": 5} if layout == "nested" else state, tmp_path / "file"
    )
    agent, env, rng = (
        load_agent(tmp_path / "file", game),
        make_atari_env(game, is_life_terminal=False),
        np.random.default_rng(0),
    )
    sim, screen = agent.reference_simulator, env.reset(seed=0)[0]
    sim.reset(NOOP_COUNT - 1)
    for action in rng.integers(actions, size=50).tolist():
        grey = np.pad(cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY), ((0, 0), (4, 4)))[
            crop_top : crop_top + 168
        ]
        assert np.array_equal(sim.obs[0], (grey.reshape(84, 2, 84, 2).sum((1, 3)).T + 2) // 4)
        screen = env.step(action)[0]
        sim.step(action)
    x = torch.from_numpy(sim.obs[None]) / 255
    if layout == "plain":
        expected = model(x)
    else:
        features = model.cnn(x).flatten(1)
        expected = (
            model.value(features) + model.advantage(features) - model.advantage(features).mean()
        )
    assert_q_values_equal(agent, sim.obs[None], expected)
    assert agent.protocol.life_terminal == (False if layout == "nested" else None)
