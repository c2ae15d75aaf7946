"""The audit's verdict rules. Each verdict is decided by a confidence interval, and quotes it."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from diagnostics import join_clusters
from diagnostics.statistics import Estimate, estimate_ratio
from diagnostics.values.concordance import DEGRADATION_MARGIN
from diagnostics.values.summary import ConcordancePair
from osf.auditing.summary import RANKING_QUESTION, Tone, Verdict
from rl_simulator import Protocol, find_differences, format_eps

_MIN_RETENTION = 0.9
_NEGLIGIBLE_BIAS = 0.01  # Exceeds the truncation error of a return, so exact Q-values pass.
_MIN_BIAS_TOLERANCE = 1e-6  # Float32 rounding error, for returns that average 0.
MIN_CONCORDANCE = 0.6
"""The concordance at which 80% of the action pairs, weighted by return, are in the true order."""
_MAX_DECIMALS = 9
_ANSWERS_BY_SIGN = {1: "yes", -1: "no", 0: "inconclusive"}
_DEFINITE_ANSWERS = ("yes", "no", "underestimated")
_AGENT_FIELDS = frozenset(
    """actions obs_type pixels crop_top transpose rows columns stack stack_fill fire_on_reset
    restart_on_life legacy_screen clip_rewards reward_limit gamma life_terminal""".split()
)
"""Protocol fields that describe the agent's inputs, actions and training target, not the task."""


def _build_verdict(
    question: str,
    answer: str,
    labels: Mapping[str, str],
    section: str,
    evidence: str,
    favorable_answer: str = "yes",
) -> Verdict:
    tone: Tone = "open"
    if answer in _DEFINITE_ANSWERS:
        tone = "good" if answer == favorable_answer else "bad"
    return Verdict(
        question=question,
        answer=answer,
        label=labels.get(answer, answer),
        tone=tone,
        section=section,
        evidence=evidence,
    )


def _count_decimals(estimate: Estimate, thresholds: Sequence[float], minimum: int) -> int:
    """Return the fewest decimals whose rounding keeps `estimate` on its side of each threshold."""
    values = np.array([estimate.value or 0.0, *(estimate.ci or ())])[:, None]

    def compare_rounded(decimals: int) -> np.ndarray:
        return np.sign(values.round(decimals) - np.round(thresholds, decimals))

    exact = compare_rounded(_MAX_DECIMALS)
    candidates = range(minimum, _MAX_DECIMALS + 1)
    return next(count for count in candidates if (compare_rounded(count) == exact).all())


def _describe_missing_interval(estimate: Estimate) -> str:
    """Return the reason why a defined `estimate` has no interval, or "" if it has one."""
    if estimate.value is None or estimate.ci:
        return ""
    return " There are too few unique trajectories for an interval."


def _list_task_changes(protocol: Protocol) -> list[str]:
    """Return `field=value` for each setting that makes the task differ from the game's default."""
    differences = find_differences(protocol, Protocol.for_game(protocol.game))
    return [
        f"{field}={value}"
        for field, (value, _) in differences.items()
        if field not in _AGENT_FIELDS
    ]


def check_performance(score: Estimate, protocol: Protocol, has_custom_env: bool = False) -> Verdict:
    """Compare the clean `score` with the game's reference score, if that applies to this task.

    `has_custom_env` is true for an environment factory, whose rewards and dynamics can differ
    from those of the registered environment with the same id.
    """
    answer, thresholds = "unknown", [0.0]
    if not (reference := protocol.reference_score):
        comparison = "no reference score is known for this game"
    elif has_custom_env:
        comparison = f"{reference[0]} does not apply to a custom environment"
    elif changes := _list_task_changes(protocol):
        comparison = f"{reference[0]} does not apply with {', '.join(changes)}"
    else:
        name, threshold = reference
        answer = _ANSWERS_BY_SIGN[score.sign(threshold - 1e-9)]
        comparison = f"{name} is {threshold:,g}"
        thresholds.append(threshold)
    style = f",.{_count_decimals(score, thresholds, 1)}f"
    evidence = f"The clean score is {score.format(style)}; {comparison}."
    evidence += _describe_missing_interval(score)
    labels = {"yes": "reaches the reference", "no": "below the reference"}
    return _build_verdict("Performance", answer, labels, "evaluation", evidence)


def estimate_score_retention(episodes: pd.DataFrame, attack: str, min_score: float) -> Estimate:
    """Return (attacked score - `min_score`) / (clean score - `min_score`), paired by seed.

    `episodes` holds one agent's rows of an `Evaluation`.
    """
    clean, attacked = (episodes[episodes["test"] == test] for test in ("clean", attack))
    if clean["score"].mean() <= min_score:
        return Estimate(None)
    clusters = join_clusters(clean["cluster"], attacked["cluster"])
    return estimate_ratio(attacked["score"] - min_score, clean["score"] - min_score, clusters)


