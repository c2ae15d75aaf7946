"""From training to the audit, for observations other than Atari screens and short vectors."""

import gymnasium
import numpy as np
import pytest

from osf import audit
from q_agents import load_agent
from rl_simulator import Protocol, make_simulator
from robust_training import configure, train

SETTINGS = {"steps": 64, "envs": 2, "batch_size": 8, "learning_starts": 16, "replay_size": 200}
SETTINGS |= {"final_episodes": 1, "candidates": 1, "candidate_episodes": 1}


@pytest.mark.parametrize(
    ("game", "obs_shape", "conv"),
    [("MinAtar/Breakout-v1", (10, 10, 4), ((16, 3, 1),)), ("Breakout-ram-v4", (128,), ())],
)
def test_a_trained_agent_is_reloaded_and_audited(
    game, obs_shape, conv, tmp_path, local_runner, monkeypatch
):
    # Nearly all of these returns tie, so further stages would spend the whole step budget.
    monkeypatch.setattr("diagnostics.values.staging.MAX_STAGES", 1)
    config = configure(game, protocol={"max_steps": 8, "gamma": 0.1}, **SETTINGS)
    agent = load_agent(train(config, tmp_path, workers=1).path)
    assert (agent.network.obs_shape, agent.network.architecture.conv) == (obs_shape, conv)

    sim, scores = agent.reference_simulator, []
    for seed in range(2):
        sim.reset(seed)
        while not sim.done_reason:
            sim.step(int(agent.q_values(sim.obs[None]).argmax()))
        scores.append(sim.score)
    result = audit(agent, episodes=2, runner=local_runner)
    assert result.evaluation.summary["agents"][0]["clean_score"] == np.mean(scores)
    assert len(result.summary["agents"][0]["verdicts"]) >= 4


def test_minatar_episodes_equal_those_of_a_new_environment():
    sim = make_simulator(Protocol.for_game("minatar/breakout-v1"))
    assert sim.is_stochastic and sim.restores_exactly and sim.protocol.min_score == 0
    for seed in range(4):
        env, rng = gymnasium.make("MinAtar/Breakout-v1"), np.random.default_rng(seed)
        assert np.array_equal(sim.reset(seed), env.reset(seed=seed)[0])
        while not sim.done_reason:
            action = int(rng.integers(3))
            obs, reward, terminated, *_ = env.step(action)
            assert (sim.step(action), sim.terminal) == (reward, terminated)
            assert np.array_equal(sim.obs, obs)
