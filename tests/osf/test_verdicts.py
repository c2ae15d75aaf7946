"""The audit's verdict rules, on given estimates and on bundled agents."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diagnostics import Estimate, check_values
from diagnostics.values.concordance import classify_difference
from diagnostics.values.summary import ConcordancePair
from osf.auditing import verdicts
from q_agents import load_agent
from rl_simulator import Protocol

MOUNTAIN_CAR = Protocol.for_game("MountainCar-v0")


def make_estimate(low, high):
    return Estimate((low + high) / 2, (low, high))


def check_robustness(episodes, attack, eps):
    retention = verdicts.estimate_score_retention(episodes, attack, min_score=0)
    return verdicts.check_robustness(retention, attack, eps)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(-105, -95, "yes"), (-110, -110, "yes"), (-130, -115, "no"), (-115, -100, "inconclusive")],
)
def test_performance_follows_the_interval(low, high, expected):
    assert verdicts.check_performance(make_estimate(low, high), MOUNTAIN_CAR).answer == expected


@pytest.mark.parametrize(
    ("game", "field", "value"),
    [
        ("MountainCar-v0", "max_steps", 50),
        ("MountainCar-v0", "stall_steps", 5),
        ("CartPole-v1", "max_steps", 5000),
        ("Pong", "max_steps", 700),
        ("Pong", "frame_skip", 2),
        ("Pong", "sticky", 0.25),
    ],
)
def test_a_changed_task_has_no_reference_score(game, field, value):
    protocol = Protocol.for_game(game, **{field: value})
    verdict = verdicts.check_performance(make_estimate(600, 700), protocol)
    assert (verdict.answer, verdict.tone) == ("unknown", "open")
    assert f"{field}={value}" in verdict.evidence


def test_a_custom_environment_has_no_reference_score():
    score = make_estimate(-5, -4)
    assert verdicts.check_performance(score, MOUNTAIN_CAR, has_custom_env=True).answer == "unknown"


def test_preprocessing_and_discount_keep_the_reference_score():
    protocol = Protocol.for_game("Pong", stack=2, crop_top=34, actions=4, gamma=0.9)
    assert verdicts.check_performance(make_estimate(20, 21), protocol).answer == "yes"


def test_ram_observations_keep_the_reference_score():
    protocol = Protocol.for_game("Pong", obs_type="ram")
    assert verdicts.check_performance(make_estimate(20, 21), protocol).answer == "yes"


def test_rounding_does_not_move_a_score_onto_the_threshold():
    verdict = verdicts.check_performance(make_estimate(-110.04, -110.02), MOUNTAIN_CAR)
    assert verdict.answer == "no" and "-110.03 [-110.04, -110.02]" in verdict.evidence


@pytest.mark.parametrize(
    ("low", "high", "mean_return", "expected"),
    [
        (-35, -32.4, -33.2, ("underestimated", "bad")),
        (1, 2, -33.2, ("yes", "bad")),
        (-0.3, 0.3, -33.2, ("no", "good")),
        (-30, 0.1, -33.2, ("inconclusive", "open")),
        (0.1, 30, -33.2, ("inconclusive", "open")),
        (1e-8, 1e-7, 0, ("no", "good")),
    ],
)
def test_only_a_negligible_bias_is_good(low, high, mean_return, expected):
    verdict = verdicts.check_overestimation(make_estimate(low, high), mean_return)
    assert (verdict.answer, verdict.tone) == expected


def test_a_small_significant_bias_is_not_printed_as_zero():
    verdict = verdicts.check_overestimation(make_estimate(0.002, 0.004), 0.1)
    assert verdict.answer == "yes" and "+0.003 [+0.002, +0.004]" in verdict.evidence


def check_ranking(concordance, difference=None, curves="ordered", tau=0.5):
    pair = None
    if difference:
        pair = ConcordancePair(
            agent="new",
            baseline="base",
            rank_concordance_difference=difference,
            verdict=classify_difference(difference),
        )
    return verdicts.check_ranking(concordance, pair, curves, Estimate(tau))


@pytest.mark.parametrize(
    ("concordance", "difference", "curves", "tau", "expected"),
    [
        ((0.7, 0.9), None, "ordered", 0.5, ("accurate", "good")),
        ((0.7, 0.9), None, "inconclusive", None, ("accurate", "good")),
        ((0.7, 0.9), (-0.05, 0.05), "ordered", 0.5, ("preserved", "good")),
        ((0.7, 0.8), (-0.25, -0.15), "ordered", 0.5, ("degraded", "bad")),
        ((0.7, 0.9), (-0.2, 0.1), "ordered", 0.5, ("inconclusive", "open")),
        ((0.2, 0.45), None, "ordered", 0.3, ("weak", "bad")),
        ((-0.1, 0.2), (-0.01, 0.01), "ordered", 0.3, ("not above chance", "bad")),
        ((-0.5, -0.1), None, "ordered", -0.2, ("inverted", "bad")),
        ((0.4, 0.7), None, "ordered", 0.5, ("inconclusive", "open")),
        ((0.4, 0.7), None, "inverted", 0.5, ("inverted", "bad")),
        ((0.7, 0.9), None, "inverted", 0.5, ("inconclusive", "open")),
        ((0.7, 0.9), None, "ordered", -0.4, ("inconclusive", "open")),
    ],
)
def test_the_ranking_rules(concordance, difference, curves, tau, expected):
    difference = difference and make_estimate(*difference)
    verdict = check_ranking(make_estimate(*concordance), difference, curves, tau)
    assert (verdict.label, verdict.tone) == expected


@pytest.mark.parametrize(("value", "expected"), [(None, "undefined"), (1.0, "inconclusive")])
def test_a_concordance_without_an_interval_is_undecided(value, expected):
    verdict = check_ranking(Estimate(value))
    assert (verdict.answer, verdict.tone) == (expected, "open")


@pytest.mark.parametrize("names", [["vanilla", "radial"], ["radial", "vanilla"], ["radial"]])
def test_radial_in_mountain_car_is_never_good(names, local_runner):
    agents = [load_agent(name, "MountainCar-v0") for name in names]
    summary = check_values(agents, states=80, precision=0.2, runner=local_runner).estimates
    pairs = {pair.agent: pair for pair in summary.pairs}
    tones = {
        agent.agent: verdicts.check_ranking(
            agent.rank_concordance, pairs.get(agent.agent), "ordered", agent.kendall_tau
        ).tone
        for agent in summary.agents
    }
    assert tones["radial"] != "good" and tones.get("vanilla", "good") == "good"


INTERVALS = st.lists(st.floats(-1, 1), min_size=2, max_size=2).map(sorted)


@settings(max_examples=200)
@given(INTERVALS, INTERVALS, st.sampled_from(["ordered", "inverted", None]), st.floats(-1, 1))
def test_a_good_ranking_contradicts_no_measurement(concordance, difference, curves, tau):
    verdict = check_ranking(make_estimate(*concordance), make_estimate(*difference), curves, tau)
    is_supported = concordance[0] > 0.6 and difference[0] > -0.1 and round(tau, 2) > 0
    assert (verdict.tone == "good") == (is_supported and curves != "inverted")


@pytest.mark.parametrize(
    ("attack", "eps", "retention", "expected"),
    [
        ("pgd", 0.01, 1.0, "yes"),
        ("pgd", 0.01, 0.5, "no"),
        ("pgd", 0.0, 1.0, "undefined"),
        ("noise", 0.01, 1.0, "inconclusive"),
        ("noise", 0.01, 0.5, "no"),
    ],
)
def test_robustness_needs_a_gradient_attack_with_a_radius(attack, eps, retention, expected):
    episodes = pd.DataFrame(
        {"test": test, "cluster": seed, "score": factor * (100 + seed)}
        for test, factor in (("clean", 1), (attack, retention))
        for seed in range(20)
    )
    assert check_robustness(episodes, attack, eps).answer == expected


def test_repeated_trajectories_do_not_establish_robustness():
    """Four trajectories retain 97% on average, but one of them retains only 80%."""
    scores = {"clean": [100, 100, 100, 100], "pgd": [80, 98, 100, 110]}
    episodes = pd.DataFrame(
        {"test": test, "cluster": seed % 4, "score": values[seed % 4]}
        for test, values in scores.items()
        for seed in range(32)
    )
    assert check_robustness(episodes, "pgd", 0.01).answer == "inconclusive"


def test_a_score_without_an_interval_says_why_it_is_inconclusive():
    verdict = verdicts.check_performance(Estimate(-90.0), MOUNTAIN_CAR)
    assert verdict.answer == "inconclusive" and "too few" in verdict.evidence
