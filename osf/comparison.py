"""Comparing several agents' explanations of the same query states."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from diagnostics import Result, StateReference, Table, resolve_eps, sample_on_policy_states
from diagnostics.clustering import join_clusters
from diagnostics.environment_groups import require_same_environment
from diagnostics.shared_episodes import SharedEpisodeRunner
from diagnostics.statistics import (
    Estimate,
    estimate_mean,
    estimate_proportion,
    estimate_rank_correlation,
)
from osf.equal_loss import estimate_holds_at_equal_loss
from osf.outcomes import Outcome
from osf.queries import resolve_deltas
from osf.search import SearchResult, SearchTask
from osf.summary import AgentComparison, ComparisonSummary, PairComparison, SweepPoint
from q_agents import Agent, to_agent_list
from q_agents.robustness.attacks import Attack
from rl_simulator import Runner, make_episode_seeds, require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SWEEP_FACTORS = (0.25, 1, 2, 4, 8, 16, 32)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result[ComparisonSummary]):
    """The result of `compare`. `rows` has one row for each agent, query and δ."""

    queries: list[StateReference] = field(default_factory=list)
    """The query states, indexed by the `query` column of `rows`."""

    name = "comparison"
    summary_type = ComparisonSummary

    def get_compact_table(self) -> Table:
        """Return each agent's hold length and true loss."""
        summary = self.estimates
        rows = [
            [
                agent.agent,
                agent.mean_hold_steps.format(".1f"),
                agent.true_loss.format(),
                agent.hold_steps_at_equal_loss.format(".1f"),
                agent.perturbed_hold_shift.format(".1f"),
            ]
            for agent in summary.agents
        ]
        columns = ["agent", "hold length", "true loss", "hold at equal loss", "change under attack"]
        return Table(f"OSF explanations in {summary.game} at δ = {summary.delta:g}", columns, rows)

    def plot(self) -> "Figure":
        """Return a figure of the hold lengths, their true losses and their change under attack."""
        from osf.plots.summaries import plot_comparison

        return plot_comparison(self.estimates, self.rows)


def compare(
    agents: Agent | Sequence[Agent],
    *,
    delta: float | Sequence[float] | None = None,
    queries: int = 60,
    eps: float | None = None,
    horizon: int = 200,
    episodes: int = 10,
    seed: int = 0,
    runner: Runner | None = None,
) -> Comparison:
    """Explain the same states with every agent, and pair each agent with the first.

    Args:
        agents: Agents with the same protocol. The first is the baseline.
        delta: The thresholds on the importance gap, in Q-value units. The first gives the
            headline estimates. A single value is swept from 0.25 to 32 times its size.
        queries: The number of query states, sampled evenly from all agents' greedy episodes.
        eps: The attack radius, as a fraction of the observation range.
        horizon: The maximum hold length, in steps.
        episodes: The number of episodes per agent from which queries are sampled.
        seed: The seed of the first episode.
        runner: Where the rollouts run.
    """
    agents, runner = to_agent_list(agents), SharedEpisodeRunner.from_runner(runner)
    require_same_environment(agents)
    protocol = agents[0].protocol
    protocol.validate_return_settings()
    require(queries > 0, f"`queries` must be >= 1, got {queries}.")
    require(horizon > 0, f"`horizon` must be >= 1, got {horizon}.")
    queries, horizon, seed = int(queries), int(horizon), int(seed)
    make_episode_seeds(queries, seed, 2 * len(agents))  # Enforces the limit on the task count.
    deltas = resolve_deltas(delta, protocol)
    headline_delta = deltas[0]
    sweep = tuple(
        sorted(deltas if len(deltas) > 1 else {headline_delta * x for x in _SWEEP_FACTORS})
    )
    radius, *other_radii = resolve_eps(eps, agents)
    require(not other_radii, f"`eps` must be a single value, got {eps}.")
    attack = Attack(radius, "pgd" if all(agent.differentiable for agent in agents) else "noise")

    counts = [len(range(index, queries, len(agents))) for index in range(len(agents))]
    samples = sample_on_policy_states(agents, counts, make_episode_seeds(episodes, seed), runner)
    states = [state for sample in samples for state in sample]
    sources = [agent.name for agent, sample in zip(agents, samples, strict=True) for _ in sample]
    agent_states = [(agent, state) for agent in agents for state in states]
    # Attacks are batched separately. Interleaving them with clean searches leaves slots idle.
    work = [
        (a, SearchTask(s, sweep, horizon, (0,), policy_outcome=_get_policy_outcome(a, s, runner)))
        for a, s in agent_states
    ]
    work += [(a, SearchTask(s, deltas[:1], horizon, attack=attack)) for a, s in agent_states]
    results = [SearchResult.model_validate(result) for result in runner.run(work)]
    searches = zip(results[: len(agent_states)], results[len(agent_states) :], strict=True)
    clusters = _cluster_queries(sources, states)
    records = []
    for agent in agents:
        for index, state in enumerate(states):
            labels = {
                "agent": agent.name,
                "query": index,
                "source": sources[index],
                "seed": state.seed,
                "step": len(state.actions),
                "cluster": clusters[index],
            }
            clean, attacked = next(searches)
            records += [labels | row for row in _build_rows(clean, attacked, sweep, headline_delta)]
    rows = pd.DataFrame(records)

    equal_loss = estimate_holds_at_equal_loss(rows, clusters)
    agent_rows = [rows[rows["agent"] == agent.name] for agent in agents]
    headline_rows = [table[table["delta"] == headline_delta] for table in agent_rows]
    summary = ComparisonSummary(
        game=protocol.game,
        queries=queries,
        delta=headline_delta,
        eps=radius,
        perturbation=str(attack.kind),
        seed=seed,
        horizon=horizon,
        equal_loss=equal_loss.loss,
        agents=[
            _summarize_agent(
                agent, agent_rows[i], headline_rows[i], equal_loss.hold_steps[i], horizon
            )
            for i, agent in enumerate(agents)
        ],
        pairs=[
            _summarize_pair(headline_rows[index], headline_rows[0], equal_loss.differences[index])
            for index in range(1, len(agents))
        ],
    )
    return Comparison(summary, rows, states)


