"""Sampling states from an agent's greedy episodes."""

from collections.abc import Sequence

import numpy as np

from diagnostics.clustering import cluster_episodes
from diagnostics.state_reference import StateReference
from q_agents import Agent
from rl_simulator import Episode, GreedyPolicy, Runner


def sample_on_policy_states(
    agents: Sequence[Agent], counts: Sequence[int], seeds: range, runner: Runner
) -> list[list[StateReference]]:
    """Sample states uniformly from all steps of each agent's greedy episodes.

    A larger sample contains every smaller one, so a larger run reuses the cached results.
    States share a `cluster` if their episodes repeat one trajectory. If several seeds all give
    one trajectory, that is the whole state distribution, and each state is its own cluster.

    Args:
        agents: Agents whose protocols have the same initial states.
        counts: The number of states for each agent.
        seeds: The episodes' seeds.
        runner: Where the episodes run.

    Returns:
        For each agent, its states in order of episode and step.
    """
    unique_seeds = list(dict.fromkeys(map(agents[0].protocol.get_canonical_seed, seeds)))
    tasks = [Episode(GreedyPolicy(), seed, record=True) for seed in unique_seeds]
    results = runner.run([(agent, task) for agent in agents for task in tasks])
    samples = []
    for index, (agent, count) in enumerate(zip(agents, counts, strict=True)):
        episodes = results[index * len(tasks) : (index + 1) * len(tasks)]
        clusters = cluster_episodes(episodes, agent.reference_simulator.is_stochastic)
        has_one_trajectory = len(seeds) > 1 and not clusters.any()
        actions = [episode["actions"] for episode in episodes]
        episode_ends = np.cumsum([len(episode_actions) for episode_actions in actions])
        offsets = np.random.default_rng([seeds[0], 2]).random(count) * episode_ends[-1]
        states = []
        for state_index, offset in enumerate(np.sort(offsets.astype(int))):
            episode = int(np.searchsorted(episode_ends, offset, side="right"))
            step = offset - episode_ends[episode] + len(actions[episode])
            cluster = state_index if has_one_trajectory else int(clusters[episode])
            prefix = tuple(actions[episode][:step])
            states.append(StateReference(unique_seeds[episode], prefix, cluster=cluster))
        samples.append(states)
    return samples
