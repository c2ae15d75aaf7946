"""Policies, and the task that rolls out one episode of a policy."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rl_simulator.envs.base import Simulator
from rl_simulator.protocol import Protocol
from rl_simulator.rollout.tasks import RolloutGenerator, Task, TaskResult
from rl_simulator.rollout.trajectory import TrajectoryRecorder


def select_greedy_action(sim: Simulator) -> RolloutGenerator[int]:
    """Return the action with the highest Q-value. A tie goes to the lowest index."""
    return int((yield sim.obs).argmax())


def select_epsilon_greedy_action(
    sim: Simulator, epsilon: float, rng: np.random.Generator | None
) -> RolloutGenerator[int]:
    """Return a uniformly random action with probability `epsilon`, and else the greedy action.

    Without `rng`, the action is always greedy.
    """
    if rng is not None and rng.random() < epsilon:
        return int(rng.integers(sim.n_actions))
    return (yield from select_greedy_action(sim))


def make_policy_rng(seed: int) -> np.random.Generator:
    """Return a generator that is independent of the environment's stream for the same `seed`."""
    return np.random.default_rng([seed, 1])


@dataclass(frozen=True)
class Policy:
    """Selects the actions of an episode.

    A subclass is a frozen dataclass that overrides `select_action`, or `run_episode` if it keeps
    state between steps. Both are generators: `q_values = yield sim.obs` requests inference.
    """

    @property
    def is_random(self) -> bool:
        """Whether the policy draws from `rng`, so that its episodes depend on the seed."""
        return False

    def select_action(
        self, sim: Simulator, rng: np.random.Generator, counters: Counter[str]
    ) -> RolloutGenerator[int]:
        """Return the index of the next action.

        Args:
            sim: The simulator, in the state in which to act.
            rng: The policy's random generator for this episode.
            counters: Totals that are added to the episode's result.
        """
        raise NotImplementedError(f"{type(self).__name__} must override select_action")

    def run_episode(
        self, sim: Simulator, rng: np.random.Generator, counters: Counter[str]
    ) -> RolloutGenerator[None]:
        """Step `sim` until the episode ends. The arguments are those of `select_action`."""
        while not sim.done_reason:
            sim.step((yield from self.select_action(sim, rng, counters)))


@dataclass(frozen=True)
class GreedyPolicy(Policy):
    """Selects the action with the highest Q-value."""

    def select_action(
        self, sim: Simulator, rng: np.random.Generator, counters: Counter[str]
    ) -> RolloutGenerator[int]:
        return select_greedy_action(sim)


@dataclass(frozen=True)
class EpsilonGreedyPolicy(Policy):
    """Selects a uniformly random action with probability `epsilon`, and else the greedy action."""

    epsilon: float

    @property
    def is_random(self) -> bool:
        return self.epsilon > 0

    def select_action(
        self, sim: Simulator, rng: np.random.Generator, counters: Counter[str]
    ) -> RolloutGenerator[int]:
        return select_epsilon_greedy_action(sim, self.epsilon, rng)


@dataclass(frozen=True)
class Episode(Task):
    """One complete episode of `policy` from `seed`. With `record`, the result lists the actions."""

    policy: Policy
    seed: int
    record: bool = False

    @classmethod
    def from_seed(cls, protocol: Protocol, policy: Policy, seed: int) -> Self:
        """Return the episode of `seed`. Seeds that give the same trajectory give equal tasks."""
        return cls(policy, seed if policy.is_random else protocol.get_canonical_seed(seed))

    def run(self, sim: Simulator) -> RolloutGenerator[TaskResult]:
        sim.reset(self.seed)
        counters = Counter[str]()
        recorder = TrajectoryRecorder(sim)
        coroutine = self.policy.run_episode(sim, make_policy_rng(self.seed), counters)
        response: Any = None
        while True:
            try:
                request = coroutine.send(response)
            except StopIteration:
                break
            recorder.record_step()
            response = yield request
        result = {**summarize_episode(sim), "sketch": recorder.compute_sketch(), **counters}
        return result | ({"actions": sim.history} if self.record else {})


def summarize_episode(sim: Simulator) -> TaskResult:
    """Return the score, length, end reason, action switch count and hash of a finished episode."""
    actions = np.array(sim.history, np.int64)
    trace = actions.tobytes() + sim.obs.tobytes() + str(sim.score).encode()
    return {
        "score": sim.score,
        "steps": sim.steps,
        "ending": sim.done_reason,
        "switches": int(np.count_nonzero(np.diff(actions))),
        "trace": hashlib.sha256(trace).hexdigest()[:12],
    }
