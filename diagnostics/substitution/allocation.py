"""Allocating episodes, in stages, to the points where they narrow the intervals most per step."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from diagnostics.substitution.areas import list_curve_pairs
from diagnostics.substitution.summary import StopReason
from diagnostics.substitution.welch import CurveLayout, PointSample, WelchAreaEstimator

MIN_EPISODES = 4
"""The episodes per point of the first stage."""
MAX_POINT_EPISODES = 10_000
_UNDEFINED_CLEAN_EPISODES = 20
"""The clean episodes at the minimum score after which an agent's curves count as undefined."""
_MAX_GROWTH = 4
"""The factor by which a stage may increase a point's count, since early variances are noisy."""
_MIN_FRACTION_OF_MEAN = 0.5
"""Every point gets this fraction of the mean count, in case its variance is underestimated. For
episodes longer than the median, it falls with the square root of their length."""
_PLANNING_MARGIN = 0.95
"""A stage aims at this fraction of the target half-width, so that another is rarely needed. At
this fraction of the budget, no further stage starts."""
_LIMIT_TOLERANCE = 1.15
"""If repeated trajectories bound a half-width from below, this multiple of the bound suffices."""


class Allocation(NamedTuple):
    """The outcome of `allocate_episodes`."""

    estimator: WelchAreaEstimator
    stop_reason: StopReason
    half_width: float | None
    """The largest half-width of an AUC or an area difference, or None if one has no interval."""


def allocate_episodes(
    layout: CurveLayout,
    collect_samples: Callable[[np.ndarray], Sequence[PointSample]],
    precision: float,
    budget: int,
) -> Allocation:
    """Sample until every AUC and area difference has a half-width of at most `precision`.

    Each stage's size is fixed from the earlier stages, so the result depends on the episodes alone
    and not on the order in which they finish.

    Args:
        layout: The points of each curve.
        collect_samples: Extends each point to the given episode count, and returns all samples.
        precision: The target half-width of the 95% intervals.
        budget: The environment steps within which later stages are planned. The first stage
            always runs.
    """
    point_count = 1 + max(map(max, layout.point_indices.values()))
    counts = np.full(point_count, MIN_EPISODES)
    while True:
        estimator = WelchAreaEstimator(layout, collect_samples(counts))
        gradients = _compute_target_gradients(estimator)
        half_widths = estimator.predict_half_widths(gradients, counts)
        max_counts = np.array(
            [len(s.scores) if s.is_exhausted else s.max_count for s in estimator.samples]
        )
        limits = estimator.predict_half_widths(gradients, np.minimum(max_counts, 1e12))
        targets = np.maximum(precision, _LIMIT_TOLERANCE * limits)
        max_counts = np.minimum(max_counts, MAX_POINT_EPISODES)

        planned = counts.copy()
        is_narrow = bool((half_widths <= targets).all())
        step_count = sum(sample.steps.sum() for sample in estimator.samples)
        if not is_narrow and step_count < _PLANNING_MARGIN * budget:
            planned = _plan_counts(estimator, gradients, targets, max_counts, budget)
        undefined = [c for c in layout.point_indices if not estimator.has_interval(c)]
        for index in {layout.point_indices[curve][0] for curve in undefined}:
            planned[index] = max(planned[index], min(_UNDEFINED_CLEAN_EPISODES, max_counts[index]))
        if (planned == counts).all():
            break
        counts = planned

    if any(np.isfinite(estimator.linearize_auc(c)[0]) for c in undefined) or not len(gradients):
        return Allocation(estimator, "undefined" if is_narrow else "budget", None)
    half_width = float(half_widths.max())
    if half_width <= precision:
        return Allocation(estimator, "precision", half_width)
    return Allocation(estimator, "repeats" if is_narrow else "budget", half_width)


def _compute_target_gradients(estimator: WelchAreaEstimator) -> np.ndarray:
    """Return the gradient of each defined AUC and area difference, (statistics, points)."""
    areas = {curve: estimator.linearize_auc(curve) for curve in estimator.layout.point_indices}
    gradients = {curve: gradient for curve, (auc, gradient) in areas.items() if np.isfinite(auc)}
    differences = [gradients[a] - gradients[b] for a, b in list_curve_pairs(list(gradients))]
    return np.reshape([*gradients.values(), *differences], (-1, len(estimator.counts)))


def _plan_counts(
    estimator: WelchAreaEstimator,
    gradients: np.ndarray,
    targets: np.ndarray,
    max_counts: np.ndarray,
    budget: int,
) -> np.ndarray:
    """Return each point's episode count after the next stage.

    Episodes are added greedily, where they remove the most variance per step from the statistics
    that are still wider than their `targets`.
    """
    counts = estimator.counts.copy()
    lengths = np.array([max(sample.steps.mean(), 1) for sample in estimator.samples])
    min_fractions = _MIN_FRACTION_OF_MEAN * np.sqrt(np.median(lengths) / lengths).clip(max=1)
    while True:
        ratios = estimator.predict_half_widths(gradients, counts) / (_PLANNING_MARGIN * targets)
        weights = np.where(ratios > 1, (ratios / targets) ** 2, 0) @ gradients**2
        increments = np.clip(max_counts - counts, 0, 1 + counts // 8).astype(int)
        before, after = (estimator.predict_variances(n)[0] for n in (counts, counts + increments))
        gains = weights * (before - after) / (np.maximum(increments, 1) * lengths)
        candidate = counts + increments * (np.arange(len(counts)) == gains.argmax())
        min_counts = np.minimum(min_fractions * candidate.mean(), max_counts)
        candidate = np.maximum(candidate, min_counts.astype(int))
        if gains.max() <= 0 or candidate @ lengths > budget:
            return np.asarray(np.minimum(counts, _MAX_GROWTH * estimator.counts))
        counts = candidate
