"""The typed summaries of the value diagnostics. Values are in units of discounted reward."""

from typing import Literal

from pydantic import Field

from diagnostics.statistics import Estimate
from diagnostics.summary import OPTIONAL, AgentSummary, GameSummary, SummaryModel

Verdict = Literal["degraded", "preserved", "inconclusive"]
Relation = Literal["source", "descendant", "same-base", "unrelated", "unknown"]


class SourceConcordance(SummaryModel):
    """A cell of the cross table: an agent's rank concordance on one source agent's states."""

    source: str
    rank_concordance: Estimate


class ConcordancePair(SummaryModel):
    """An agent's rank concordance minus the baseline's, paired on the same states and returns."""

    agent: str
    baseline: str
    rank_concordance_difference: Estimate
    verdict: Verdict


class CostlyState(SummaryModel):
    """A state in which `agent` ranks `preferred_action` above an action with a higher return."""

    agent: str
    index: int
    """The state's index in the reference set."""
    source: str | None
    """The agent that visited the state, and whose policy gave the returns."""
    step: int | None
    cost: float
    """The return of `better_action` minus that of `preferred_action`."""
    preferred_action: str
    better_action: str
    features: list[float] | None
    """The observation, unless it is an image or a long vector."""
    q_values: list[float]
    returns: list[float]


class StatePool(SummaryModel):
    """The states on which the `agents`, which share a protocol, are scored."""

    agents: list[str]
    states: int
    clusters: int
    """The number of independent units that the intervals resample."""
    action_names: list[str]
    extra_episodes: int = 0
    """The episodes, of all agents, that were added to narrow the intervals."""
    precision_reached: bool | None = None
    """Whether the intervals are within `precision`, or None if no precision was requested."""


class AgentConcordanceSummary(AgentSummary):
    """An agent's rank concordance on a pool of states."""

    rank_concordance: Estimate | None = OPTIONAL
    """None only in results of versions that did not measure it."""
    concordance_by_source: list[SourceConcordance] = Field(default_factory=list)


class ConcordanceSummary(GameSummary):
    """The entries that compare agents on pooled states."""

    pairs: list[ConcordancePair] = Field(default_factory=list)
    pools: list[StatePool] = Field(default_factory=list)
    """One pool for each protocol among the agents."""
    costliest_states: list[CostlyState] = Field(default_factory=list)
    """Up to three states per agent, in order of decreasing cost."""
    notes: list[str] = Field(default_factory=list)


class RankRegret(SummaryModel):
    """The mean value of the greedy action minus that of the action with one rank."""

    rank: int
    """1 is the greedy action."""
    predicted: Estimate
    """From the agent's Q-values."""
    true: Estimate
    """From Monte Carlo returns."""


class AgentValues(AgentConcordanceSummary):
    """One agent's estimates. Those below use its own states and its own policy's returns."""

    bias: Estimate
    """max Q minus the greedy policy's Monte Carlo return. Positive means overestimation."""
    mean_q: Estimate
    mean_return: Estimate
    action_gap: Estimate
    """Q of the best action minus Q of the second-best."""
    true_action_gap: Estimate
    kendall_tau: Estimate
    """The mean of Kendall's τ-b between Q-values and returns, without the `tied_states`."""
    tied_states: int
    """The number of states in which all actions have the same return."""
    second_over_worst: Estimate
    """The return of the second-ranked action minus that of the last-ranked."""
    worst_beats_second: Estimate
    """The fraction of states in which `second_over_worst` is negative."""
    twin_rate: Estimate
    """The fraction of states in which the second-ranked action is equivalent to the greedy one."""
    noise_share: Estimate
    """The fraction of the variance between the actions' mean returns that is sampling noise."""
    best_changes: Estimate
    """The fraction of states in which PGD within `eps` changes the greedy action."""
    second_changes: Estimate
    worst_changes: Estimate
    regrets: list[RankRegret]


class ValuesSummary(ConcordanceSummary):
    """The settings of `check_values`, and each agent's estimates."""

    states: int
    """The number of sampled states per agent."""
    repeats: int
    """The number of rollouts per state and action."""
    noise: float
    """The ε-greedy rate of the rollout policy."""
    eps: float
    seed: int
    episodes: int
    steps: int
    """The number of simulated steps in the Monte Carlo rollouts and the extra episodes."""
    precision: float | None = None
    """The requested half-width of the rank concordance intervals."""
    agents: list[AgentValues]


class AgentReferenceScore(AgentConcordanceSummary):
    """An agent's rank concordance on a reference set."""

    relation: Relation
    """The agent's closest relation to an agent whose states the set holds."""


class ReferenceSummary(ConcordanceSummary):
    """The summary of `score_reference`."""

    reference: str | None
    """The path of the reference set, or None for a set in memory."""
    data_sha256: str | None
    agents: list[AgentReferenceScore]


class LoggedRank(RankRegret):
    """A rank's regret, and the logged steps that took the action with that rank."""

    steps: int
    relative_return: Estimate
    """The mean of the return-to-go minus max Q."""


class AgentOfflineValues(AgentSummary):
    """One agent's estimates from logged transitions."""

    bias: Estimate
    """max Q minus the greedy policy's return: `behavior_bias` minus the cost of exploration."""
    behavior_bias: Estimate
    """max Q minus the return of the greedy action followed by the behaviour policy."""
    mean_q: Estimate
    mean_return: Estimate
    """The behaviour policy's mean return-to-go."""
    second_over_worst: Estimate
    """The return of the second-ranked action minus that of the last-ranked."""
    non_greedy_rate: float
    """The fraction of logged actions that are not the agent's greedy action."""
    used_steps: int
    bootstrap_fraction: float
    """The mean discount weight of max Q at a truncation, which replaces the unlogged rewards."""
    regrets: list[LoggedRank]


class OfflineSummary(GameSummary):
    """The summary of `check_values_offline`."""

    dataset: str | None
    """The path of the log, or None for arrays in memory."""
    data_sha256: str | None
    steps: int
    episodes: int
    truncated_episodes: int
    notes: list[str]
    agents: list[AgentOfflineValues]
