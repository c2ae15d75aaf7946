"""Monte Carlo rollouts that are simulated once wherever they coincide.

Many actions of an Atari state lead to the same emulator state a few steps later. The rollouts of
one scheduler advance in windows of a few steps. Those that enter a window in the same state, and
take the same random actions in it, share its simulation. The returns are bit-identical to those of
`estimate_monte_carlo_return`.
"""

import sys
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from diagnostics.returns import get_return_horizon
from rl_simulator import (
    RolloutGenerator,
    Simulator,
    Snapshot,
    make_policy_rng,
    select_greedy_action,
)

_NO_LIMIT = sys.maxsize
_WINDOW_STEPS = 8
_FIRST_WINDOW_STEPS = 2  # Most branches that merge do so within two steps.


def can_merge_rollouts(sim: Simulator) -> bool:
    """Return whether `hash_state` covers the complete state: in Atari with exact restores."""
    return sim.protocol.is_atari and sim.restores_exactly


class RandomActions:
    """The random actions of an ε-greedy policy by step. They do not depend on the states."""

    def __init__(self, seed: int, epsilon: float, action_count: int, first_step: int) -> None:
        """`first_step` is the index, within the episode, of the policy's first step."""
        self._rng, self._epsilon = make_policy_rng(seed), epsilon
        self._action_count, self._first_step = action_count, first_step
        self._actions: list[int | None] = []

    def get_action(self, step: int) -> int | None:
        """Return the random action at `step`, or None if the policy is greedy there."""
        index = step - self._first_step
        while self._epsilon and len(self._actions) <= index:
            is_random = self._rng.random() < self._epsilon
            self._actions.append(int(self._rng.integers(self._action_count)) if is_random else None)
        return self._actions[index] if self._epsilon else None


@dataclass(eq=False)
class Rollout:
    """A rollout of a `RolloutScheduler`. Its fields are final once the scheduler has finished."""

    snapshot: Snapshot | None
    """The current state, which merged rollouts share. None after the last step."""
    start_step: int
    end_step: int
    initial_actions: Sequence[int]
    random_actions: RandomActions | None
    env_seed: int | None
    """The seed of the environment's noise. None once it is applied."""
    discounted_return: float = 0.0
    discount: float = 1.0
    simulated_steps: int = 0
    """A shared step is counted for the rollout that was added first."""

    def get_forced_action(self, step: int) -> int | None:
        """Return the initial or random action at `step`, or None for the greedy action."""
        if (index := step - self.start_step) < len(self.initial_actions):
            return self.initial_actions[index]
        return self.random_actions.get_action(step) if self.random_actions else None


