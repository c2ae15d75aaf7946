"""The typed summary of an audit. Field names are the JSON keys."""

from typing import Literal

from pydantic import Field

from diagnostics.statistics import Estimate
from diagnostics.summary import OPTIONAL, AgentSummary, GameSummary, SummaryModel
from diagnostics.values.summary import ConcordancePair

Tone = Literal["good", "bad", "open"]
RANKING_QUESTION = "Action ranking"


class Verdict(SummaryModel):
    """The answer to one of the audit's questions."""

    question: str
    answer: str
    """yes, no, inconclusive, unknown, undefined or underestimated."""
    label: str | None = OPTIONAL
    """The answer as it is displayed, such as "degraded" or "robust"."""
    tone: Tone
    """Whether the answer is favorable, unfavorable or undecided."""
    section: str
    """The id of the report's section that holds the measurements."""
    evidence: str
    """The estimates and thresholds that decide the answer, in sentences."""


class AgentVerdicts(AgentSummary):
    """The verdicts on one agent, and the main estimates behind them."""

    rank_concordance: Estimate | None = OPTIONAL
    auc_gap: Estimate | None = OPTIONAL
    """AUC_worst - AUC_2 of the substitution curves."""
    curve_verdict: str | None = None
    clean_score: Estimate | None = OPTIONAL
    score_retention: Estimate | None = OPTIONAL
    """The fraction of the score above the minimum that remains under attack."""
    bias: Estimate | None = OPTIONAL
    verdicts: list[Verdict]

    @property
    def ranking(self) -> Verdict:
        """The verdict on the action ranking."""
        return next(verdict for verdict in self.verdicts if verdict.question == RANKING_QUESTION)


class AuditSummary(GameSummary):
    """The settings and verdicts of `audit`."""

    eps: float
    episodes: int
    seed: int
    agents: list[AgentVerdicts]
    pairs: list[ConcordancePair] = Field(default_factory=list)
    """Each later agent's rank concordance minus the first agent's."""
    thorough: bool = False
    precision: float | None = None
    """The target half-width of the substitution areas, or None for `episodes` per point."""

    def get_pair(self, agent: str) -> ConcordancePair | None:
        """Return the comparison of `agent` with the baseline, or None for the baseline itself."""
        return next((pair for pair in self.pairs if pair.agent == agent), None)
