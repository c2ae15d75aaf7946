"""VecNormalize statistics and stored observation bounds, against Stable-Baselines3."""

import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import sb3_contrib
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from q_agents import load_agent, save_agent
from q_agents.importers.sb3.pickles import decode_array, parse_pickle
from rl_simulator import InputError

GAME = "MountainCar-v0"
OBSERVATIONS = np.random.default_rng(0).uniform([-1.2, -0.07], [0.6, 0.07], (64, 2)).astype("f4")


def train_model(path, algorithm=DQN, step_count=200, **normalization):
    env = DummyVecEnv([lambda: gymnasium.make(GAME)])
    env = VecNormalize(env, **normalization) if normalization else env
    options = {"policy_kwargs": {"net_arch": [8]}, "buffer_size": 10, "learning_starts": 10**6}
    model = algorithm("MlpPolicy", env, seed=0, **options).learn(step_count)
    model.save(path)
    return model, env


def compute_expected_q(model, env):
    inputs = torch.from_numpy(env.normalize_obs(OBSERVATIONS))
    q = model.q_net(inputs) if isinstance(model, DQN) else model.quantile_net(inputs).mean(1)
    return env.unnormalize_reward(q.detach().numpy())


def assert_q_matches(agent, model, env):
    expected = compute_expected_q(model, env)
    np.testing.assert_allclose(agent.q_values(OBSERVATIONS), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "normalization"),
    [
        (DQN, {"clip_obs": 10.0}),
        (DQN, {"clip_obs": 1.5, "norm_reward": False}),
        (DQN, {"clip_obs": np.inf, "clip_reward": np.inf, "epsilon": 0.01}),
        (DQN, {"norm_obs": False}),
        (sb3_contrib.QRDQN, {"clip_obs": 2}),
    ],
)
def test_q_values_match_the_library_in_raw_reward_units(tmp_path, algorithm, normalization):
    model, env = train_model(tmp_path / "model.zip", algorithm, **normalization)
    env.save(tmp_path / "vecnormalize.pkl")
    agent = load_agent(tmp_path, GAME)
    assert_q_matches(agent, model, env)
    reloaded = load_agent(save_agent(agent, tmp_path / "copy.safetensors"))
    assert_q_matches(reloaded, model, env)
    for reward in (-1e4, -1.0, 1e4):
        expected = env.unnormalize_reward(env.normalize_reward(np.array(reward)))
        assert reloaded.protocol.transform_reward(reward) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "name", ["vec_normalize.pkl", "env_stats", "model_env.p", f"{GAME}/vecnormalize.pkl"]
)
def test_statistics_are_found_under_any_name(tmp_path, name):
    model, env = train_model(tmp_path / "model.zip", clip_obs=5)
    (tmp_path / GAME).mkdir()
    env.save(tmp_path / name)
    assert_q_matches(load_agent(tmp_path / "model.zip", GAME), model, env)


def test_each_checkpoint_gets_its_own_statistics(tmp_path):
    runs = {}
    for count in (100, 200):
        runs[count] = train_model(tmp_path / f"rl_model_{count}_steps.zip", DQN, count, clip_obs=5)
        runs[count][1].save(tmp_path / f"rl_model_vecnormalize_{count}_steps.pkl")
    for count, (model, env) in runs.items():
        assert_q_matches(load_agent(tmp_path / f"rl_model_{count}_steps.zip", GAME), model, env)
    model.save(tmp_path / "final.zip")
    with pytest.raises(InputError, match="ambiguous which VecNormalize statistics"):
        load_agent(tmp_path / "final.zip", GAME)


@pytest.mark.parametrize("name", ["config.yml", f"{GAME}/config.yml"])
def test_normalize_without_args_or_statistics_is_refused(tmp_path, name):
    train_model(tmp_path / "model.zip", step_count=0)
    (tmp_path / GAME).mkdir()
    (tmp_path / name).write_text("normalize: true\n")
    with pytest.raises(InputError, match=r"sets 'normalize'.*statistics are missing"):
        load_agent(tmp_path, GAME)


def test_missing_or_unrelated_statistics_are_detected_from_the_last_observation(tmp_path):
    _, env = train_model(tmp_path / "normalized.zip", step_count=100, clip_obs=10)
    with pytest.raises(InputError, match="outside its observation bounds, as under VecNormalize"):
        load_agent(tmp_path / "normalized.zip", GAME)
    train_model(tmp_path / "raw.zip", step_count=100)
    assert load_agent(tmp_path / "raw.zip", GAME).protocol.reward_limit is None
    env.save(tmp_path / "vecnormalize.pkl")
    with pytest.raises(InputError, match=r"not normalized with .*vecnormalize.pkl"):
        load_agent(tmp_path / "raw.zip", GAME)


def test_a_statistics_file_runs_no_code(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (tmp_path / "created",)

    train_model(tmp_path / "model.zip", step_count=0)
    for content in (pickle.dumps(FileCreator()), b"", b"\x80\x04truncated"):
        (tmp_path / "vecnormalize.pkl").write_bytes(content)
        with pytest.raises(InputError, match=r"vecnormalize.pkl is corrupt"):
            load_agent(tmp_path, GAME)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize(
    "value", [np.float32(0.5), np.arange(6).reshape(2, 3).T, np.array([1.5, -2], ">f8"), 3]
)
def test_arrays_are_decoded_from_each_pickle_protocol(protocol, value):
    assert np.array_equal(decode_array(parse_pickle(pickle.dumps(value, protocol))), value)


@pytest.mark.parametrize(
    "wrap_env",
    [
        lambda env: gymnasium.wrappers.RescaleObservation(env, np.float32(-1), np.float32(1)),
        gymnasium.wrappers.NormalizeObservation,
    ],
)
def test_different_stored_bounds_are_refused(tmp_path, wrap_env):
    DQN("MlpPolicy", wrap_env(gymnasium.make(GAME)), buffer_size=1).save(tmp_path / "model.zip")
    with pytest.raises(InputError, match=r"bounds differ .*feature 0: .*not \[-1.2, 0.6\]"):
        load_agent(tmp_path, GAME)
