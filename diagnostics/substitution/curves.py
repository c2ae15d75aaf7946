"""Building curves, dominations and verdicts from the episodes of a substitution measurement."""

from collections.abc import Sequence

import pandas as pd

from diagnostics.episode_statistics import EpisodeStatistics
from diagnostics.statistics import Estimate
from diagnostics.substitution.areas import (
    MIN_SCORE_RANGE,
    AreaEstimator,
    CurveKey,
    list_curve_pairs,
)
from diagnostics.substitution.summary import (
    AgentCurves,
    Curve,
    CurvePoint,
    CurveVerdict,
    Domination,
    Rank,
)
from q_agents import Agent

_VERDICTS: dict[int, tuple[CurveVerdict, str]] = {
    1: ("ordered", "its worst action costs more than its second-best"),
    -1: ("inverted", "its second-best action costs more than its worst"),
    0: ("inconclusive", "these episodes do not show which action costs more"),
}
"""The verdict and its reason, by the sign of AUC_worst - AUC_2."""


def analyze_curves(
    estimator: AreaEstimator,
    rows: pd.DataFrame,
    agents: Sequence[Agent],
    positions: dict[Rank, int | None],
    min_score: float,
    tau: float | None = None,
) -> tuple[list[AgentCurves], list[Domination]]:
    """Estimate each agent's curves, and the area between curves that share an agent or a rank.

    Args:
        estimator: The source of the drops and areas.
        rows: One row per episode, labeled by `agent`, `rank` and `omega`.
        agents: The agents that `rows` name.
        positions: Each rank's position in the action ranking; None for a random action.
        min_score: The score at which the normalized performance drop is 1.
        tau: The threshold of τ-domination, if any.
    """
    agent_curves = [
        _build_agent_curves(
            estimator, rows[rows["agent"] == agent.name], agent, positions, min_score
        )
        for agent in agents
    ]
    pairs = list_curve_pairs([(agent.name, rank) for agent in agents for rank in positions])
    dominations = [_build_domination(estimator, *pair, tau) for pair in pairs]
    return agent_curves, [domination for domination in dominations if domination]


def _build_agent_curves(
    estimator: AreaEstimator,
    rows: pd.DataFrame,
    agent: Agent,
    positions: dict[Rank, int | None],
    min_score: float,
) -> AgentCurves:
    action_count = agent.reference_simulator.n_actions
    clean = EpisodeStatistics.from_rows(rows[rows["rank"] == "clean"], agent.protocol.min_score)
    ranks = {position: rank for rank, position in positions.items()}
    compared = [(agent.name, ranks[p]) for p in (action_count, 2) if p in ranks]
    gap = estimator.estimate_difference(*compared) if len(compared) == 2 else None
    verdict, sentence = _decide_verdict(agent.name, clean.mean_score, min_score, gap, action_count)
    return AgentCurves.from_agent(
        agent,
        clean_score=clean.mean_score,
        distinct_games=clean.distinct_games,
        min_score=min_score,
        verdict=verdict,
        sentence=sentence,
        auc_gap=gap or Estimate(None),
        curves=[_build_curve(estimator, rows, agent, rank, min_score) for rank in positions],
    )


def _build_curve(
    estimator: AreaEstimator, rows: pd.DataFrame, agent: Agent, rank: Rank, min_score: float
) -> Curve:
    # No drop exceeds 1 if the environment allows no score below `min_score`.
    is_bounded = agent.protocol.min_score is not None and min_score <= agent.protocol.min_score
    points = []
    for index, rate in enumerate(estimator.rates):
        episodes = rows[(rows["omega"] == rate) & rows["rank"].isin([str(rank), "clean"])]
        drop = estimator.estimate_drop((agent.name, rank), index)
        if is_bounded and drop.ci and drop.value is not None:
            drop = Estimate(drop.value, (drop.ci[0], min(drop.ci[1], max(drop.value, 1))))
        point = CurvePoint.from_rows(
            episodes,
            agent.protocol.min_score,
            omega=rate,
            episodes=len(episodes),
            actual_rate=episodes["substituted"].sum() / max(episodes["steps"].sum(), 1),
            drop=drop,
        )
        points.append(point)
    return Curve.from_points(rank, estimator.estimate_auc((agent.name, rank)), points)


def _build_domination(
    estimator: AreaEstimator, upper: CurveKey, lower: CurveKey, tau: float | None
) -> Domination | None:
    """Return the area between two curves, the higher one first, or None if it is undefined."""
    area = estimator.estimate_difference(upper, lower)
    if area.value is None:
        return None
    if area.value <= 0:
        upper, lower = lower, upper
        area = estimator.estimate_difference(upper, lower)
    return Domination(
        upper="{}:{}".format(*upper),
        lower="{}:{}".format(*lower),
        tau=area,
        dominates=None if tau is None else area.sign(tau) > 0,
    )


def _decide_verdict(
    name: str, clean_score: Estimate, min_score: float, gap: Estimate | None, action_count: int
) -> tuple[CurveVerdict | None, str]:
    """Return the verdict on `gap` (AUC_worst - AUC_2, or None if not measured) and its sentence."""
    if clean_score.value is None or clean_score.value - min_score <= MIN_SCORE_RANGE:
        return None, (
            f"The curves of {name} are undefined: its clean score ({clean_score.value:g}) "
            f"is not above the minimum score ({min_score:g})."
        )
    if gap is None:
        return None, f"A verdict on {name} needs the ranks 2 and worst."
    verdict, reason = _VERDICTS[gap.sign()]
    reason += f" (AUC_worst - AUC_2 = {gap.format()})"
    if action_count == 2:
        reason = "with two actions, the second-best is the worst"
    return verdict, f"The ranking of {name} is {verdict}: {reason}."
