"""Means and functions of means, with 95% confidence intervals from a cluster bootstrap."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # SciPy imports a subpackage on first use, which saves start-up time.
from numpy.typing import ArrayLike

from rl_simulator.utils.parsing import format_number

_RESAMPLE_COUNT = 2000
_Z = 1.959963984540054
"""The 97.5% quantile of the standard normal distribution."""
ClusterIds = Sequence[Any] | np.ndarray
"""One label per row. Rows with equal labels are dependent, and are resampled together."""
Statistic = Callable[[np.ndarray], np.ndarray]
"""A function of a table's column means, which lie on the last axis."""


class Estimate(NamedTuple):
    """A value and its 95% confidence interval. Either is None where it is undefined."""

    value: float | None
    ci: tuple[float, float] | None = None

    def format(self, style: str = ".3f") -> str:
        """Return "0.412 [0.390, 0.431]" or "undefined". `style` is a format specification."""
        if self.value is None:
            return "undefined"
        limits = ", ".join(format_number(limit, style) for limit in self.ci or ())
        return format_number(self.value, style) + (f" [{limits}]" if limits else "")

    def sign(self, threshold: float = 0.0) -> int:
        """Return 1 or -1 if the whole interval lies above or below `threshold`, and else 0."""
        return int(self.ci[0] > threshold) - int(self.ci[1] < threshold) if self.ci else 0


class Bootstrap:
    """Resamples a table's rows once, for any number of statistics, which are thereby paired.

    Args:
        table: The measurements, (rows,) or (rows, columns).
        cluster_ids: Labels that are equal for dependent rows, such as repeats of a trajectory or
            states of an episode. By default each row is its own cluster.
    """

    def __init__(self, table: ArrayLike, cluster_ids: ClusterIds | None = None) -> None:
        rows = np.asarray(table, float).reshape(len(np.asarray(table)), -1)
        _, indices = np.unique(
            np.arange(len(rows)) if cluster_ids is None else cluster_ids, return_inverse=True
        )
        self.cluster_count = int(indices.max()) + 1
        sums = np.zeros((self.cluster_count, rows.shape[1] + 1))
        np.add.at(sums, indices, np.column_stack([rows, np.ones(len(rows))]))

        self.means = rows.mean(0)
        self._resampled = None
        """The means of each bootstrap resample, then those with each cluster left out."""
        if self.cluster_count > 1:
            totals = np.vstack([*_resample_totals(sums), sums.sum(0) - sums])
            self._resampled = totals[:, :-1] / totals[:, -1:]

    def transform_means(self, function: Callable[[np.ndarray], Any]) -> None:
        """Replace the means, here and in each resample, by a function of them."""
        self.means = np.asarray(function(self.means))
        if self._resampled is not None:
            self._resampled = np.array([function(row) for row in self._resampled])

    def estimate_column(
        self, index: int, limits: tuple[float, float] = (-np.inf, np.inf)
    ) -> Estimate:
        """Return the mean of column `index` with its interval, clipped to `limits`."""
        return self.estimate(lambda means: means[..., index], limits)

    def estimate(
        self, statistic: Statistic, limits: tuple[float, float] = (-np.inf, np.inf)
    ) -> Estimate:
        """Return `statistic` with its interval, clipped to `limits`. One cluster gives no interval.

        The interval is the union of the expanded percentile interval, the skew-adjusted jackknife
        t interval and, if `limits` is (0, 1), Wilson's interval for a proportion.
        """
        with np.errstate(all="ignore"):
            value = float(statistic(self.means))
            if not np.isfinite(value):
                return Estimate(None)
            if self._resampled is None:
                return Estimate(value)
            deviations = np.asarray(statistic(self._resampled)) - value
        # Rounding must not decide a verdict.
        deviations[np.abs(deviations) < 1e-12 * max(1, abs(value))] = 0
        draws, jackknife = deviations[:_RESAMPLE_COUNT], deviations[_RESAMPLE_COUNT:]
        defined = draws[np.isfinite(draws)]
        if len(defined) < 0.975 * len(draws) or not np.isfinite(jackknife).all():
            return Estimate(value)
        n = self.cluster_count
        t = float(scipy.special.stdtrit(n - 1, 0.975))
        standard_error = float(np.sqrt((n - 1) * jackknife.var()))
        skew_term = _compute_skew_term(-jackknife)
        offsets = [
            *np.quantile(defined, [0.025, 0.975]) * np.sqrt(n / (n - 1)) * t / _Z,
            (min(skew_term, 0) - t) * standard_error,
            (max(skew_term, 0) + t) * standard_error,
        ]
        ends = [value + offset for offset in offsets]
        if limits == (0, 1) and 0 <= value <= 1:
            ends += _compute_wilson_interval(value, standard_error, n)
        low, high = np.clip([min(ends), max(ends)], *limits)
        return Estimate(value, (min(float(low), value), max(float(high), value)))


def _resample_totals(sums: np.ndarray) -> Iterator[np.ndarray]:
    """Yield, in batches, the column totals of each resample of the rows of `sums`."""
    rng, cluster_count = np.random.default_rng(0), len(sums)
    batch_size = max(1, 2**21 // cluster_count)
    for first in range(0, _RESAMPLE_COUNT, batch_size):
        size = min(batch_size, _RESAMPLE_COUNT - first)
        drawn = rng.integers(cluster_count, size=(size, cluster_count))
        drawn += cluster_count * np.arange(size)[:, None]
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape) @ sums


