"""Drops and areas from points that are sampled independently, with Welch's t intervals.

The variance of an area is the sum of its points' variances, so a few episodes at each of many
points give many degrees of freedom. A paired estimate from n shared seeds has only n - 1.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.special

from diagnostics.statistics import Estimate
from diagnostics.substitution.areas import MIN_SCORE_RANGE, CurveKey

_PRIOR_WEIGHT = 4
"""The number of episodes that a point's prior variance counts as."""
_PRIOR_DECAY = 0.1
"""The fraction of a point's prior variance that its neighbors' priors keep at least."""
_UNSEEN_OUTLIER_COUNT = 2
_MIN_EXHAUSTED_COUNT = 12
_MIN_EXHAUSTED_REPEATS = 3


@dataclass(frozen=True)
class PointSample:
    """The episodes of one agent and policy. Each array has one element per episode."""

    scores: np.ndarray
    steps: np.ndarray
    cluster_ids: np.ndarray
    """Labels from 0 that are equal for repeats of a trajectory."""
    max_count: float = np.inf
    """The number of seeds after which every episode repeats an earlier one."""

    @cached_property
    def cluster_count(self) -> int:
        return int(self.cluster_ids.max()) + 1

    @property
    def is_exhausted(self) -> bool:
        """Whether further seeds are expected only to repeat the known trajectories."""
        repeat_threshold = max(_MIN_EXHAUSTED_COUNT, _MIN_EXHAUSTED_REPEATS * self.cluster_count)
        return len(self.scores) >= min(self.max_count, repeat_threshold)

    @cached_property
    def variance(self) -> float:
        """The variance per cluster: the mean's jackknife variance times `cluster_count`."""
        if self.cluster_count < 2 or np.ptp(self.scores) == 0:
            return 0.0
        sums = np.bincount(self.cluster_ids, self.scores - self.scores.mean())
        left_out_means = sums / (len(self.scores) - np.bincount(self.cluster_ids))
        return float(left_out_means.var() * (self.cluster_count - 1) * self.cluster_count)


@dataclass(frozen=True)
class CurveLayout:
    """The assignment of points to curves. Curves with the same policy share their points."""

    rates: Sequence[float]
    """The values of Ω, from 0."""
    point_indices: Mapping[CurveKey, Sequence[int]]
    """Each curve's point at each of `rates`. The first is its agent's clean point."""
    min_score: float


