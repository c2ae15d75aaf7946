import numpy as np
import pytest
import scipy.stats

from diagnostics import statistics
from diagnostics.statistics import Estimate


def test_a_large_sample_gets_the_t_interval():
    values = np.random.default_rng(0).normal(3, 2, 500)
    expected = scipy.stats.t.interval(0.95, 499, values.mean(), scipy.stats.sem(values))
    assert statistics.estimate_mean(values).ci == pytest.approx(expected, abs=0.015)


def test_coverage_of_five_normal_samples():
    samples = np.random.default_rng(0).normal(size=(120, 5))
    assert 0.9 <= np.mean([statistics.estimate_mean(sample).sign() == 0 for sample in samples]) < 1


def test_copies_do_not_narrow_an_interval():
    values = np.random.default_rng(0).normal(size=10)
    copied = statistics.estimate_mean(np.tile(values, 50), np.tile(np.arange(10), 50))
    assert copied.ci == pytest.approx(statistics.estimate_mean(values).ci)


def test_undefined_estimates_are_none():
    assert statistics.estimate_mean([4.0]) == Estimate(4.0, None)
    assert (
        statistics.estimate_mean([np.nan])
        == statistics.estimate_ratio([1, 2], [0, 0])
        == Estimate(None)
    )
    assert statistics.estimate_mean([0.1] * 7).ci == pytest.approx((0.1, 0.1))
    assert Estimate(None).format() == "undefined"


def test_rank_correlation_is_spearmans():
    x, y = np.random.default_rng(0).integers(5, size=(2, 40))
    actual = statistics.estimate_rank_correlation(x, x + y, np.arange(40))
    assert actual.value == pytest.approx(scipy.stats.spearmanr(x, x + y).statistic)
