"""The Monte Carlo outcomes of holds, without simulating any step twice.

A hold's rollout continues from the longest shorter hold that is already simulated. In Atari, it
stops where it reaches a state that an earlier rollout reached at the same step.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel

from diagnostics.returns import get_return_horizon
from rl_simulator import Protocol, RolloutGenerator, Simulator, Snapshot, select_greedy_action

_MAX_RECORDED_ACTIONS = 1000
_MERGE_INTERVAL_STEPS = 8  # Hashing a state costs a tenth of a step.


class Outcome(BaseModel, frozen=True):
    """A rollout that holds the action for some steps and then follows the greedy policy."""

    discounted_return: float
    steps: int
    actions: list[int]
    """The first 1000 actions, for plotting. Empty in Atari."""

    @classmethod
    def from_rewards(
        cls, protocol: Protocol, rewards: Sequence[float], actions: Sequence[int] = ()
    ) -> "Outcome":
        """Build an outcome from raw `rewards`, transformed and discounted as in training."""
        total, discount, gamma = 0.0, 1.0, protocol.discount
        for reward in rewards:
            total += discount * protocol.transform_reward(reward)
            discount *= gamma
        return cls(
            discounted_return=total,
            steps=len(rewards),
            actions=list(actions[:_MAX_RECORDED_ACTIONS]),
        )


class Prefix(NamedTuple):
    """The first steps of a rollout: their raw rewards, and the state after them."""

    rewards: list[float]
    snapshot: Snapshot


class OutcomeEstimator:
    """Rolls out holds of one action from one query state, under one random stream.

    Args:
        sim: The simulator, whose state is overwritten.
        start: The query state.
        action: The held action.
        hold_prefixes: Holds that are already simulated.
    """

    def __init__(
        self, sim: Simulator, start: Snapshot, action: int, hold_prefixes: Sequence[Prefix] = ()
    ) -> None:
        self._sim, self._start, self._action = sim, start, action
        self._horizon = get_return_horizon(sim.protocol)
        self._hold_prefixes = [Prefix([], start), *hold_prefixes]
        # Only there does `hash_state` cover the complete state.
        self._can_merge = sim.protocol.is_atari and sim.restores_exactly
        self._rewards_by_state: dict[tuple[int, int], list[float]] = {}
        """For a step index and a state hash, the rewards of the first rollout that reached it."""

    def estimate_hold(self, hold_steps: int) -> RolloutGenerator[Outcome]:
        """Return the outcome of holding for `hold_steps`, within the return horizon."""
        sim, hold_steps = self._sim, min(hold_steps, self._horizon)
        rewards, snapshot = max(
            (prefix for prefix in self._hold_prefixes if len(prefix.rewards) <= hold_steps),
            key=lambda prefix: len(prefix.rewards),
        )
        sim.restore(snapshot)
        rewards = list(rewards)
        while len(rewards) < hold_steps and not (rewards and sim.terminal):
            rewards.append(sim.step(self._action))
        self._hold_prefixes.append(Prefix(list(rewards), sim.snapshot()))
        return (yield from self._continue_greedily(rewards))

    def estimate_policy(self, prefix: Prefix) -> RolloutGenerator[Outcome]:
        """Return the outcome of the greedy policy, given the `prefix` of its rollout."""
        if len(prefix.rewards) > self._horizon:
            return (yield from self.estimate_hold(0))
        self._sim.restore(prefix.snapshot)
        return (yield from self._continue_greedily(list(prefix.rewards)))

    def _continue_greedily(self, rewards: list[float]) -> RolloutGenerator[Outcome]:
        """Extend `rewards` to a terminal step or the return horizon, past any time limit."""
        sim = self._sim
        # The query state itself can follow a lost life, which does not end this rollout.
        while len(rewards) < self._horizon and not (rewards and sim.terminal):
            if self._can_merge and len(rewards) % _MERGE_INTERVAL_STEPS == 0:
                key = len(rewards), sim.hash_state()
                earlier_rewards = self._rewards_by_state.setdefault(key, rewards)
                if earlier_rewards is not rewards:
                    rewards += earlier_rewards[len(rewards) :]
                    break
            rewards.append(sim.step((yield from select_greedy_action(sim))))
        actions = [] if sim.protocol.is_atari else sim.history[len(self._start.history) :]
        return Outcome.from_rewards(sim.protocol, rewards, actions)
