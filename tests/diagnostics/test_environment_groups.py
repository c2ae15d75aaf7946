"""Agents whose factories change the environment's dynamics are neither paired nor pooled."""

import gymnasium
import numpy as np
import pytest

from diagnostics import check_values, substitution_curves
from q_agents import wrap_agent
from rl_simulator import InputError


def make_agent(name, pole_length):
    def make_env():
        env = gymnasium.make("CartPole-v1", max_episode_steps=30)
        env.unwrapped.length = pole_length
        return env

    return wrap_agent(lambda obs: np.outer(obs[:, 3], [-1, 1]), make_env, name=name, gamma=0.5)


def test_curves_are_paired_only_between_identical_environments(local_runner):
    options = {"omega": [1], "episodes": 2, "min_score": 0, "runner": local_runner}
    result = substitution_curves([make_agent("a", 0.5), make_agent("b", 0.5)], **options)
    first, second = result.estimates.agents
    assert first.clean_score == second.clean_score
    with pytest.raises(InputError, match="environments of a and b"):
        substitution_curves([make_agent("a", 0.5), make_agent("b", 2)], **options)


def test_states_are_pooled_only_between_identical_environments(local_runner):
    agents = [make_agent("a", 0.5), make_agent("b", 2), make_agent("c", 0.5)]
    result = check_values(agents, states=4, episodes=2, runner=local_runner)
    assert [pool.agents for pool in result.estimates.pools] == [["a", "c"], ["b"]]
