"""How many episodes to add to a pool of states, to reach a precision within a budget of steps.

A stage's size depends on the width of the intervals so far, never on a verdict. An interval from
few episodes can be narrow by chance, so sampling continues to a minimum number of clusters.
"""

import math
from typing import NamedTuple

from diagnostics.values.concordance import ConcordanceComparison

DEFAULT_PRECISION = 0.1
MAX_STAGES = 4
_BASE_BUDGET_STEPS = 160_000
_MIN_CLUSTERS = 32
_MIN_STAGE_EPISODES = 8
_MAX_FIRST_STAGE_EPISODES = 16
_MAX_STAGE_EPISODES = 2000
_SIZE_MARGIN = 1.2


class PoolSize(NamedTuple):
    """The totals of a pool."""

    agents: int
    states: int
    clusters: int


class EpisodeCost(NamedTuple):
    """What one extra episode is expected to yield and to cost."""

    states: float
    steps: float


def get_step_budget(precision: float, initial_steps: float) -> float:
    """Return the steps per agent that extra episodes may take.

    `initial_steps` is the cost, per agent, of the rollouts before the first stage.
    """
    return max(_BASE_BUDGET_STEPS, initial_steps) * max(1, DEFAULT_PRECISION / precision) ** 2


def get_half_width(comparison: ConcordanceComparison) -> float:
    """Return the longest distance from a difference to a limit of its interval.

    With one agent, its concordance replaces the differences. An undefined interval gives infinity.
    """
    estimates = [pair.rank_concordance_difference for pair in comparison.pairs]
    return max(
        math.inf if value is None or ci is None else max(value - ci[0], ci[1] - value)
        for value, ci in estimates or [comparison.agents[0].concordance]
    )


def plan_stage(
    stage: int, width_ratio: float, size: PoolSize, cost: EpisodeCost, remaining_steps: float
) -> int:
    """Return the number of episodes per agent in a stage, or 0 to stop.

    Args:
        stage: The stage's index, from 0.
        width_ratio: The current half-width divided by the requested one.
        size: The pool's current size.
        cost: The expected states and steps of one episode.
        remaining_steps: The unused budget per agent.
    """
    affordable = int(remaining_steps / cost.steps)
    missing_episodes = (_MIN_CLUSTERS - size.clusters) / size.agents
    is_complete = width_ratio <= 1 and missing_episodes <= 0
    if is_complete or stage >= MAX_STAGES or affordable < _MIN_STAGE_EPISODES / 2:
        return 0
    missing_states = size.states / size.agents * (_SIZE_MARGIN * width_ratio**2 - 1)
    needed = max(missing_states / max(cost.states, 1), missing_episodes, _MIN_STAGE_EPISODES)
    if stage:
        return math.ceil(min(needed, affordable, _MAX_STAGE_EPISODES))
    # The first stage's cost is only a prediction, and its width rests on few episodes.
    return math.ceil(min(needed, affordable * 2 // 3, _MAX_FIRST_STAGE_EPISODES))
