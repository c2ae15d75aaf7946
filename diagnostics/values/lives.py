"""Checking that an Atari log shows the lost lives at which an agent's returns end."""

from typing import Any

import numpy as np

from diagnostics.values.transition_log import TransitionLog
from q_agents import Agent
from rl_simulator import require


def require_lost_lives(agent: Agent, log: TransitionLog, observations: np.ndarray) -> None:
    """Raise `InputError` if the agent's returns end at lost lives that `log` does not mark.

    Without `lives`, the terminations mark them if the log starts in one of the game's initial
    states, and at least half of the terminations are followed by another state.

    Args:
        agent: The agent whose protocol defines the returns.
        log: The logged transitions.
        observations: The log's observations, in the agent's input shape.
    """
    protocol = agent.protocol
    if not (protocol.is_atari and protocol.life_terminal) or log.lives is not None:
        return
    sim: Any = agent.reference_simulator
    initial_states = {sim.reset(seed).tobytes() for seed in range(max(protocol.noop_max, 1))}
    if sim.lives <= 1:
        return
    steps = np.append(0, np.flatnonzero(log.terminations[:-1]) + 1)
    starts = observations[log.observation_indices[steps]].astype(np.uint8)
    first, *later = (start.tobytes() in initial_states for start in starts)
    require(
        first and later and np.mean(later) <= 0.5,
        f"its returns end at a lost life, and the log does not show those of {protocol.game}. Add "
        "the array 'lives'; it may be constant if 'terminations' marks every lost life.",
    )
