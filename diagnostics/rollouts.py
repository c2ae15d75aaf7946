"""Running the episodes of a diagnostic, as a table with one row per episode."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diagnostics.clustering import cluster_episodes, join_clusters
from q_agents import Agent
from rl_simulator import Episode, InputError, Policy, Runner, TaskResult


class Variant(NamedTuple):
    """An agent under one policy."""

    agent: Agent
    policy: Policy
    labels: dict[str, Any]
    """The columns that identify the variant's rows."""


def run_episodes(
    variants: Sequence[tuple[Agent, Policy, dict[str, Any]]],
    seeds: range,
    runner: Runner | None,
) -> tuple[pd.DataFrame, int]:
    """Run every variant on the same seeds.

    Args:
        variants: `Variant` tuples. Each agent's first variant must act greedily.
        seeds: The episode seeds.
        runner: Where the episodes run. None means `Runner()`.

    Returns:
        One row per variant and seed, and the number of environment steps. The column `start` is
        equal for seeds with the same initial state, and `cluster` for episodes of one variant
        that are not independent.
    """
    tasks = [
        (agent, Episode.from_seed(agent.protocol, policy, seed))
        for agent, policy, _ in variants
        for seed in seeds
    ]
    results: list[TaskResult] = (runner or Runner()).run(tasks)
    # Equal tasks run once, and share one result object.
    step_count = sum({id(result): result["steps"] for result in results}.values())
    tables, clusters = [], []
    greedy_cluster_ids: dict[str, np.ndarray] = {}
    for index, (agent, policy, labels) in enumerate(variants):
        variant_results = results[index * len(seeds) : (index + 1) * len(seeds)]
        tables.append(build_episode_rows(Variant(agent, policy, labels), seeds, variant_results))
        cluster_ids = cluster_episodes(variant_results, agent.reference_simulator.is_stochastic)
        greedy_ids = greedy_cluster_ids.setdefault(agent.name, cluster_ids)
        starts = tables[-1]["start"]
        if policy.is_random:
            # With one greedy trajectory, the policy's draws are the only source of variance.
            cluster_ids = (
                cluster_ids * len(seeds) + greedy_ids if greedy_ids.any() else np.arange(len(seeds))
            )
        clusters.append(join_clusters(cluster_ids, starts) if cluster_ids.any() else cluster_ids)
    rows = pd.concat(tables, ignore_index=True)
    return rows.assign(cluster=np.concatenate(clusters)), step_count


def build_episode_rows(
    variant: Variant, seeds: range, results: Sequence[TaskResult]
) -> pd.DataFrame:
    """Return the labeled `results` of `variant` at `seeds`.

    Raises:
        InputError: An episode's score is NaN or infinite.
    """
    agent, _, labels = variant
    rows = pd.DataFrame(
        {"agent": agent.name, **labels, "seed": seed, "start": start, **result}
        for seed, result in zip(seeds, results, strict=True)
        for start in [agent.protocol.get_canonical_seed(seed)]
    )
    for row in rows[~np.isfinite(rows["score"].astype(float))].itertuples():
        raise InputError(
            f"the rewards of {row.agent} sum to {row.score} at seed {row.seed}: "
            "the environment must return finite rewards."
        )
    return rows.drop(columns="sketch")
