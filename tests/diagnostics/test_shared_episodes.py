"""Greedy episodes that several diagnostics share."""

import numpy as np
from toys import make_random_agent

from diagnostics import StateReference, evaluate, sample_on_policy_states, substitution_curves
from diagnostics.returns import get_return_horizon
from diagnostics.shared_episodes import SharedEpisodeRunner
from q_agents import load_agent
from rl_simulator import Runner, make_simulator


def test_sharing_changes_no_result_and_runs_each_greedy_episode_once():
    agent = make_random_agent("CartPole-v1")

    def measure(runner_type):
        task_counts = []

        def count_tasks(finished, total):
            if finished == total:
                task_counts.append(total)

        runner = runner_type(workers=1, progress=count_tasks)
        options = {"episodes": 3, "runner": runner}
        results = [
            evaluate(agent, certify=True, eps=0.01, **options),
            substitution_curves(agent, omega=[1], ranks=[2], min_score=0, **options),
        ]
        states = sample_on_policy_states([agent], [5], range(3), runner)
        return [(r.summary, r.rows.to_csv()) for r in results], states, sum(task_counts)

    *expected, expected_count = measure(Runner)
    *actual, actual_count = measure(SharedEpisodeRunner)
    assert actual == expected
    assert actual_count == expected_count - 2 * 3


def test_recorded_rewards_are_those_of_the_monte_carlo_return():
    agent = load_agent("vanilla", "Breakout", gamma=0.9, max_steps=120, life_terminal=True)
    runner, sim = SharedEpisodeRunner(workers=1), make_simulator(agent.protocol)
    states = sample_on_policy_states([agent], [40], range(1), runner)[0]
    horizon, actions = get_return_horizon(agent.protocol), states[-1].actions
    sim.reset(0)
    rewards, terminals = np.array([(sim.step(action), sim.terminal) for action in actions]).T
    assert rewards.any() and not terminals.any()
    for state in states:
        step, recorded = len(state.actions), runner.get_greedy_rewards(agent, state)
        if step + horizon > 120:
            assert recorded is None  # The return extends past the time limit.
        elif step + horizon <= len(actions):
            assert recorded == rewards[step : step + horizon].tolist()
    off_policy = StateReference(0, ((actions[0] + 1) % sim.n_actions,))
    assert runner.get_greedy_rewards(agent, off_policy) is None
