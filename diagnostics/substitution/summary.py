"""The typed summary of a substitution measurement."""

from collections.abc import Sequence
from typing import Literal, Self

from diagnostics.episode_statistics import EpisodeStatistics
from diagnostics.statistics import Estimate
from diagnostics.summary import OPTIONAL, AgentSummary, GameSummary, SummaryModel

Rank = int | str
"""A position in the action ranking, counted from 1 (the greedy action), or its name."""
CurveVerdict = Literal["ordered", "inverted", "inconclusive"]
StopReason = Literal["precision", "budget", "repeats", "undefined"]
"""Why sampling ended: the target was reached, the step budget was spent, further seeds would repeat
known trajectories, or a clean score is too close to the minimum score for an interval."""


class _PointDrop(SummaryModel):
    omega: float
    """The probability of a substitution at each step."""
    actual_rate: float
    """The empirical substitution rate: the fraction of steps with a non-greedy action."""
    drop: Estimate
    """The normalized performance drop: (clean score - score) / (clean score - minimum score)."""
    episodes: int | None = OPTIONAL
    """The number of episodes. None in results stored before points could differ."""


class CurvePoint(EpisodeStatistics, _PointDrop):
    """One substitution rate of one curve."""


class Curve(SummaryModel):
    """The curve of one agent and rank. Each list holds one field of its `points`."""

    rank: Rank
    auc: Estimate
    """The trapezoid area under `drop` over `omega`."""
    omega: list[float]
    actual_rate: list[float]
    drop: list[Estimate]
    mean_score: list[Estimate]
    distinct_games: list[int]
    capped: list[int]
    stalled: list[int]
    episodes: list[int] | None = OPTIONAL

    @classmethod
    def from_points(cls, rank: Rank, auc: Estimate, points: Sequence[CurvePoint]) -> Self:
        """Build a curve from its `points`, in increasing order of Ω."""
        columns = {name: [getattr(p, name) for p in points] for name in CurvePoint.model_fields}
        columns = {name: values for name, values in columns.items() if values[0] is not None}
        return cls(rank=rank, auc=auc, **columns)

    @property
    def points(self) -> list[CurvePoint]:
        """One record for each Ω."""
        columns = {name: getattr(self, name) for name in CurvePoint.model_fields}
        return [
            CurvePoint(**{name: values[index] for name, values in columns.items() if values})
            for index in range(len(self.omega))
        ]


class AgentCurves(AgentSummary):
    """The curves of one agent, and their verdict."""

    clean_score: Estimate
    distinct_games: int
    """The number of unique trajectories among the clean episodes."""
    min_score: float
    """The score at which the normalized performance drop is 1."""
    verdict: CurveVerdict | None
    """The sign of `auc_gap`, or None where that is undefined."""
    sentence: str
    """The verdict and its reason."""
    auc_gap: Estimate
    """AUC_worst - AUC_2."""
    curves: list[Curve]


class Domination(SummaryModel):
    """The area between two curves, each named as `agent:rank`."""

    upper: str
    lower: str
    tau: Estimate
    """The AUC of `upper` minus that of `lower`: the largest τ at which `upper` τ-dominates."""
    dominates: bool | None = OPTIONAL
    """Whether the whole interval of `tau` exceeds the requested τ, if one was requested."""


class SubstitutionSummary(GameSummary):
    """The settings and estimates of `substitution_curves`."""

    episodes: int
    """The number of episodes per point; with `precision`, the largest at any point."""
    seed: int
    distinct: bool
    """Whether equivalent actions were merged before ranking."""
    steps: int
    """The total number of environment steps."""
    tau: float | None
    agents: list[AgentCurves]
    domination: list[Domination]
    precision: float | None = OPTIONAL
    """The target half-width. It and the fields below are None if `episodes` was fixed."""
    budget: int | None = OPTIONAL
    """The environment steps within which the stages were planned."""
    half_width: float | None = OPTIONAL
    """The largest half-width of an AUC or an area difference; None if one has no interval."""
    precision_reached: bool | None = OPTIONAL
    stop_reason: StopReason | None = OPTIONAL

    def describe_episodes(self) -> str:
        """Return "20 episodes per point", or "4 to 11 episodes per point"."""
        curves = [curve for agent in self.agents for curve in agent.curves]
        minimum = min(min(curve.episodes or [self.episodes]) for curve in curves)
        prefix = f"{minimum:,} to " if minimum < self.episodes else ""
        return f"{prefix}{self.episodes:,} episodes per point"

    def describe_precision(self) -> str | None:
        """Return a sentence on whether `precision` was reached, or None if none was requested."""
        if self.stop_reason is None:
            return None
        outcome = {
            "precision": "reached",
            "budget": f"not reached, because the budget of {self.budget:,} steps ran out",
            "repeats": "not reached, because further seeds would repeat known trajectories",
            "undefined": "not reached, because a clean score is too close to the minimum score",
        }[self.stop_reason]
        width = "" if self.half_width is None else f", widest area ± {self.half_width:.3g}"
        return f"Precision ± {self.precision:g}: {outcome} ({self.steps:,} steps{width})."
