"""Pooling the sampled states of agents that share a protocol, and extending the pool in stages."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from diagnostics.clustering import join_clusters
from diagnostics.merged_rollouts import can_merge_rollouts
from diagnostics.state_reference import StateReference
from diagnostics.values import staging
from diagnostics.values.lineage import get_lineage
from diagnostics.values.reference_set import ReferenceMetadata, ReferenceSet
from diagnostics.values.scoring import ScoredStates
from diagnostics.values.tasks import EpisodeReturnsTask, decode_array
from q_agents import Agent
from rl_simulator import Runner, TaskResult

_MIN_EPSILON = 0.01
_MIN_STATES_PER_EPISODE = 4
_MAX_SAMPLING_RATE = 0.25
_ROLLOUT_STEPS_PER_EPISODE_STEP = 1


class MeasuredState(NamedTuple):
    """A state of a greedy episode, with the results of its two tasks."""

    agent: Agent
    state: StateReference
    inspection: TaskResult
    rollouts: TaskResult


@dataclass(frozen=True)
class _PooledState:
    source: str
    cluster: int
    step: int
    observation: np.ndarray
    returns: np.ndarray


class PoolBuilder:
    """The pooled states of `agents`, which share a protocol."""

    def __init__(
        self, agents: Sequence[Agent], measured: Sequence[MeasuredState], runner: Runner
    ) -> None:
        """Pool those of the `measured` states that belong to `agents`."""
        self._agents, self._runner = agents, runner
        self._measured = [entry for entry in measured if entry.agent in agents]
        self._states = [
            _PooledState(
                entry.agent.name,
                cluster,
                len(entry.state.actions),
                decode_array(entry.inspection["observation"]),
                np.mean(entry.rollouts["returns"], axis=1),
            )
            for entry, cluster in zip(self._measured, _join_episodes(self._measured), strict=True)
        ]
        self.extra_episodes = self.extra_steps = 0
        """The episodes and steps, of all agents, that `extend_pool` has added."""
        self.scored = self._score_states()

    def extend_pool(self, precision: float, repeats: int, noise: float, seed: int) -> None:
        """Add states of new episodes until the intervals are within ±`precision`.

        It also stops when the budget is spent. In a deterministic environment, the episodes take
        at least 1% random actions, which makes them independent samples.

        Args:
            precision: The requested half-width.
            repeats: The number of rollouts per new state and action.
            noise: The ε-greedy rate of those rollouts.
            seed: The source of the episodes' seeds.
        """
        agent_count = len(self._agents)
        is_stochastic = self._agents[0].reference_simulator.is_stochastic
        epsilon = noise or (0.0 if is_stochastic else _MIN_EPSILON)
        sampling_rate, cost = self._choose_sampling_rate(repeats, epsilon == noise)
        initial_steps = sum(entry.rollouts["steps"] for entry in self._measured) / agent_count
        budget = staging.get_step_budget(precision, initial_steps)
        rngs = [np.random.default_rng([seed, 3, index]) for index in range(agent_count)]
        for stage in itertools.count():
            width_ratio = staging.get_half_width(self.scored.comparison) / precision
            remaining_steps = budget - self.extra_steps / agent_count
            cluster_count = len({state.cluster for state in self._states})
            size = staging.PoolSize(agent_count, len(self._states), cluster_count)
            count = staging.plan_stage(stage, width_ratio, size, cost, remaining_steps)
            if not count:
                return
            self._add_episodes(
                [
                    (agent, EpisodeReturnsTask(task_seed, epsilon, sampling_rate, repeats, noise))
                    for agent, rng in zip(self._agents, rngs, strict=True)
                    for task_seed in rng.integers(2**31, size=count).tolist()
                ]
            )
            cost = staging.EpisodeCost(
                (len(self._states) - len(self._measured)) / self.extra_episodes,
                max(self.extra_steps / self.extra_episodes, 1),
            )

    def _choose_sampling_rate(
        self, repeats: int, shares_policy: bool
    ) -> tuple[float, staging.EpisodeCost]:
        """Return the rate at which an episode's rollouts cost as much as the episode.

        With `shares_policy`, the greedy action's rollout can merge into the episode at no cost.
        """
        sim = self._agents[0].reference_simulator
        is_free = shares_policy and repeats == 1 and can_merge_rollouts(sim)
        key = "non_greedy_steps" if is_free and not sim.is_stochastic else "steps"
        # A uniformly sampled step lies halfway through its episode on average.
        length = 1 + 2 * float(np.mean([len(entry.state.actions) for entry in self._measured]))
        rollouts = [entry.rollouts for entry in self._measured]
        steps = np.mean([r[key] / len(r["returns"][0]) for r in rollouts])
        state_steps = float(steps) * repeats
        rate = max(_ROLLOUT_STEPS_PER_EPISODE_STEP / state_steps, _MIN_STATES_PER_EPISODE / length)
        rate = min(rate, max(_MAX_SAMPLING_RATE, 1 / length))
        return rate, staging.EpisodeCost(rate * length, length * (1 + rate * state_steps))

    def _add_episodes(self, tasks: list[tuple[Agent, EpisodeReturnsTask]]) -> None:
        for (agent, _), result in zip(tasks, self._runner.run(tasks), strict=True):
            cluster = len(self._measured) + self.extra_episodes
            self._states += [
                _PooledState(
                    agent.name,
                    cluster,
                    state["step"],
                    decode_array(state["observation"]),
                    np.mean(state["returns"], axis=1),
                )
                for state in result["states"]
            ]
            self.extra_episodes += 1
            self.extra_steps += result["steps"]
        self.scored = self._score_states()

    def _score_states(self) -> ScoredStates:
        agents, states = self._agents, self._states
        reference = ReferenceSet(
            observations=np.array([state.observation for state in states]),
            returns=np.array([state.returns for state in states]),
            episode_ids=np.array([state.cluster for state in states]),
            sources=np.array([state.source for state in states]),
            steps=np.array([state.step for state in states]),
            action_names=np.array(agents[0].reference_simulator.action_names),
            metadata=ReferenceMetadata(
                protocol=agents[0].protocol, lineages=list(map(get_lineage, agents))
            ),
        )
        return ScoredStates.from_agents(reference, agents, self._runner.device)


def _join_episodes(measured: Sequence[MeasuredState]) -> list[int]:
    """Return cluster ids that join repeats of a trajectory, and all agents' episodes of a seed."""
    table = pd.DataFrame(
        {"agent": entry.agent.name, "seed": entry.state.seed, "cluster": entry.state.cluster}
        for entry in measured
    )
    # An agent with a single trajectory has one cluster per state, and so several per seed.
    table["index"] = table.groupby(["agent", "seed"])["cluster"].rank(method="dense")
    labelings = [
        table.groupby(columns).ngroup().to_numpy()
        for columns in (["agent", "cluster"], ["seed", "index"])
    ]
    if not all(labels.any() for labels in labelings):
        return [0] * len(table)
    return list(join_clusters(*labelings).tolist())
