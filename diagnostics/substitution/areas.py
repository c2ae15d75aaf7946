"""Normalized performance drops and the areas under them, with confidence intervals."""

import itertools
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pandas as pd

from diagnostics.clustering import join_clusters
from diagnostics.statistics import Bootstrap, Estimate
from diagnostics.substitution.summary import Rank

CurveKey = tuple[str, Rank]
"""An agent's name and a rank."""
MIN_SCORE_RANGE = 1e-9
"""Drops are undefined unless the clean score exceeds the minimum score by more than this."""


def list_curve_pairs(curves: Sequence[CurveKey]) -> list[tuple[CurveKey, CurveKey]]:
    """Return the pairs of `curves` that share an agent or a rank."""
    return [(a, b) for a, b in itertools.combinations(curves, 2) if a[0] == b[0] or a[1] == b[1]]


class AreaEstimator(Protocol):
    """Estimates of the curves of one measurement."""

    rates: Sequence[float]
    """The values of Ω, from 0."""

    def estimate_drop(self, curve: CurveKey, index: int) -> Estimate: ...

    def estimate_auc(self, curve: CurveKey) -> Estimate: ...

    def estimate_difference(self, upper: CurveKey, lower: CurveKey) -> Estimate: ...


class PairedAreaEstimator:
    """Estimates drops and areas from one table whose rows are seeds, so that all are paired."""

    def __init__(self, rows: pd.DataFrame, min_score: float) -> None:
        self._scores = rows.pivot(
            index=["seed", "start"], columns=["agent", "rank", "omega"], values="score"
        )
        self._column_indices = {key: index for index, key in enumerate(self._scores.columns)}
        self._min_score = min_score
        self.rates: Sequence[float] = sorted(map(float, rows["omega"].unique()))
        clean = rows[rows["rank"] == "clean"]
        self._clusters = clean.pivot(index=["seed", "start"], columns="agent", values="cluster")
        self._bootstraps: dict[frozenset[str], Bootstrap] = {}

    def estimate_drop(self, curve: CurveKey, index: int) -> Estimate:
        """Estimate the drop of `curve` at `rates[index]`."""
        bootstrap = self._get_bootstrap(curve[0])
        return bootstrap.estimate(lambda means: self._compute_drops(means, curve)[..., index])

    def estimate_auc(self, curve: CurveKey) -> Estimate:
        """Estimate the trapezoid area under `curve`."""
        return self._get_bootstrap(curve[0]).estimate(lambda means: self._compute_auc(means, curve))

    def estimate_difference(self, upper: CurveKey, lower: CurveKey) -> Estimate:
        """Estimate the AUC of `upper` minus that of `lower`."""
        return self._get_bootstrap(upper[0], lower[0]).estimate(
            lambda means: self._compute_auc(means, upper) - self._compute_auc(means, lower)
        )

    def _get_bootstrap(self, *agents: str) -> Bootstrap:
        """Return resamples of the clusters of the clean episodes of `agents`.

        If those are one trajectory, the clean score is a constant, and the seeds differ only in
        their substitutions, which are independent.
        """
        key = frozenset(agents)
        if key not in self._bootstraps:
            cluster_ids = join_clusters(*(self._clusters[agent] for agent in agents))
            self._bootstraps[key] = Bootstrap(
                self._scores, cluster_ids if cluster_ids.any() else None
            )
        return self._bootstraps[key]

    def _compute_drops(self, means: np.ndarray, curve: CurveKey) -> np.ndarray:
        agent, rank = curve
        keys = [(agent, "clean", 0.0), *((agent, str(rank), rate) for rate in self.rates[1:])]
        scores = means[..., [self._column_indices[key] for key in keys]]
        score_range = scores[..., :1] - self._min_score
        score_range = np.where(score_range > MIN_SCORE_RANGE, score_range, np.nan)
        return (scores[..., :1] - scores) / score_range

    def _compute_auc(self, means: np.ndarray, curve: CurveKey) -> np.ndarray:
        return np.asarray(np.trapezoid(self._compute_drops(means, curve), self.rates))
