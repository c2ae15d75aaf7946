"""Seeded simulations of how often a 95% interval over 20 clusters contains the true value."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from diagnostics import statistics

CLUSTER_COUNT = 20
TRIAL_COUNT = 500
RECORDED_SCORES = Path(__file__).parents[2] / "results/counterfactuality/BankHeist/evaluation.csv"


def measure_coverage(draw_estimate, expected):
    rng = np.random.default_rng(0)
    intervals = np.array([draw_estimate(rng).ci for _ in range(TRIAL_COUNT)])
    return np.mean((intervals[:, 0] <= expected) & (expected <= intervals[:, 1]))


@pytest.mark.parametrize(("agent", "min_score"), [("orp", 0), ("orp", None), ("sa-dqn", 0)])
def test_coverage_of_recorded_skewed_scores(agent, min_score):
    rows = pd.read_csv(RECORDED_SCORES)
    scores = rows.loc[(rows["agent"] == agent) & (rows["test"] == "clean"), "score"].to_numpy()

    def draw_estimate(rng):
        return statistics.estimate_score(rng.choice(scores, CLUSTER_COUNT), min_score)

    assert measure_coverage(draw_estimate, scores.mean()) >= 0.92


def test_coverage_of_lognormal_scores():
    def draw_estimate(rng):
        return statistics.estimate_mean(rng.lognormal(size=CLUSTER_COUNT))

    assert measure_coverage(draw_estimate, np.exp(0.5)) >= 0.92


@pytest.mark.parametrize("probability", [0.01, 0.05, 0.1, 0.2, 0.5, 0.95])
@pytest.mark.parametrize(
    "estimate",
    [statistics.estimate_proportion, partial(statistics.estimate_score, min_score=0)],
    ids=["proportion", "binary score"],
)
def test_exact_coverage_of_a_proportion(estimate, probability):
    coverage = 0
    for count in range(CLUSTER_COUNT + 1):
        low, high = estimate(np.arange(CLUSTER_COUNT) < count).ci
        coverage += (low <= probability <= high) * scipy.stats.binom.pmf(
            count, CLUSTER_COUNT, probability
        )
    assert coverage >= 0.92


def test_coverage_of_a_rate_whose_events_cluster_in_rare_episodes():
    def draw_estimate(rng):
        steps = rng.integers(500, 1500, CLUSTER_COUNT)
        return statistics.estimate_ratio(
            steps * (rng.random(CLUSTER_COUNT) > 0.05), steps, limits=(0, 1)
        )

    assert measure_coverage(draw_estimate, 0.95) >= 0.92


@pytest.mark.parametrize("trajectory_count", [4, CLUSTER_COUNT])
def test_coverage_of_repeated_trajectories(trajectory_count):
    def draw_estimate(rng):
        cluster_ids = np.repeat(np.arange(trajectory_count), rng.integers(1, 9, trajectory_count))
        scores = rng.normal(size=trajectory_count)[cluster_ids] + rng.normal(
            0, 0.05, len(cluster_ids)
        )
        return statistics.estimate_mean(scores, cluster_ids)

    assert measure_coverage(draw_estimate, 0) >= 0.92


@pytest.mark.parametrize("center", [0, 10])
def test_normal_data_gets_nearly_the_t_interval(center):
    samples = np.random.default_rng(0).normal(center, size=(200, CLUSTER_COUNT))
    widths = np.array([np.ptp(statistics.estimate_mean(sample).ci) for sample in samples])
    t_widths = 2 * scipy.stats.t.ppf(0.975, CLUSTER_COUNT - 1) * scipy.stats.sem(samples, axis=1)
    assert 1 <= np.mean(widths / t_widths) < 1.15


def test_proportions_of_zero_and_one_get_wilsons_interval():
    expected = scipy.stats.binomtest(0, 20).proportion_ci(method="wilson").high
    steps = np.full(20, 1000)
    assert statistics.estimate_proportion(np.zeros(20)).ci == pytest.approx((0, expected))
    assert statistics.estimate_ratio(steps, steps, limits=(0, 1)).ci == pytest.approx(
        (1 - expected, 1)
    )
