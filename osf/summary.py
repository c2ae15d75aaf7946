"""The typed summaries of `explain`, `simplify` and `compare`. Field names are the JSON keys."""

from typing import Literal

from diagnostics.episode_statistics import EpisodeStatistics
from diagnostics.statistics import Estimate
from diagnostics.summary import OPTIONAL, AgentSummary, GameSummary, SummaryModel

StopReason = Literal["gap", "policy ended", "hold ended", "horizon"]
"""Why a search stopped: a gap above δ, the end of either branch's episode, or the horizon."""


class Semifactual(SummaryModel):
    """The result of one search at one δ."""

    delta: float
    action: int
    """The greedy action at the query state, which is the action that is held."""
    hold_steps: int
    stop_reason: StopReason
    true_loss: float | None
    """The discounted return lost by holding `hold_steps` steps, or None if not measured."""
    true_loss_next: float | None
    """The same for one more step."""


class CounterfactualSummary(SummaryModel):
    """A state near the query whose greedy action differs."""

    seed: int
    step: int
    action_name: str
    distance: float
    """The Euclidean distance from the query in the last hidden layer."""


class ExplanationSummary(AgentSummary):
    """The explanation of one agent at one query and one δ. See `Semifactual`."""

    query: int
    """The query's index, starting at 1."""
    step: int
    delta: float
    action: int
    hold_steps: int
    stop_reason: StopReason
    true_loss: Estimate | float | None
    """A mean over noise seeds in a stochastic environment, and otherwise the one rollout's loss."""
    true_loss_next: Estimate | float | None
    policy_switches: int | None = OPTIONAL
    """The number of the policy's action switches during the hold."""
    action_name: str
    q: list[float]
    """The Q-values at the query state."""
    gaps: list[float]
    """The importance gap after each step, up to and including the first above δ."""
    query_state: list[float] | None = OPTIONAL
    osf_state: list[float] | None = OPTIONAL
    steps_after_policy: int | None = OPTIONAL
    """The length of the greedy rollout from the query state."""
    steps_after_hold: int | None = OPTIONAL
    """The length of the rollout that starts with the hold."""
    hold_steps_by_noise: list[int] | None = OPTIONAL
    """`hold_steps` under each noise seed of a stochastic environment."""
    counterfactuals: list[CounterfactualSummary]


class ExplanationsSummary(GameSummary):
    """The summary of `explain`, with an entry in `agents` for each agent, query and δ."""

    seed: int
    horizon: int
    agents: list[ExplanationSummary]


class _PolicyLabel(SummaryModel):
    agent: str
    policy: str
    delta: float | None
    """The simplified policy's δ, or None for a baseline policy."""


class PolicySummary(EpisodeStatistics, _PolicyLabel):
    """The score and the action switch rate of one agent under one policy."""

    steps_per_switch: Estimate
    frames_per_switch: Estimate


class SimplificationSummary(GameSummary):
    """The summary of `simplify`."""

    episodes: int
    seed: int
    steps: int
    rows: list[PolicySummary]
    agents: list[AgentSummary]


class SweepPoint(SummaryModel):
    """One agent's means over all queries at one δ."""

    delta: float
    mean_hold_steps: Estimate
    zero_share: Estimate
    """The fraction of queries with a hold of 0 steps."""
    true_loss: Estimate


class AgentComparison(AgentSummary):
    """One agent's explanations of the shared queries, at the headline δ unless stated otherwise."""

    mean_hold_steps: Estimate
    zero_share: Estimate
    true_loss: Estimate
    hold_steps: list[int]
    gap_loss_correlation: Estimate
    """Spearman's ρ between the importance gap and the true loss, over the whole δ sweep."""
    perturbed_hold_shift: Estimate
    """The mean absolute change of the hold length under attack, in steps."""
    perturbed_action_changed: Estimate
    """The fraction of queries whose held action changes under attack."""
    hold_steps_at_equal_loss: Estimate
    sweep: list[SweepPoint]


class PairComparison(SummaryModel):
    """Paired differences: `agent` minus `baseline`."""

    agent: str
    baseline: str
    action_agreement: Estimate
    """The fraction of queries at which both agents hold the same action."""
    hold_steps_difference: Estimate
    true_loss_difference: Estimate
    hold_difference_at_equal_loss: Estimate


class ComparisonSummary(GameSummary):
    """The summary of `compare`."""

    queries: int
    delta: float
    """The headline δ."""
    eps: float
    perturbation: str
    """The name of the attack."""
    seed: int
    horizon: int
    equal_loss: float | None
    """The mean true loss at which hold lengths are compared, or None if an agent has no loss."""
    agents: list[AgentComparison]
    pairs: list[PairComparison]
