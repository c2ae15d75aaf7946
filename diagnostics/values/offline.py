"""Return by rank and overestimation bias from logged transitions, with no environment.

In ε-greedy logs an exploratory action is independent of the state. The mean of the return-to-go
minus max Q, by the rank of the logged action, therefore estimates each rank's regret.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from diagnostics.results import Result
from diagnostics.statistics import Bootstrap, Estimate
from diagnostics.text_tables import Table
from diagnostics.values import exploration
from diagnostics.values.array_files import ArraySource, compute_file_digest
from diagnostics.values.lives import require_lost_lives
from diagnostics.values.observations import (
    compute_q_values,
    get_interface,
    prepare_observations,
)
from diagnostics.values.summary import AgentOfflineValues, LoggedRank, OfflineSummary
from diagnostics.values.transition_log import LoggedReturns, TransitionLog
from q_agents import Agent, to_agent_list
from q_agents.wrapping.api import wrap_q_function
from rl_simulator import InputError, require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_BOOTSTRAP_FRACTION = 0.02
MAX_NON_GREEDY_RATE = 0.2
"""Above this rate, the first-order correction of the bias for exploration is not reported."""


class OfflineValues(Result[OfflineSummary]):
    """The result of `check_values_offline`, with one row per agent, episode and rank."""

    name = "values-offline"
    summary_type = OfflineSummary

    def plot(self) -> "Figure":
        from diagnostics.values.plots import plot_offline_values

        return plot_offline_values(self.estimates)

    def get_compact_table(self) -> Table:
        columns = ["agent", "overestimation bias", "regret of rank 2", "regret of the last rank"]
        rows = [
            [a.agent, a.bias.format("+.2f"), *(a.regrets[i].true.format(".2f") for i in (1, -1))]
            for a in self.estimates.agents
        ]
        return Table(f"{self.estimates.game}: estimates from logs, 95% intervals", columns, rows)


def check_values_offline(
    agents: Agent | Sequence[Agent] | Callable[[Any], Any],
    dataset: ArraySource,
    *,
    gamma: float | None = None,
    device: str = "cpu",
) -> OfflineValues:
    """Estimate each rank's regret and the overestimation bias from logged transitions.

    Args:
        agents: One or more agents, or a bare Q-function from a float32 batch of observations to
            (batch, actions) Q-values, which is called as by `wrap_agent`.
        dataset: An `.npz` file or a mapping with the concatenated episodes' `observations`,
            `actions`, `rewards`, `terminations` and `truncations`. Logs that are not ε-greedy for
            the agent also need `action_probabilities`. `lives` is optional.
        gamma: The discount factor. A bare Q-function needs it, and it replaces an agent's.
        device: Where the Q-values are computed.

    Raises:
        InputError: If the log is malformed or cannot support the estimate. It names the reason.
    """
    is_file = isinstance(dataset, str | Path)
    name = str(dataset) if is_file else "`dataset`"
    try:
        log = TransitionLog.load(dataset)
    except InputError as error:
        raise InputError(f"cannot use {name} as a dataset: {error}") from None
    if callable(agents):
        require(gamma is not None, "a bare Q-function needs `gamma`, its discount factor.")
        agents = wrap_q_function(agents, log.observations)
    agents = [a if gamma is None else a.with_protocol(gamma=gamma) for a in to_agent_list(agents)]
    entries, tables, notes = [], [], []
    for agent in agents:
        agent.protocol.validate_return_settings()
        try:
            steps = _tabulate_steps(agent, log, device)
            entries.append(_summarize_steps(agent, steps))
        except InputError as error:
            raise InputError(
                f"{name} cannot support an estimate for {agent.name}: {error}"
            ) from None
        tables.append(_aggregate_steps(agent, steps))
        notes += _list_notes(entries[-1], log, int(steps["step"].max()))
    summary = OfflineSummary(
        game=agents[0].protocol.game,
        dataset=name if is_file else None,
        data_sha256=compute_file_digest(dataset),
        steps=len(log.actions),
        episodes=len(log.episode_ends),
        truncated_episodes=int((~log.terminations[log.episode_ends - 1]).sum()),
        notes=list(dict.fromkeys(notes)),
        agents=entries,
    )
    return OfflineValues(summary, pd.concat(tables, ignore_index=True))


def _tabulate_steps(agent: Agent, log: TransitionLog, device: str) -> pd.DataFrame:
    """Return a row for each usable step of `log`, after checking the log's exploration."""
    action_count = get_interface(agent)[1]
    require(action_count > 1, "it has one action, and a ranking needs at least two.")
    require(
        log.actions.max() < action_count,
        f"'actions' reaches {log.actions.max()}, but the agent has {action_count} actions.",
    )
    observations = prepare_observations(log.observations, agent)
    require_lost_lives(agent, log, observations)
    all_q_values = compute_q_values(agent, observations, device)
    logged = log.compute_returns(agent.protocol, all_q_values.max(1))
    q_values = all_q_values[log.observation_indices]
    order = np.argsort(-q_values, axis=1, kind="stable")
    rank_indices = (order == log.actions[:, None]).argmax(1)
    probabilities = log.action_probabilities
    weights = (
        np.ones(len(rank_indices)) if probabilities is None else 1 / probabilities.astype(float)
    )
    if probabilities is None and rank_indices.any():
        exploration.require_epsilon_greedy(rank_indices, q_values, log.step_indices)
    is_used = _select_steps(logged, log.step_indices)
    exploration.require_coverage(rank_indices[is_used], weights[is_used], action_count)
    if probabilities is not None:
        exploration.require_consistent_probabilities(rank_indices, weights, action_count)
    clusters = log.cluster_episodes()
    require(clusters.any(), "it holds one distinct episode, and an interval needs several.")
    sorted_q_values = np.take_along_axis(q_values, order, 1)
    columns = {
        "episode": log.episode_ids,
        "cluster": clusters[log.episode_ids],
        "step": log.step_indices,
        "rank": rank_indices + 1,
        "weight": weights,
        "return": logged.returns,
        "tail_weight": logged.tail_weights,
        "history_weight": logged.history_weights,
        **{f"q_{rank}": values for rank, values in enumerate(sorted_q_values.T, 1)},
    }
    return pd.DataFrame(columns)[is_used]


