"""Synthetic comparisons of two agents whose difference in rank concordance is known."""

import itertools

import numpy as np
from scipy.special import ndtr

from diagnostics.values import staging
from diagnostics.values.concordance import compare_concordance

STATES_PER_EPISODE = 8


def sample_episodes(rng, difference, episode_count):
    """Return an array (3, states, 3): the baseline's Q-values, the agent's, and the returns.

    Each agent swaps the non-greedy actions in a fraction p of the states, which gives C = 1 - 2p.
    Swaps are correlated within an episode. Return gaps are log-normal, with a scale per episode.
    """

    def sample_correlated_normal():
        shared = rng.normal(size=episode_count).repeat(STATES_PER_EPISODE)
        return (0.6 * shared + 0.8 * rng.normal(size=len(shared)))[:, None]

    returns = np.exp(0.7 * sample_correlated_normal()) * [2, 1, 0]
    q_values = [
        np.where(ndtr(sample_correlated_normal()) < swap_rate, [2, 0, 1], [2, 1, 0])
        for swap_rate in (0.1, 0.1 - difference / 2)
    ]
    return np.array([*q_values, returns])


def compare_sample(sample):
    baseline, agent, returns = sample
    episode_ids = np.arange(len(returns)) // STATES_PER_EPISODE
    return compare_concordance({"baseline": baseline, "agent": agent}, returns, episode_ids)


def simulate_fixed_comparison(rng, difference, episode_count):
    return compare_sample(sample_episodes(rng, difference, episode_count)).pairs[0]


def simulate_staged_comparison(rng, difference, precision):
    """Start with 10 episodes and add stages as `check_values` does, up to 1,000 more episodes."""
    sample = sample_episodes(rng, difference, 10)
    cost, remaining = staging.EpisodeCost(states=STATES_PER_EPISODE, steps=1), 1000
    for stage in itertools.count():
        comparison = compare_sample(sample)
        width_ratio = staging.get_half_width(comparison) / precision
        size = staging.PoolSize(1, sample.shape[1], sample.shape[1] // STATES_PER_EPISODE)
        count = staging.plan_stage(stage, width_ratio, size, cost, remaining)
        if not count:
            return comparison.pairs[0]
        sample = np.concatenate([sample, sample_episodes(rng, difference, count)], axis=1)
        remaining -= count
