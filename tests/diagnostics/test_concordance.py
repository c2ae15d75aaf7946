"""Rank concordance against hand-computed values, and its verdicts' error rates."""

from collections import Counter

import numpy as np
import pytest
from concordance_simulation import simulate_fixed_comparison, simulate_staged_comparison

from diagnostics.statistics import Estimate
from diagnostics.values.concordance import (
    classify_difference,
    compare_concordance,
    compute_concordance_terms,
)
from rl_simulator import InputError


def compute_concordance(q_values, returns):
    result = compare_concordance({"agent": q_values}, returns, np.arange(len(returns)))
    return result.agents[0].concordance.value


def test_terms_match_a_hand_computation():
    # State 0 excludes action 1: the pairs (0,2), (0,3), (2,3) give +3, +1, -2.
    # State 1 excludes action 0: the pairs (1,2), (1,3), (2,3) give 0 (tied Q), -4, -3.
    q_values = np.array([[3.0, 9, 2, 1], [5, 2, 2, 1]])
    returns = np.array([[4.0, -100, 1, 3], [100, 0, 1, 4]])
    numerators, denominators = compute_concordance_terms(q_values, returns)
    assert (numerators.tolist(), denominators.tolist()) == ([2, -7], [6, 8])
    assert compute_concordance(q_values, returns) == pytest.approx(-5 / 14)


@pytest.mark.parametrize("action_count", [2, 3, 18])
def test_limits_and_invariances(action_count):
    returns, q_values = np.random.default_rng(0).normal(size=(2, 30, action_count))
    assert compute_concordance(returns, returns) == pytest.approx(1)
    assert compute_concordance(-returns, returns) == pytest.approx(-1)
    assert compute_concordance(np.zeros_like(returns), returns) == 0
    assert compute_concordance(np.exp(q_values), 7 * returns + 3) == pytest.approx(
        compute_concordance(q_values, returns)
    )


def test_two_actions_include_the_greedy_action():
    result = compare_concordance({"agent": [[1, 0], [1, 0]]}, [[3, 0], [0, 1]], [0, 1])
    assert result.agents[0].concordance.value == pytest.approx((3 - 1) / (3 + 1))


def test_sources_have_equal_weight_whatever_their_return_scale():
    returns = np.array([[2, 1, 0]] * 20 + [[2000, 1000, 0]] * 20 + [[0, 0, 0]] * 20)
    q_values = {"exact": [[2, 1, 0]] * 60, "swapped": [[2, 1, 0]] * 20 + [[2, 0, 1]] * 40}
    sources = np.repeat(["small", "large", "tied"], 20)
    result = compare_concordance(q_values, returns, np.arange(60) % 20, sources)
    cells = {source: cell.value for source, cell in result.agents[1].by_source.items()}
    assert cells == {"small": 1, "large": -1, "tied": None}
    assert [agent.concordance.value for agent in result.agents] == [1, 0]
    (pair,) = result.pairs
    assert (pair.baseline, pair.rank_concordance_difference.value, pair.verdict) == (
        "exact",
        -1,
        "degraded",
    )


def test_tied_returns_give_an_undefined_concordance():
    result = compare_concordance({"a": np.eye(3), "b": np.eye(3)}, np.ones((3, 3)), range(3))
    assert result.agents[0].concordance.value is None and result.pairs[0].verdict == "inconclusive"


def test_copies_of_a_state_within_an_episode_do_not_narrow_the_interval():
    returns, q_values = np.random.default_rng(0).normal(size=(2, 12, 4))
    intervals = [
        compare_concordance({"agent": q_values[index]}, returns[index], index)
        .agents[0]
        .concordance.ci
        for index in (np.arange(12), np.arange(12).repeat(10))
    ]
    assert intervals[1] == pytest.approx(intervals[0])


@pytest.mark.parametrize(
    ("difference", "expected"),
    [
        (Estimate(-0.2, (-0.39, -0.01)), "degraded"),
        (Estimate(-0.2, (-0.41, 0.01)), "inconclusive"),
        (Estimate(-0.08, (-0.12, -0.04)), "inconclusive"),
        (Estimate(-0.05, (-0.09, -0.01)), "preserved"),
        (Estimate(-0.5), "inconclusive"),
    ],
)
def test_the_verdict_rule(difference, expected):
    assert classify_difference(difference) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q_values": {"agent": np.zeros((2, 4))}}, "q_values of agent"),
        ({"returns": np.full((2, 3), np.nan)}, "returns must be finite"),
        ({"returns": np.zeros(3)}, "returns must have shape"),
        ({"episode_ids": [0]}, "episode_ids"),
    ],
)
def test_invalid_arrays_are_named(changes, message):
    arguments = {"q_values": {"agent": np.zeros((2, 3))}, "returns": np.zeros((2, 3))}
    with pytest.raises(InputError, match=message):
        compare_concordance(**arguments | {"episode_ids": [0, 1]} | changes)


@pytest.mark.parametrize(
    ("expected_difference", "episode_count", "verdict", "min_rate", "max_rate"),
    [
        (0, 20, "degraded", 0, 0.05),
        (-0.1, 20, "preserved", 0, 0.05),
        (-0.6, 40, "degraded", 0.9, 1),
    ],
)
def test_verdict_error_rates_and_coverage(
    expected_difference, episode_count, verdict, min_rate, max_rate
):
    """Each false verdict is one tail of a 95% interval, so its nominal rate is 2.5%.

    The last case checks power.
    """
    rng = np.random.default_rng(0)
    pairs = [simulate_fixed_comparison(rng, expected_difference, episode_count) for _ in range(200)]
    assert min_rate <= Counter(pair.verdict for pair in pairs)[verdict] / len(pairs) <= max_rate
    low, high = np.transpose([pair.rank_concordance_difference.ci for pair in pairs])
    assert np.mean((low <= expected_difference) & (expected_difference <= high)) >= 0.92


def test_staged_sampling_keeps_the_coverage_and_the_error_rate():
    """The true difference is the margin, where `preserved` is an error with a rate of 2.5%."""
    rng = np.random.default_rng(0)
    pairs = [simulate_staged_comparison(rng, -0.1, precision=0.25) for _ in range(150)]
    low, high = np.transpose([pair.rank_concordance_difference.ci for pair in pairs])
    assert np.mean((low <= -0.1) & (high >= -0.1)) >= 0.92
    assert np.mean([pair.verdict == "preserved" for pair in pairs]) <= 0.05
    assert np.max(high - low) <= 0.5