def _select_steps(logged: LoggedReturns, step_indices: np.ndarray) -> np.ndarray:
    """Return a mask of the episodes' first steps, as many as truncation leaves usable.

    Dropping just the truncated episodes would select steps by their outcome. A limit on the step
    index does not.
    """
    counts = np.cumsum(np.bincount(step_indices))
    fractions = np.cumsum(np.bincount(step_indices, logged.tail_weights)) / counts
    require(
        fractions.min() <= MAX_BOOTSTRAP_FRACTION,
        f"its episodes are truncated too early for this discount: even at their first steps, "
        f"{fractions.min():.0%} of a return's weight lies after the truncation, and the limit is "
        f"{MAX_BOOTSTRAP_FRACTION:.0%}. Log longer episodes.",
    )
    return np.asarray(step_indices <= np.flatnonzero(fractions <= MAX_BOOTSTRAP_FRACTION)[-1])


def _summarize_steps(agent: Agent, steps: pd.DataFrame) -> AgentOfflineValues:
    """Return the estimates, each a function of sums over the clusters of `steps`."""
    ranks = range(1, get_interface(agent)[1] + 1)
    residuals, history = steps["return"] - steps["q_1"], steps["history_weight"]
    weights = {rank: steps["weight"] * (steps["rank"] == rank) for rank in ranks}
    # Each entry is a mean: the values and their weights.
    means = {
        "return": (steps["return"], 1.0),
        "q": (steps["q_1"], 1.0),
        "history": (history, 1.0),
        "later_residual": (residuals, history),
        "later_greedy_residual": (residuals, history * weights[1]),
        **{f"residual_{rank}": (residuals, weights[rank]) for rank in ranks},
        **{f"gap_{rank}": (steps["q_1"] - steps[f"q_{rank}"], 1.0) for rank in ranks},
    }
    clusters = pd.factorize(steps["cluster"])[0]
    sums = [
        np.bincount(clusters, term)
        for values, weight in means.values()
        for term in (values * weight, np.broadcast_to(weight, len(steps)))
    ]
    bootstrap = Bootstrap(np.column_stack(sums))
    offsets = {name: 2 * index for index, name in enumerate(means)}

    def get_mean(totals: np.ndarray, name: str) -> np.ndarray:
        return np.asarray(totals[..., offsets[name]] / totals[..., offsets[name] + 1])

    def estimate_mean(name: str, low: float = -np.inf) -> Estimate:
        return bootstrap.estimate(lambda totals: get_mean(totals, name), (low, np.inf))

    def estimate_difference(first: int, second: int) -> Estimate:
        return bootstrap.estimate(
            lambda totals: (
                get_mean(totals, f"residual_{first}") - get_mean(totals, f"residual_{second}")
            )
        )

    def compute_greedy_bias(totals: np.ndarray) -> np.ndarray:
        # By the performance difference lemma, exploration costs a return the discounted sum of
        # the greedy action's advantages at the later steps.
        advantage = get_mean(totals, "later_greedy_residual") - get_mean(totals, "later_residual")
        cost = get_mean(totals, "history") * advantage if history.any() else 0
        return np.asarray(-get_mean(totals, "residual_1") - cost)

    non_greedy_rate = float((steps["rank"] > 1).mean())
    is_near_greedy = non_greedy_rate <= MAX_NON_GREEDY_RATE
    return AgentOfflineValues.from_agent(
        agent,
        bias=bootstrap.estimate(compute_greedy_bias) if is_near_greedy else Estimate(None),
        behavior_bias=bootstrap.estimate(lambda totals: -get_mean(totals, "residual_1")),
        mean_q=estimate_mean("q"),
        mean_return=estimate_mean("return"),
        second_over_worst=estimate_difference(2, ranks[-1]),
        non_greedy_rate=non_greedy_rate,
        used_steps=len(steps),
        bootstrap_fraction=float(steps["tail_weight"].mean()),
        regrets=[
            LoggedRank(
                rank=rank,
                predicted=estimate_mean(f"gap_{rank}", low=0),
                true=estimate_difference(1, rank),
                steps=int((steps["rank"] == rank).sum()),
                relative_return=estimate_mean(f"residual_{rank}"),
            )
            for rank in ranks
        ],
    )


def _aggregate_steps(agent: Agent, steps: pd.DataFrame) -> pd.DataFrame:
    table = steps.groupby(["episode", "rank"], as_index=False).agg(
        steps=("return", "size"), mean_return=("return", "mean"), mean_max_q=("q_1", "mean")
    )
    table.insert(0, "agent", agent.name)
    return table


def _list_notes(entry: AgentOfflineValues, log: TransitionLog, last_step: int) -> list[str]:
    notes = []
    if entry.used_steps < len(log.actions):
        notes.append(
            f"The estimates of {entry.agent} use the first {last_step + 1} steps of each episode. "
            "The returns of later steps are cut short by truncation."
        )
    if entry.non_greedy_rate > MAX_NON_GREEDY_RATE:
        notes.append(
            f"The greedy policy's bias is undefined for {entry.agent}: "
            f"{entry.non_greedy_rate:.0%} of the logged actions are non-greedy, and the correction "
            f"for exploration allows {MAX_NON_GREEDY_RATE:.0%}."
        )
    return notes
