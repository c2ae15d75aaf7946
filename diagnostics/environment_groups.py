"""Telling apart environments that share a protocol, because a factory changed their attributes."""

import hashlib
from collections.abc import Sequence

import numpy as np

from q_agents import Agent
from rl_simulator import require, require_same_protocol

_PROBE_EPISODES = 8
_PROBE_STEPS = 200


def label_environments(agents: Sequence[Agent], compare_observations: bool) -> list[str]:
    """Return one label per agent, which is equal for environments that behave identically.

    The behavior is the rewards and episode lengths of a seeded random policy and, with
    `compare_observations`, its observations. Labels are comparable only within one protocol.
    """
    if len({id(agent.env) for agent in agents}) == 1:
        return [""] * len(agents)
    probed = {(id(agent.env), agent.protocol): agent for agent in agents}
    labels = {key: _hash_behavior(agent, compare_observations) for key, agent in probed.items()}
    return [labels[id(agent.env), agent.protocol] for agent in agents]


def require_same_environment(agents: Sequence[Agent]) -> None:
    """Raise `InputError` unless the scores of `agents` can be paired."""
    require_same_protocol([agent.protocol for agent in agents])
    labels = label_environments(agents, compare_observations=False)
    for agent, label in zip(agents, labels, strict=True):
        require(
            label == labels[0],
            f"the environments of {agents[0].name} and {agent.name} give different rewards for the "
            "same seeds and actions, so their results cannot be paired. Run them separately.",
        )


def _hash_behavior(agent: Agent, include_observations: bool) -> str:
    sim, rng, digest = agent.reference_simulator, np.random.default_rng(0), hashlib.sha256()
    for seed in range(_PROBE_EPISODES):
        sim.reset(seed)
        while not sim.done_reason and sim.steps < _PROBE_STEPS:
            reward = sim.step(int(rng.integers(sim.n_actions)))
            digest.update(repr((reward, sim.done_reason)).encode())
            if include_observations:
                digest.update(sim.obs.tobytes())
    return digest.hexdigest()
