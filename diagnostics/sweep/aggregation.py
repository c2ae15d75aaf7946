"""Statistics across training seeds, and across games."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats

from diagnostics import statistics
from diagnostics.statistics import Estimate
from diagnostics.sweep.summary import (
    UNDEFINED,
    GameSettings,
    GameVariantSummary,
    Measures,
    RunSummary,
    VariantSummary,
)

_RESAMPLES = 2000
_UNBOUNDED = (-math.inf, math.inf)
_SCORES = ("clean_score", "attacked_score")
_LIMITS = {
    "certified_rate": (0, 1),
    "rank_concordance": (-1, 1),
    "rank_concordance_difference": (-2, 2),
    "auc_2": (-math.inf, 1),
    "auc_worst": (-math.inf, 1),
    "action_gap": (0, math.inf),
    "kendall_tau": (-1, 1),
}
Pair = tuple[RunSummary, RunSummary]
"""A run, and the control of the same game and training seed."""


def summarize_game(runs: Sequence[RunSummary], game: GameSettings) -> list[GameVariantSummary]:
    """Average each variant's valid runs in `game`, and their paired differences from the control.

    Collapsed and diverged runs are counted. If every variant has one run, the intervals are that
    run's own, over episodes or states.
    """
    runs = [run for run in runs if run.game == game.game]
    names = dict.fromkeys(run.variant for run in runs)
    score_limits = (-math.inf if game.min_score is None else game.min_score, math.inf)
    variants = []
    for name in names:
        variant_runs = [run for run in runs if run.variant == name]
        valid_runs = [run for run in variant_runs if run.is_valid]
        pairs = _pair_with_controls(valid_runs, runs)
        estimates: dict[str, Any] = {}
        for measure in Measures.model_fields:
            limits = score_limits if measure in _SCORES else _LIMITS.get(measure, _UNBOUNDED)
            if len(runs) == len(names) and valid_runs:
                estimates[measure] = getattr(valid_runs[0], measure)
            else:
                values = [_get_value(run, measure) for run in valid_runs]
                estimates[measure] = statistics.estimate_mean(values, limits=limits)
            if f"{measure}_change" in GameVariantSummary.model_fields:
                changes = [_get_value(a, measure) - _get_value(b, measure) for a, b in pairs]
                estimates[f"{measure}_change"] = statistics.estimate_mean(changes)
        variants.append(
            GameVariantSummary(
                game=game.game,
                agent=name,
                control=variant_runs[0].control,
                runs=len(variant_runs),
                collapses=sum(run.collapsed for run in variant_runs),
                divergences=sum(run.diverged for run in variant_runs),
                pairs=len(pairs),
                ordered=sum(run.verdict == "ordered" for run in valid_runs),
                inverted=sum(run.verdict == "inverted" for run in valid_runs),
                **estimates,
            )
        )
    return variants


def summarize_variants(
    runs: Sequence[RunSummary], agents: Sequence[GameVariantSummary], games: Sequence[GameSettings]
) -> list[VariantSummary]:
    """Return each variant's means from `agents` or, for several `games`, its interquartile means.

    A control that only some of the games need is omitted.
    """
    variants = []
    for name in dict.fromkeys(agent.agent for agent in agents):
        entries = [agent for agent in agents if agent.agent == name]
        if len(entries) < len(games):
            continue
        valid_runs = [run for run in runs if run.variant == name and run.is_valid]
        if len(games) == 1:
            estimates = {measure: getattr(entries[0], measure) for measure in Measures.model_fields}
        else:
            estimates = _estimate_iqms(valid_runs, runs, games)
        variants.append(
            VariantSummary(
                variant=name,
                is_control=entries[0].control is None,
                runs=sum(entry.runs for entry in entries),
                valid_runs=len(valid_runs),
                statistic="mean" if len(games) == 1 else "iqm",
                **estimates,
            )
        )
    return variants


def estimate_iqm(
    strata: Sequence[Sequence[float]], limits: tuple[float, float] = _UNBOUNDED
) -> Estimate:
    """Return the mean of the middle half of all values, with a stratified bootstrap interval.

    Values are resampled within each stratum. The interval is Student's t times the bootstrap
    standard error, plus the bootstrap bias, as a percentile interval is too narrow for few seeds.

    Args:
        strata: The values of each game, one per training seed. NaN marks an undefined value.
        limits: The range to which the interval is clipped.

    Returns:
        An undefined estimate if a stratum is empty, and one without an interval if a stratum has
        one value.
    """
    samples = [array[~np.isnan(array)] for array in (np.array(s, float) for s in strata)]
    sizes = np.array([len(sample) for sample in samples])
    if sizes.min() == 0:
        return UNDEFINED
    value = float(scipy.stats.trim_mean(np.concatenate(samples), 0.25))
    if sizes.min() == 1:
        return Estimate(value)
    rng = np.random.default_rng(0)
    resamples = np.hstack([rng.choice(sample, (_RESAMPLES, len(sample))) for sample in samples])
    resampled_iqms = scipy.stats.trim_mean(resamples, 0.25, axis=1)
    variance = max(
        # Resampling n values underestimates their variance by a factor of (n - 1) / n.
        resampled_iqms.var() * (sizes / (sizes - 1)).max(),
        # The variance of the plain mean, as few distinct values can remain after trimming.
        sum(len(sample) * sample.var(ddof=1) for sample in samples) / sizes.sum() ** 2,
    )
    # The middle half can consist of one game's values, so the smallest stratum sets the df.
    quantile = scipy.stats.t.ppf(0.975, sizes.min() - 1)
    radius = float(quantile * np.sqrt(variance) + abs(resampled_iqms.mean() - value))
    return Estimate(value, (max(value - radius, limits[0]), min(value + radius, limits[1])))


def _estimate_iqms(
    runs: Sequence[RunSummary], all_runs: Sequence[RunSummary], games: Sequence[GameSettings]
) -> dict[str, Any]:
    """Return the interquartile mean over `runs` of each measure that games have in common."""
    controls = {id(run): control for run, control in _pair_with_controls(runs, all_runs)}

    def get_normalized_value(run: RunSummary, measure: str, min_score: float) -> float:
        if measure not in _SCORES:
            return _get_value(run, measure)
        control = controls.get(id(run)) if run.control else run
        scale = _get_value(control, "clean_score") - min_score if control else 0
        return (_get_value(run, measure) - min_score) / scale if scale > 0 else math.nan

    estimates = {}
    for measure in Measures.model_fields.keys() - {"bias", "action_gap"}:
        strata = [
            [get_normalized_value(r, measure, g.min_score or 0) for r in runs if r.game == g.game]
            for g in games
        ]
        limits = (0, math.inf) if measure in _SCORES else _LIMITS.get(measure, _UNBOUNDED)
        estimates[measure] = estimate_iqm(strata, limits)
    return estimates


def _pair_with_controls(runs: Sequence[RunSummary], all_runs: Sequence[RunSummary]) -> list[Pair]:
    """Return each of `runs` that has a valid control among `all_runs`, with that control."""
    controls: dict[tuple[str, str | None, int], RunSummary] = {
        (run.game, run.variant, run.training_seed): run for run in all_runs if run.is_valid
    }
    keys = [(run.game, run.control, run.training_seed) for run in runs]
    return [(run, controls[key]) for run, key in zip(runs, keys, strict=True) if key in controls]


def _get_value(run: RunSummary, measure: str) -> float:
    value = getattr(run, measure).value
    return math.nan if value is None else value
