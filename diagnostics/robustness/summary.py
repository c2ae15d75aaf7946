"""The typed summary of an evaluation."""

from diagnostics.episode_statistics import EpisodeStatistics
from diagnostics.statistics import Estimate
from diagnostics.summary import OPTIONAL, AgentSummary, GameSummary, SummaryModel

CLEAN, CERTIFIED, WORST_CASE = "clean", "certified", "worst-case"
"""The values of `Condition.test` that are not names of attacks."""


class Condition(SummaryModel):
    """A test and the perturbation radius at which it runs."""

    test: str
    """`clean`, `certified`, `worst-case`, or the name of an attack."""
    eps: float
    """The L-infinity radius, as a fraction of each input's range."""


class ConditionSummary(EpisodeStatistics, Condition):
    """The episodes of one agent under one condition."""

    flipped_rate: Estimate | None = OPTIONAL
    """The fraction of steps at which the attack changed the action. Attacks only."""
    certified_rate: Estimate | None = OPTIONAL
    """The fraction of steps whose action is certified. The test `certified` only."""
    scores: list[float]
    steps: int


class AgentEvaluation(ConditionSummary, AgentSummary):
    """All conditions of one agent.

    The inherited fields repeat the first attack at the first ε, or else the clean episodes.
    `certified_rate` and `worst_case_score` are those at the first ε.
    """

    clean_score: Estimate
    worst_case_score: Estimate | None = OPTIONAL
    tests: list[ConditionSummary]
    """The clean condition, followed by the others."""


class EvaluationSummary(GameSummary):
    """The settings and estimates of `evaluate`."""

    episodes: int
    """The number of episodes per condition."""
    seed: int
    bounds: str | None
    """The certification method, or None if no certificate was requested."""
    steps: int
    """The total number of environment steps."""
    agents: list[AgentEvaluation]
