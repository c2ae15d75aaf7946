"""`check_values`' rank concordance on a tabular MDP with exact values and planted swaps."""

import itertools

import numpy as np
import pytest
from tabular_mdp import STATE_COUNT, compute_q_values, make_agent, swap_second_and_worst

from diagnostics import Values, check_values
from diagnostics.values import staging
from q_agents import load_agent, wrap_agent
from rl_simulator import InputError

EXACT = compute_q_values()
SWAPPED_STATES = range(0, STATE_COUNT, 2)
SWAPPED = swap_second_and_worst(EXACT, SWAPPED_STATES)


def compute_expected_concordance(q_values, states):
    """Apply the definition to the exact returns, one pair at a time."""
    numerator = denominator = 0
    for state in states:
        actions = set(range(4)) - {q_values[state].argmax()}
        for a, b in itertools.combinations(actions, 2):
            gap = EXACT[state, a] - EXACT[state, b]
            numerator += np.sign(q_values[state, a] - q_values[state, b]) * gap
            denominator += abs(gap)
    return numerator / denominator


@pytest.fixture(scope="module")
def agents():
    tables = {"exact": EXACT, "swapped": SWAPPED, "rescaled": 3 * EXACT + 1}
    return [make_agent(q_values, name) for name, q_values in tables.items()]


@pytest.fixture(scope="module")
def result(agents, local_runner):
    return check_values(agents, states=20, precision=0.25, runner=local_runner)


def test_planted_swaps_are_measured_exactly(result):
    reference = result.scored_states[0].reference
    states = reference.observations.argmax(1)
    assert reference.returns == pytest.approx(EXACT[states])
    expected = [
        compute_expected_concordance(SWAPPED, states[reference.sources == source])
        for source in ("exact", "swapped", "rescaled")
    ]
    exact, swapped, rescaled = result.summary["agents"]
    cells = [cell["rank_concordance"] for cell in swapped["concordance_by_source"]]
    assert cells == pytest.approx(expected)
    assert swapped["rank_concordance"] == pytest.approx(np.mean(expected))
    assert exact["rank_concordance"] == rescaled["rank_concordance"] == pytest.approx(1)
    degraded, preserved = result.summary["pairs"]
    assert (degraded["agent"], degraded["baseline"]) == ("swapped", "exact")
    assert degraded["rank_concordance_difference"] == pytest.approx(np.mean(expected) - 1)
    assert (degraded["verdict"], preserved["verdict"]) == ("degraded", "preserved")
    assert preserved["rank_concordance_difference_ci"] == [0, 0]


def test_extra_episodes_reach_the_precision_and_leave_the_other_estimates(
    result, agents, local_runner
):
    (pool,) = result.estimates.pools
    value, (low, high) = result.estimates.pairs[0].rank_concordance_difference
    assert pool.extra_episodes > 0 and pool.states > 60 and pool.precision_reached
    assert max(value - low, high - value) <= 0.25
    alone = check_values(agents[1], states=20, runner=local_runner).estimates
    assert (alone.pools[0].states, alone.pools[0].extra_episodes) == (20, 0)
    for name in ("bias", "kendall_tau", "regrets"):
        assert getattr(alone.agents[0], name) == getattr(result.estimates.agents[1], name)


def test_the_costliest_states_are_the_largest_planted_swaps(result):
    visited = set(result.scored_states[0].reference.observations.argmax(1)) & set(SWAPPED_STATES)
    costs = sorted((np.ptp(np.sort(EXACT[state])[:-1]), state) for state in visited)[::-1]
    actual = result.estimates.costliest_states
    assert [state.agent for state in actual] == ["swapped"] * 3
    for state, (cost, index) in zip(actual, costs, strict=False):
        worst, _, second, _ = np.argsort(EXACT[index])
        assert state.cost == pytest.approx(cost)
        assert (state.preferred_action, state.better_action) == (str(worst), str(second))


def test_a_saved_result_loads_whole_and_plots(result, tmp_path):
    paths = result.save(tmp_path)
    assert [path.name for path in paths][2:] == ["values.png", "values-states.png"]
    loaded = Values.load(paths[0])
    assert loaded.estimates == result.estimates and loaded.plot_states().axes
    assert result.table["verdict"].tolist()[1:] == ["degraded", "preserved"]


def test_a_spent_budget_is_reported(agents, local_runner, monkeypatch):
    monkeypatch.setattr(staging, "_BASE_BUDGET_STEPS", 300)
    actual = check_values(agents[:2], states=5, precision=0.1, runner=local_runner).estimates
    assert actual.pools[0].precision_reached is False and "budget" in actual.notes[-1]
    assert actual.steps < 2 * (300 + 5 * 4 * 6) * 1.3


def test_agents_with_different_protocols_are_not_pooled(agents, local_runner, tmp_path):
    agents = [agents[0], agents[2].with_protocol(gamma=0.5), agents[1]]
    actual = check_values(agents, states=6, runner=local_runner).estimates
    assert [pool.agents for pool in actual.pools] == [["exact", "swapped"], ["rescaled"]]
    assert [(pair.agent, pair.baseline) for pair in actual.pairs] == [("swapped", "exact")]
    assert "gamma (0.5 and 0.9)" in actual.notes[0]
    with pytest.raises(InputError, match=r"one protocol.*gamma"):
        check_values(agents, save_reference=tmp_path / "set.npz")


def test_one_episode_gives_no_interval(agents, local_runner):
    (pair,) = check_values(agents[:2], states=9, episodes=1, runner=local_runner).estimates.pairs
    assert pair.rank_concordance_difference.ci is None and pair.verdict == "inconclusive"


def test_two_actions_include_the_greedy_one_and_say_so(local_runner):
    def balance_pole(obs):
        return np.outer(obs[:, 2] + obs[:, 3], [-1, 1])

    agent = wrap_agent(balance_pole, "CartPole-v1", gamma=0.9)
    falling = wrap_agent(lambda obs: -balance_pole(obs), "CartPole-v1", gamma=0.9)
    actual = check_values([falling, agent], states=12, runner=local_runner).estimates
    # The falling agent's greedy action ends the episode sooner than its other action.
    assert [agent.rank_concordance.value for agent in actual.agents] == pytest.approx([-1, 1])
    assert "two actions" in actual.notes[0]


def test_radial_degrades_the_ranking_in_mountain_car(local_runner):
    agents = [load_agent(name, "MountainCar-v0") for name in ("vanilla", "radial")]
    result = check_values(agents, states=10, precision=0.3, runner=local_runner)
    assert result.estimates.pairs[0].verdict == "degraded"
    labels = {(ax.get_xlabel(), ax.get_ylabel()) for ax in result.plot_states().axes}
    assert ("position", "velocity") in labels