class RolloutScheduler:
    """Runs rollouts that start within one episode, from the current state of a simulator.

    Unless `can_merge_rollouts`, they run one after the other.
    """

    def __init__(self, sim: Simulator) -> None:
        self._sim, self._step = sim, sim.steps
        self._can_merge = can_merge_rollouts(sim)
        self._horizon = get_return_horizon(sim.protocol)
        self._branch_point = sim.snapshot()
        self._loaded_snapshot: Snapshot | None = self._branch_point
        self._next_window_steps = _WINDOW_STEPS
        self._episode: Rollout | None = None
        self._active: list[Rollout] = []

    def add_rollout(
        self,
        initial_actions: Sequence[int],
        random_actions: RandomActions | None = None,
        env_seed: int | None = None,
    ) -> Rollout:
        """Add a rollout that takes `initial_actions` and then follows the agent's policy.

        It starts in the simulator's original state, or where `advance_episode` last stopped.
        Without `random_actions` the policy is greedy. Without `env_seed` the environment's noise
        continues from that state.
        """
        if self._can_merge and not self._sim.is_stochastic:
            env_seed = None
        end_step = self._step + max(self._horizon, len(initial_actions))
        rollout = Rollout(
            self._branch_point, self._step, end_step, initial_actions, random_actions, env_seed
        )
        self._active.append(rollout)
        self._next_window_steps = _FIRST_WINDOW_STEPS
        return rollout

    def start_episode(self, random_actions: RandomActions) -> Rollout:
        """Add the episode itself, before any rollout, so that rollouts can merge into it."""
        self._episode = Rollout(self._branch_point, self._step, _NO_LIMIT, (), random_actions, None)
        self._active.append(self._episode)
        return self._episode

    def advance_episode(self, step: int) -> RolloutGenerator[np.ndarray | None]:
        """Run to the episode's `step`. Return its observation, or None if the episode has ended."""
        assert self._episode is not None
        yield from self._run_until(step)
        if self._episode.snapshot is None:
            return None
        self._branch_point = self._episode.snapshot
        self._load_snapshot(self._branch_point)
        return None if self._sim.done_reason else self._sim.obs

    def finish_rollouts(self) -> RolloutGenerator[None]:
        """Run every rollout to its end."""
        yield from self._run_until(_NO_LIMIT)

    def _run_until(self, last_step: int) -> RolloutGenerator[None]:
        while self._active and self._step < last_step:
            if self._can_merge:
                yield from self._run_window(min(last_step, self._step + self._next_window_steps))
            else:
                for rollout in self._active:
                    stop = last_step if rollout is self._episode else _NO_LIMIT
                    yield from self._simulate_group([rollout], stop, {})
                self._step = last_step
            self._active = [rollout for rollout in self._active if rollout.snapshot]

    def _run_window(self, stop: int) -> RolloutGenerator[None]:
        steps = range(self._step, stop)
        groups: dict[Hashable, list[Rollout]] = defaultdict(list)
        for rollout in self._active:
            forced_actions = tuple(map(rollout.get_forced_action, steps))
            groups[id(rollout.snapshot), rollout.env_seed, forced_actions].append(rollout)
        # The episode runs first, so a merged group keeps the episode's timeout counters.
        snapshots: dict[int, Snapshot] = {}
        for group in groups.values():
            yield from self._simulate_group(group, stop, snapshots)
        self._step, self._next_window_steps = steps.stop, _WINDOW_STEPS

    def _simulate_group(
        self, group: list[Rollout], stop: int, snapshots: dict[int, Snapshot]
    ) -> RolloutGenerator[None]:
        """Advance rollouts with equal states and forced actions to the step `stop`.

        `snapshots` holds the states that other groups have reached at that step, by their hashes.
        """
        sim, first, gamma = self._sim, group[0], self._sim.protocol.discount
        assert first.snapshot is not None
        self._load_snapshot(first.snapshot)
        self._loaded_snapshot = None
        if first.env_seed is not None:
            sim.reseed(first.env_seed)
        for rollout in group:
            rollout.snapshot = rollout.env_seed = None
        end_step = min(rollout.end_step for rollout in group)
        while group and (step := sim.steps) < stop:
            if (action := group[0].get_forced_action(step)) is None:
                action = yield from select_greedy_action(sim)
            group[0].simulated_steps += 1
            reward = sim.protocol.transform_reward(sim.step(action))
            for rollout in group:
                rollout.discounted_return += rollout.discount * reward
                rollout.discount *= gamma
            if sim.done_reason or sim.terminal or sim.steps >= end_step:
                group = [rollout for rollout in group if not self._has_ended(rollout)]
        if group:
            state_hash = sim.hash_state()
            if state_hash not in snapshots:
                snapshots[state_hash] = self._loaded_snapshot = sim.snapshot()
            for rollout in group:
                rollout.snapshot = snapshots[state_hash]

    def _has_ended(self, rollout: Rollout) -> bool:
        if rollout is self._episode:
            return self._sim.done_reason is not None
        return self._sim.terminal or self._sim.steps >= rollout.end_step

    def _load_snapshot(self, snapshot: Snapshot) -> None:
        if snapshot is not self._loaded_snapshot:
            self._sim.restore(snapshot)
            self._loaded_snapshot = snapshot