class WelchAreaEstimator:
    """Estimates drops and areas by the delta method, from one `PointSample` per point."""

    def __init__(self, layout: CurveLayout, samples: Sequence[PointSample]) -> None:
        self.layout, self.samples, self.rates = layout, samples, layout.rates
        self.counts = np.array([len(sample.scores) for sample in samples])
        self._means = np.array([sample.scores.mean() for sample in samples])
        self._variances = np.array([sample.variance for sample in samples])
        is_exhausted = np.array([sample.is_exhausted for sample in samples])
        cluster_counts = np.array([sample.cluster_count for sample in samples])
        self._cluster_fractions = np.where(self._variances > 0, cluster_counts / self.counts, 1)
        self._prior_weights = np.where(is_exhausted, 0, _PRIOR_WEIGHT)
        self._max_counts = np.array([sample.max_count for sample in samples])
        self._prior_variances = self._compute_prior_variances()
        self._area_weights = np.asarray(np.trapezoid(np.eye(len(self.rates)), self.rates))

    def estimate_drop(self, curve: CurveKey, index: int) -> Estimate:
        """Estimate the drop of `curve` at `rates[index]`."""
        return self._build_estimate(
            *self._linearize_drops(curve, np.eye(len(self.rates))[index]), curve
        )

    def estimate_auc(self, curve: CurveKey) -> Estimate:
        """Estimate the trapezoid area under `curve`."""
        return self._build_estimate(*self.linearize_auc(curve), curve)

    def estimate_difference(self, upper: CurveKey, lower: CurveKey) -> Estimate:
        """Estimate the AUC of `upper` minus that of `lower`."""
        (first, first_gradient), (second, second_gradient) = map(self.linearize_auc, (upper, lower))
        return self._build_estimate(first - second, first_gradient - second_gradient, upper, lower)

    def linearize_auc(self, curve: CurveKey) -> tuple[float, np.ndarray]:
        """Return the AUC of `curve`, NaN if undefined, and its gradient in the points' means."""
        return self._linearize_drops(curve, self._area_weights)

    def predict_variances(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the variance of each point's mean at `counts`, and its degrees of freedom."""
        cluster_counts = self._cluster_fractions * counts
        degrees = np.maximum(cluster_counts - 1, 1)
        prior_weights = np.where(counts >= self._max_counts, 0, self._prior_weights)
        squares = degrees * self._variances + prior_weights * self._prior_variances
        return squares / (degrees + prior_weights) / cluster_counts, degrees

    def predict_half_widths(self, gradients: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the 95% half-widths of statistics with `gradients` (statistics, points)."""
        variances, degrees = self.predict_variances(counts)
        terms = gradients**2 * variances
        totals = terms.sum(-1)
        fractions = terms / np.where(totals > 0, totals, 1)[..., None]
        # The Welch-Satterthwaite equation.
        total_degrees = 1 / np.maximum((fractions**2 / degrees).sum(-1), 1e-9)
        return np.asarray(scipy.special.stdtrit(total_degrees, 0.975) * np.sqrt(totals))

    def has_interval(self, curve: CurveKey) -> bool:
        """Whether the clean score is significantly above the minimum, as the delta method needs."""
        clean_index = self.layout.point_indices[curve][0]
        gradient = np.arange(len(self.counts)) == clean_index
        half_width = self.predict_half_widths(gradient, self.counts)
        return bool(self._means[clean_index] - half_width > self.layout.min_score)

    def _compute_prior_variances(self) -> np.ndarray:
        """Return the variance that each point is shrunk toward: the mean of its neighbors'.

        A few episodes often miss a rare outcome, and would then never get more. That outcome is
        usually more frequent at an adjacent Ω. For a point without any spread, the squared distance
        to a neighbor's mean counts as variance too.
        """
        neighbor_sets: list[set[int]] = [set() for _ in self.samples]
        agent_points: dict[int, set[int]] = {}
        for indices in self.layout.point_indices.values():
            agent_points.setdefault(indices[0], set()).update(indices)
            for left, right in itertools.pairwise(indices):
                neighbor_sets[left].add(right)
                neighbor_sets[right].add(left)
        neighbors = [sorted(others) for others in neighbor_sets]
        priors = np.array([self._variances[others].mean() for others in neighbors])
        for index in np.flatnonzero(self._variances == 0):
            priors[index] += np.mean((self._means[neighbors[index]] - self._means[index]) ** 2)
        for _ in self.rates:
            priors = np.maximum(priors, [_PRIOR_DECAY * priors[o].max() for o in neighbors])
        # The clean score enters every drop, so its error does not average out. Its prior includes
        # outliers as large as the largest at any of the agent's points.
        for clean_index, points in agent_points.items():
            deviations = np.concatenate([self.samples[p].scores - self._means[p] for p in points])
            score_range = self._means[clean_index] - self.layout.min_score
            outlier = max(deviations.max(), min(-deviations.min(), score_range))
            priors[clean_index] += _UNSEEN_OUTLIER_COUNT * outlier**2 / _PRIOR_WEIGHT
        return priors

    def _linearize_drops(self, curve: CurveKey, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the sum of the drops of `curve` times `weights`, and its gradient."""
        clean_index, *indices = self.layout.point_indices[curve]
        gradient = np.zeros(len(self._means))
        score_range = self._means[clean_index] - self.layout.min_score
        if score_range <= MIN_SCORE_RANGE:
            return np.nan, gradient
        value = weights[1:] @ (self._means[clean_index] - self._means[indices]) / score_range
        gradient[indices] = -weights[1:] / score_range
        gradient[clean_index] = (weights[1:].sum() - value) / score_range
        return float(value), gradient

    def _build_estimate(self, value: float, gradient: np.ndarray, *curves: CurveKey) -> Estimate:
        if np.isnan(value):
            return Estimate(None)
        if not all(map(self.has_interval, curves)):
            return Estimate(value)
        half_width = float(self.predict_half_widths(gradient, self.counts))
        # Rounding must not decide a verdict.
        value = 0.0 if abs(value) < 1e-12 else value
        return Estimate(value, (value - half_width, value + half_width))
