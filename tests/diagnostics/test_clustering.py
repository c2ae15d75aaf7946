"""Repeated trajectories are detected from the episodes, and resampled as one cluster."""

import json

import gymnasium
import numpy as np
import pytest
import scipy.stats

from diagnostics import evaluate, join_clusters, resolve_eps, substitution_curves, to_json
from osf import compare, simplify
from q_agents import load_agent, wrap_agent
from rl_simulator import InputError


class TrackEnv(gymnasium.Env):
    """60 steps on one of `track_count` tracks. Steps in `unique_steps` depend on the exact seed."""

    observation_space = gymnasium.spaces.Box(0, 1000, (3,))
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, track_count, unique_steps=(), reward_step=1):
        self.track_count, self.unique_steps = track_count, unique_steps
        self.reward_step = reward_step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode_seed, self.step_index = seed, 0
        return self.get_observation(), {}

    def get_observation(self):
        seed_feature = self.episode_seed if self.step_index in self.unique_steps else 0
        return np.array(
            [self.episode_seed % self.track_count, self.step_index, seed_feature], np.float32
        )

    def step(self, action):
        self.step_index += 1
        reward = (1 + self.reward_step * (self.episode_seed % self.track_count)) * (2 - action) / 2
        return self.get_observation(), reward, self.step_index == 60, False, {}


class BernoulliRewardEnv(TrackEnv):
    def step(self, action):
        return self.get_observation(), float(self.np_random.random() < 0.5), True, False, {}


def make_agent(*args, env_class=TrackEnv, **kwargs):
    def get_q_values(obs):
        return np.tile([2.0, 1, 0], (len(obs), 1))

    return wrap_agent(get_q_values, lambda: env_class(*args, **kwargs), gamma=0.9)


def get_first_agent(result):
    return result.summary["agents"][0]


@pytest.mark.parametrize("unique_steps", [(), range(5), range(50, 61)])
def test_repeats_get_the_t_interval_of_their_trajectories(unique_steps, local_runner):
    agent_summary = get_first_agent(
        evaluate(make_agent(4, unique_steps), episodes=20, runner=local_runner)
    )
    expected = scipy.stats.t.interval(0.95, 3, 150, scipy.stats.sem([60, 120, 180, 240]))
    assert agent_summary["distinct_games"] == 4
    assert agent_summary["mean_score_ci"] == pytest.approx(expected, rel=0.05, abs=25)


@pytest.mark.parametrize("unique_steps", [range(61), range(20, 61)])
def test_different_episodes_with_equal_scores_are_separate_clusters(unique_steps, local_runner):
    result = evaluate(make_agent(1, unique_steps), episodes=20, runner=local_runner)
    assert result.rows["score"].nunique() == 1
    assert get_first_agent(result)["distinct_games"] == 20


def test_equal_episodes_of_a_stochastic_environment_are_independent(local_runner):
    result = evaluate(make_agent(1, env_class=BernoulliRewardEnv), episodes=40, runner=local_runner)
    assert result.rows["cluster"].nunique() == 40
    assert np.ptp(get_first_agent(result)["mean_score_ci"]) < 0.4


def test_one_trajectory_gives_no_score_interval_but_substitutions_do(local_runner):
    agent_summary = get_first_agent(
        substitution_curves(
            make_agent(1), omega=[0.1], min_score=0, episodes=20, runner=local_runner
        )
    )
    assert (agent_summary["distinct_games"], agent_summary["clean_score_ci"]) == (1, None)
    low, high = agent_summary["curves"][1]["drop_ci"][1]
    assert 0.05 < low < 0.1 < high < 0.15
    assert agent_summary["verdict"] == "ordered"


def test_precision_stops_where_seeds_only_repeat_trajectories(local_runner, caplog):
    result = substitution_curves(make_agent(4), omega=[1], min_score=0, runner=local_runner)
    summary = result.estimates
    assert (summary.stop_reason, summary.agents[0].distinct_games) == ("repeats", 4)
    assert summary.episodes <= 16 and summary.half_width > 0.02
    assert "repeat known trajectories" in caplog.text


def test_osf_resamples_trajectories(local_runner):
    agent = make_agent(4, range(5))
    assert (
        simplify(agent, delta=0.5, episodes=8, runner=local_runner).table["distinct_games"][2] == 4
    )
    rows = compare(agent, queries=24, horizon=2, episodes=8, runner=local_runner).rows
    assert rows.groupby(rows["seed"] % 4)["cluster"].nunique().tolist() == [1] * 4
    assert rows["cluster"].nunique() == 4


@pytest.mark.parametrize("game", ["MsPacman", "Pong"])
def test_no_op_starts_lead_into_four_trajectories(game, local_runner):
    result = evaluate(load_agent("vanilla", game, max_steps=200), episodes=6, runner=local_runner)
    assert result.rows["cluster"].tolist() == [0, 1, 2, 3, 0, 1]


def test_joined_clusters_ignore_a_constant():
    assert join_clusters([0, 0, 1, 2], [5, 6, 6, 7], [0] * 4).tolist() == [0, 0, 0, 1]


def test_numpy_arguments_equal_python_arguments(local_runner):
    agent = make_agent(4)
    options = {"episodes": np.int64(2), "seed": np.int32(1), "runner": local_runner}
    evaluation = evaluate(agent, attacks="noise", eps=np.linspace(0, 0.5, 3), **options)
    assert evaluation.table["eps"].tolist() == [0, 0, 0.25, 0.5]
    curves = substitution_curves(
        agent,
        ranks=np.int64(2),
        omega=np.float32(1),
        min_score=np.int64(0),
        tau=np.float32(0),
        distinct=np.False_,
        **options,
    )
    assert get_first_agent(curves)["curves"][0]["auc"] == pytest.approx(0.25)
    simplification = simplify(agent, delta=np.array([0.5]), **options)
    comparison = compare(agent, queries=np.int64(2), horizon=np.int64(2), **options)
    for result in (evaluation, curves, simplification, comparison):
        assert json.loads(to_json(result.summary))["seed"] == 1


def test_a_non_finite_reward_is_not_dropped_from_a_curve(local_runner):
    with pytest.raises(InputError, match="reward"):
        substitution_curves(make_agent(2, reward_step=np.nan), min_score=0, runner=local_runner)


def test_a_vanilla_control_uses_the_eps_of_the_robust_agent():
    vanilla, radial, orp = (load_agent(n, "MountainCar-v0") for n in ("vanilla", "radial", "orp"))
    radial.provenance["settings"]["eps"] = 0.123
    assert resolve_eps(None, [vanilla, radial]) == [0.123]
    with pytest.raises(InputError, match="different ε"):
        resolve_eps(None, [vanilla, radial, orp])