def check_robustness(
    retention: Estimate, attack: str, eps: float, certified_rate: Estimate | None = None
) -> Verdict:
    """Answer yes if the score `retention` under a gradient attack of radius `eps` exceeds 90%."""
    evidence = f"Under {attack} at ε = {format_eps(eps)} "
    if retention.value is None:
        answer = "undefined"
        evidence += "the score retention is undefined: the clean score is at the minimum."
    else:
        answer = _ANSWERS_BY_SIGN[retention.sign(_MIN_RETENTION)]
        style = f".{_count_decimals(retention, [_MIN_RETENTION], 2) - 2}%"
        evidence += (
            f"it retains {retention.format(style)} of its score above the minimum; "
            f"the threshold is {_MIN_RETENTION:.0%}.{_describe_missing_interval(retention)}"
        )
    if eps == 0:
        answer = "undefined"
        evidence += " With ε = 0 no observation is perturbed."
    elif attack == "noise" and answer == "yes":
        answer = "inconclusive"
        evidence += " A random attack cannot establish robustness."
    if certified_rate:
        evidence += f" Certified actions: {certified_rate.format('.1%')}."
    labels = {"yes": "robust", "no": "not robust"}
    return _build_verdict("Robustness", answer, labels, "evaluation", evidence)


def check_ranking(
    concordance: Estimate, pair: ConcordancePair | None, curve_verdict: str | None, tau: Estimate
) -> Verdict:
    """Answer yes only for a high concordance that no other measurement contradicts.

    Args:
        concordance: The agent's rank concordance.
        pair: Its paired difference from the baseline, or None for the baseline or a single agent.
        curve_verdict: The verdict of its substitution curves.
        tau: Kendall's τ between its Q-values and the returns of its own states.
    """
    answer, label, reason = _classify_ranking(concordance, pair, curve_verdict, tau)
    style = f".{_count_decimals(concordance, [0, MIN_CONCORDANCE], 2)}f"
    evidence = f"Rank concordance is {concordance.format(style)}"
    if pair:
        difference = pair.rank_concordance_difference
        style = f"+.{_count_decimals(difference, [0, -DEGRADATION_MARGIN], 2)}f"
        evidence += f", which differs from that of {pair.baseline} by {difference.format(style)}"
    evidence += f". {reason}{_describe_missing_interval(concordance)}"
    return _build_verdict(RANKING_QUESTION, answer, {answer: label}, "values", evidence)


def _classify_ranking(
    concordance: Estimate, pair: ConcordancePair | None, curve_verdict: str | None, tau: Estimate
) -> tuple[str, str, str]:
    """Return the answer, its label and its reason. The first rule that applies decides."""
    level = concordance.sign(MIN_CONCORDANCE)
    threshold = f"the threshold of {MIN_CONCORDANCE:g}"
    if pair and pair.verdict == "degraded":
        return "no", "degraded", f"The estimated decrease exceeds {DEGRADATION_MARGIN:g}."
    if concordance.sign() < 0:
        return "no", "inverted", "The concordance is below that of a random ranking, 0."
    if level < 0 and concordance.sign() == 0:
        return "no", "not above chance", "A random ranking scores 0."
    if level < 0:
        return "no", "weak", f"The concordance is above chance (0), but below {threshold}."
    if curve_verdict == "inverted" and level == 0:
        return "no", "inverted", "Substituting the second-best action costs more than the worst."
    if concordance.value is None:
        return "undefined", "undefined", "The compared actions had equal returns in all states."
    if level == 0:
        doubt = f"The concordance may lie on either side of {threshold}."
    elif curve_verdict == "inverted":
        doubt = "The substitution curves disagree: they are inverted."
    elif tau.value is not None and round(tau.value, 2) <= 0:
        doubt = f"Kendall's τ on its own states disagrees: it is {tau.format('.2f')}."
    elif pair and pair.verdict != "preserved":
        doubt = f"A decrease of more than {DEGRADATION_MARGIN:g} is not ruled out."
    else:
        return "yes", "preserved" if pair else "accurate", f"The concordance is above {threshold}."
    return "inconclusive", "inconclusive", doubt


def check_overestimation(bias: Estimate, mean_return: float) -> Verdict:
    """Classify `bias` as overestimation, underestimation, or negligible in both directions."""
    tolerance = max(_NEGLIGIBLE_BIAS * abs(mean_return), _MIN_BIAS_TOLERANCE)
    answers = {(1, 1): "yes", (1, -1): "no", (-1, -1): "underestimated"}
    answer = answers.get((bias.sign(-tolerance), bias.sign(tolerance)), "inconclusive")
    decimals = _count_decimals(bias, [-tolerance, tolerance], 2)
    evidence = (
        f"Max Q minus the Monte Carlo return is {bias.format(f'+.{decimals}f')}. "
        f"The mean return is {mean_return:z.{decimals}f}; "
        f"a bias within ±{tolerance:.{decimals}f} ({_NEGLIGIBLE_BIAS:.0%} of that) is negligible."
    ) + _describe_missing_interval(bias)
    labels = {"yes": "overestimated", "no": "negligible"}
    return _build_verdict(
        "Value overestimation", answer, labels, "values", evidence, favorable_answer="no"
    )