def _compute_skew_term(influences: np.ndarray) -> float:
    """Return the standard errors to add on the side of the long tail of `influences`.

    This is the Cornish-Fisher correction of a t statistic, tripled because a sample that misses
    the tail also underestimates the skewness. The skewness is capped at 2.5.
    """
    centered = influences - influences.mean()
    if not (deviation := centered.std()):
        return 0.0
    skewness = np.clip(np.mean((centered / deviation) ** 3), -2.5, 2.5)
    return float(3 * skewness * (2 * _Z**2 + 1) / (6 * np.sqrt(len(influences))))


def _compute_wilson_interval(
    value: float, standard_error: float, cluster_count: int
) -> list[float]:
    """Return Wilson's interval at the effective sample size that `standard_error` implies.

    A `value` of 0 or 1 has no variance to estimate that size from, so it is `cluster_count`.
    """
    variance = value * (1 - value)
    weight = _Z**2 * (standard_error**2 / variance if variance > 1e-12 else 1 / cluster_count)
    radius = np.sqrt(weight * variance + weight**2 / 4)
    return [float(value + weight / 2 + sign * radius) / (1 + weight) for sign in (-1, 1)]


def estimate_mean(
    values: ArrayLike,
    cluster_ids: ClusterIds | None = None,
    limits: tuple[float, float] = (-np.inf, np.inf),
) -> Estimate:
    """Estimate the mean of the `values` that are not None or NaN, with an interval in `limits`.

    Values that lie close together far above their minimum often come from a distribution with rare
    failures, which a small sample misses. The lower limit therefore allows for one cluster that
    loses a third of the distance to the minimum, up to 1.75 times the upper half-width. The
    minimum is `limits[0]`, or 0 if that is infinite and all values are positive.
    """
    values = np.asarray(values, float)
    defined = ~np.isnan(values)
    if not defined.any():
        return Estimate(None)
    cluster_ids = None if cluster_ids is None else np.asarray(cluster_ids)[defined]
    bootstrap = Bootstrap(values[defined], cluster_ids)
    value, ci = estimate = bootstrap.estimate_column(0, limits)
    minimum = 0 if limits[0] == -np.inf and values[defined].min() > 0 else limits[0]
    if value is None or ci is None or minimum == -np.inf:
        return estimate
    allowance = min((value - minimum) / (3 * bootstrap.cluster_count), 1.75 * (ci[1] - value))
    return Estimate(value, (min(ci[0], value - allowance), ci[1]))


def estimate_score(
    scores: ArrayLike, min_score: float | None, cluster_ids: ClusterIds | None = None
) -> Estimate:
    """Estimate a mean score. The interval is clipped at `min_score`, unless that is None.

    Scores with two outcomes, such as failure and success, are a scaled proportion, so their
    interval also contains that proportion's. Scores that are all 0 or all 1 count as such.
    """
    scores = np.asarray(scores, float)
    lower_limit = -np.inf if min_score is None else min_score
    estimate = estimate_mean(scores, cluster_ids, (lower_limit, np.inf))
    outcomes = np.array([0, 1]) if np.isin(scores, (0, 1)).all() else np.unique(scores)
    if estimate.ci is None or len(outcomes) != 2 or np.isnan(outcomes).any():
        return estimate
    proportion = estimate_proportion(scores == outcomes[1], cluster_ids)
    ends = [*estimate.ci, *np.interp(proportion.ci or (), (0, 1), outcomes).tolist()]
    return Estimate(estimate.value, (max(min(ends), lower_limit), max(ends)))


def estimate_proportion(flags: ArrayLike, cluster_ids: ClusterIds | None = None) -> Estimate:
    """Estimate the fraction of `flags` that are true."""
    return estimate_mean(flags, cluster_ids, (0, 1))


def estimate_ratio(
    numerators: ArrayLike,
    denominators: ArrayLike,
    cluster_ids: ClusterIds | None = None,
    limits: tuple[float, float] = (0, np.inf),
) -> Estimate:
    """Estimate sum(`numerators`) / sum(`denominators`), with an interval in `limits`."""
    table = np.column_stack([np.asarray(numerators, float), np.asarray(denominators, float)])
    return Bootstrap(table, cluster_ids).estimate(
        lambda means: means[..., 0] / means[..., 1], limits
    )


def estimate_rank_correlation(x: ArrayLike, y: ArrayLike, cluster_ids: ClusterIds) -> Estimate:
    """Estimate Spearman's ρ of `x` and `y`. Every resample keeps the whole sample's ranks."""
    x_ranks, y_ranks = scipy.stats.rankdata(x), scipy.stats.rankdata(y)
    if len(x_ranks) < 2:
        return Estimate(None)
    dx, dy = x_ranks - x_ranks.mean(), y_ranks - y_ranks.mean()

    def compute_correlation(means: np.ndarray) -> np.ndarray:
        mean_x, mean_y, mean_xx, mean_yy, mean_xy = np.moveaxis(means, -1, 0)
        return (mean_xy - mean_x * mean_y) / np.sqrt((mean_xx - mean_x**2) * (mean_yy - mean_y**2))

    moments = np.column_stack([dx, dy, dx * dx, dy * dy, dx * dy])
    return Bootstrap(moments, cluster_ids).estimate(compute_correlation, (-1, 1))