def _get_policy_outcome(
    agent: Agent, state: StateReference, runner: SharedEpisodeRunner
) -> tuple[float, int] | None:
    """Return `SearchTask.policy_outcome`, if the agent's own greedy episode determines it."""
    if (rewards := runner.get_greedy_rewards(agent, state)) is None:
        return None
    return Outcome.from_rewards(agent.protocol, rewards).discounted_return, len(rewards)


def _cluster_queries(sources: Sequence[str], states: Sequence[StateReference]) -> np.ndarray:
    """Return each query's resampling unit: queries with the same seed or trajectory share one.

    If several agents' trajectories link all seeds into one unit, each trajectory is a unit.
    """
    trajectories = np.array(
        [f"{source}:{state.cluster}" for source, state in zip(sources, states, strict=True)]
    )
    seeds = [state.seed for state in states]
    if len(set(seeds)) == 1:
        return np.zeros(len(seeds), int)
    clusters = join_clusters(trajectories, seeds)
    return clusters if clusters.any() else pd.factorize(trajectories)[0]


def _build_rows(
    clean: SearchResult, attacked: SearchResult, sweep: Sequence[float], headline_delta: float
) -> list[dict[str, Any]]:
    """Return the measurements of one agent at one query, with one row for each δ of `sweep`."""
    rows = []
    for delta in sweep:
        semifactual = clean.extract_semifactual(delta)
        row = semifactual.model_dump(exclude={"true_loss_next"})
        # The gap after step i values one more held step, so gap n - 1 predicts the loss of n steps.
        row["predicted_loss"] = [0.0, 0.0, *clean.gaps][semifactual.hold_steps]
        if delta == headline_delta:
            row["perturbed_hold_steps"] = attacked.extract_semifactual(delta).hold_steps
            row["perturbed_action"] = attacked.action
        rows.append(row)
    return rows


def _summarize_delta(rows: pd.DataFrame, horizon: int) -> SweepPoint:
    """Summarize the rows of one agent at one δ."""
    clusters = rows["cluster"].to_numpy()
    return SweepPoint(
        delta=rows["delta"].iloc[0],
        mean_hold_steps=estimate_mean(rows["hold_steps"], clusters, (0, horizon)),
        zero_share=estimate_proportion(rows["hold_steps"] == 0, clusters),
        true_loss=estimate_mean(rows["true_loss"], clusters),
    )


def _summarize_agent(
    agent: Agent,
    rows: pd.DataFrame,
    headline_rows: pd.DataFrame,
    hold_at_equal_loss: Estimate,
    horizon: int,
) -> AgentComparison:
    clusters, headline = (
        headline_rows["cluster"].to_numpy(),
        _summarize_delta(headline_rows, horizon),
    )
    holds = rows.drop_duplicates(["query", "hold_steps"]).query("hold_steps > 1")
    hold_shift = (headline_rows["perturbed_hold_steps"] - headline_rows["hold_steps"]).abs()
    action_changed = headline_rows["perturbed_action"] != headline_rows["action"]
    return AgentComparison.from_agent(
        agent,
        mean_hold_steps=headline.mean_hold_steps,
        zero_share=headline.zero_share,
        true_loss=headline.true_loss,
        hold_steps=headline_rows["hold_steps"].tolist(),
        gap_loss_correlation=estimate_rank_correlation(
            holds["predicted_loss"], holds["true_loss"], holds["cluster"].to_numpy()
        ),
        perturbed_hold_shift=estimate_mean(hold_shift, clusters, (0, horizon)),
        perturbed_action_changed=estimate_proportion(action_changed, clusters),
        hold_steps_at_equal_loss=hold_at_equal_loss,
        sweep=[_summarize_delta(delta_rows, horizon) for _, delta_rows in rows.groupby("delta")],
    )


def _summarize_pair(
    rows: pd.DataFrame, baseline_rows: pd.DataFrame, difference_at_equal_loss: Estimate
) -> PairComparison:
    """Summarize two agents' rows at the headline δ, paired by query."""
    clusters = rows["cluster"].to_numpy()

    def subtract_baseline(column: str) -> np.ndarray:
        return rows[column].to_numpy() - baseline_rows[column].to_numpy()

    return PairComparison(
        agent=rows["agent"].iloc[0],
        baseline=baseline_rows["agent"].iloc[0],
        action_agreement=estimate_proportion(subtract_baseline("action") == 0, clusters),
        hold_steps_difference=estimate_mean(subtract_baseline("hold_steps"), clusters),
        true_loss_difference=estimate_mean(subtract_baseline("true_loss"), clusters),
        hold_difference_at_equal_loss=difference_at_equal_loss,
    )
