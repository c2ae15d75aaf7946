"""Seeded simulations of the staged allocation, on known score distributions."""

import numpy as np
import pytest
import scipy.stats
from allocation_simulation import (
    LAYOUT,
    RATES,
    SECOND,
    SEVERITIES,
    WORST,
    measure_allocation,
    simulate_allocation,
)

from diagnostics.substitution.welch import PointSample, WelchAreaEstimator


@pytest.mark.parametrize(
    ("name", "precision", "trial_count"),
    # Lognormal scores have the lowest coverage, so their simulation needs the smallest error.
    [("BankHeist/orp", 0.02, 150), ("binary", 0.08, 150), ("lognormal", 0.08, 600)],
)
def test_intervals_keep_their_coverage_after_stopping(name, precision, trial_count):
    coverage = measure_allocation(name, precision, trial_count)
    assert min(coverage[key] for key in ("auc_2", "auc_worst", "auc_gap")) >= 0.92


def test_the_default_needs_a_third_of_the_steps_of_20_episodes_per_point():
    assert measure_allocation("BankHeist/radial", 0.02, trial_count=20)["cost"] < 20 / 3


def test_four_episodes_per_point_give_nearly_the_interval_of_known_variances():
    rng, means = np.random.default_rng(0), 100 * np.exp(-2 * SEVERITIES[:, 0])
    ratios = []
    for scores in rng.normal(means[:, None], 2, (100, len(means), 4)):
        samples = [PointSample(values, np.ones(4), np.arange(4)) for values in scores]
        low, high = WelchAreaEstimator(LAYOUT, samples).estimate_difference(WORST, SECOND).ci
        weights = np.trapezoid(np.eye(9), RATES)[1:]
        gap = weights @ (means[1:9] - means[9:]) / 100
        standard_error = np.sqrt(2 * weights @ weights + gap**2) * (2 / np.sqrt(4)) / 100
        ratios.append((high - low) / 2 / (scipy.stats.norm.ppf(0.975) * standard_error))
    # A paired t interval over four seeds gives 1.5.
    assert 1 < np.mean(ratios) < 1.25


def test_a_point_with_longer_episodes_gets_fewer():
    rng = np.random.default_rng(0)
    scores = rng.normal(100 - 30 * np.array([*RATES, *RATES[1:]])[:, None], 20, (17, 4000))
    steps = np.where(np.arange(17) == 7, 900, 100)[:, None].repeat(4000, 1)
    counts = simulate_allocation((scores, steps), 0.01, rng).estimator.counts
    assert counts[7] < 0.6 * counts[15]
    # The point with the smallest trapezoid weight gets only the minimum: half of the mean count.
    assert counts[9] == counts.min() == pytest.approx(counts.mean() / 2, rel=0.1)


def test_copies_of_a_trajectory_do_not_reduce_its_variance():
    scores = np.array([1.0, 2, 4, 8])
    copies = PointSample(np.tile(scores, 5), np.ones(20), np.tile(np.arange(4), 5))
    assert copies.variance == pytest.approx(scores.var(ddof=1))
    assert copies.is_exhausted and copies.cluster_count == 4
