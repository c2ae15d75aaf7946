"""The typed summary of a sweep."""

from typing import Any, Literal

from diagnostics.statistics import Estimate
from diagnostics.summary import OPTIONAL, SummaryModel
from rl_simulator import Protocol

FORMAT_VERSION = 2
UNDEFINED = Estimate(None)


class GameSettings(SummaryModel):
    """The settings with which one game's agents are measured."""

    game: str
    eps: float
    """The radius of the attack and the certificates, as a fraction of the observation range."""
    min_score: float | None
    init: str | None = None
    """The user's agent that the runs start from, or None if each seed trains a base."""
    protocol: Protocol
    protocol_changes: dict[str, dict[str, Any]] | None = OPTIONAL
    """The fields that differ from `protocol`, for each variant whose preset changes any."""


class _RunIdentity(SummaryModel):
    game: str
    variant: str
    training_seed: int
    control: str | None
    """The variant that this one is paired with. None for a control."""
    path: str | None = None
    sha256: str | None = None
    collapsed: bool = False
    diverged: bool = False
    """Whether training stopped without an agent. All measures are then undefined."""
    reason: str | None = None
    """Why the run counts as collapsed or diverged."""
    verdict: str | None = None
    """Whether the substitution curves are ordered, inverted or inconclusive."""


class Measures(SummaryModel):
    """What a sweep measures of each agent."""

    clean_score: Estimate = UNDEFINED
    attacked_score: Estimate = UNDEFINED
    """The score under PGD."""
    certified_rate: Estimate = UNDEFINED
    rank_concordance: Estimate = UNDEFINED
    """On the states of the agent and of its control."""
    auc_2: Estimate = UNDEFINED
    auc_worst: Estimate = UNDEFINED
    auc_gap: Estimate = UNDEFINED
    bias: Estimate = UNDEFINED
    action_gap: Estimate = UNDEFINED
    kendall_tau: Estimate = UNDEFINED
    rank_concordance_difference: Estimate = UNDEFINED
    """The agent's concordance minus its control's, both on the states of the two."""


class RunSummary(Measures, _RunIdentity):
    """One trained agent. Its intervals are over episodes or states."""

    @property
    def is_valid(self) -> bool:
        """Whether the run enters the means."""
        return not (self.collapsed or self.diverged)


class _VariantCounts(SummaryModel):
    game: str
    agent: str
    """The variant's name."""
    control: str | None
    runs: int
    collapses: int
    divergences: int = 0
    pairs: int
    """The number of seeds whose run and control are both valid."""
    ordered: int
    inverted: int


class GameVariantSummary(Measures, _VariantCounts):
    """Means over one variant's valid runs in one game.

    `x_change` is the mean of `x` minus that of the control with the same training seed.
    """

    clean_score_change: Estimate = UNDEFINED
    attacked_score_change: Estimate = UNDEFINED
    certified_rate_change: Estimate = UNDEFINED
    auc_2_change: Estimate = UNDEFINED
    auc_worst_change: Estimate = UNDEFINED
    auc_gap_change: Estimate = UNDEFINED
    bias_change: Estimate = UNDEFINED
    action_gap_change: Estimate = UNDEFINED
    kendall_tau_change: Estimate = UNDEFINED


class _VariantIdentity(SummaryModel):
    variant: str
    is_control: bool
    runs: int
    valid_runs: int
    statistic: Literal["mean", "iqm"]


class VariantSummary(Measures, _VariantIdentity):
    """One variant over the whole sweep: means in one game, or interquartile means over several.

    Over several games, a score is normalized: 0 is the game's minimum score, and 1 the clean score
    of the same seed's control. `bias` and `action_gap` have no common unit, and are undefined.
    """


class SweepSummary(SummaryModel):
    """The settings and the estimates of a sweep."""

    format: int = FORMAT_VERSION
    game: str | None = OPTIONAL
    """The game, if there is only one."""
    episodes: int
    seed: int
    states: int | None = None
    omega: tuple[float, ...] | None = None
    games: list[GameSettings]
    variants: list[VariantSummary]
    agents: list[GameVariantSummary]
    runs: list[RunSummary]
