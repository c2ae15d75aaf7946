"""The simulator base class: counters, the frame stack, episode limits, snapshots and replay."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np

from rl_simulator.protocol import Protocol, require_same_protocol
from rl_simulator.utils.errors import InputError, require

DoneReason = Literal["game_over", "cap", "stall"]
_SNAPSHOT_ATTRIBUTES = (
    "obs",
    "age",
    "steps",
    "score",
    "steps_since_reward",
    "life_lost",
    "done_reason",
)


@dataclass(frozen=True)
class Snapshot:
    """The complete state of an episode. It can be restored repeatedly, and in any process."""

    protocol: Protocol
    seed: int
    initial_state: tuple[float, ...] | None
    history: tuple[int, ...]
    attributes: tuple[Any, ...]
    env_state: Any
    """The environment's state, or None if only a replay restores it exactly."""


class Simulator(ABC):
    """One environment under one protocol. After `reset`, the attributes hold the current state."""

    action_names: tuple[str, ...]
    obs_shape: tuple[int, ...]
    obs_low: np.ndarray
    obs_high: np.ndarray

    obs: np.ndarray
    """The observation, of shape `obs_shape`. Each step creates a new array, so it needs no copy."""
    age: int
    """Steps since the frame stack was last refilled."""
    steps: int
    score: float
    """The sum of raw rewards since `reset`, over all lives."""
    steps_since_reward: int
    """Steps since the last reward or change of lives."""
    life_lost: bool
    done_reason: DoneReason | None
    """`game_over` (termination), `cap` (time limit) or `stall` (no-reward timeout); else None.

    `step` can continue past `cap` and `stall`.
    """

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        self.isolates_episodes = True
        """Whether an environment whose `reset` keeps state is rebuilt for each episode."""
        self.seed = 0
        self.history: list[int] = []
        """The actions since `reset`; a `reseed(n)` is kept as `-1 - n`."""
        self._initial_state: tuple[float, ...] | None = None
        self._fork: Simulator | None = None

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return len(self.action_names)

    def reset(self, seed: int, state: Sequence[float] | None = None) -> np.ndarray:
        """Start an episode, and return its first observation.

        Args:
            seed: Determines the episode, together with the actions.
            state: An initial state vector, for an environment that observes its whole state.
        """
        require(seed >= 0, f"`seed` must be >= 0, got {seed}.")
        self.seed, self.history = seed, []
        self._initial_state = None if state is None else tuple(state)
        self.steps = self.steps_since_reward = 0
        self.score, self.life_lost, self.done_reason = 0.0, False, None
        self._reset_env(seed)
        if state is not None:
            self._set_state(state)
        return self.obs

    def step(self, action: int) -> float:
        """Take the action with index `action`, and return its raw reward."""
        if self.done_reason == "game_over":
            raise RuntimeError("the episode has terminated: reset or restore the simulator first")
        if not 0 <= action < len(self.action_names):
            raise InputError(f"action must be between 0 and {self.n_actions - 1}, got {action}.")
        self.history.append(action)
        self.steps += 1
        self.steps_since_reward += 1
        self.done_reason = None
        reward = self._step_env(action)
        if reward:
            self.score += reward
            self.steps_since_reward = 0
        if self.done_reason is None:
            timeout = self.protocol.stall_steps
            if self.steps >= self.protocol.max_steps:
                self.done_reason = "cap"
            elif timeout and self.steps_since_reward >= timeout:
                self.done_reason = "stall"
        return reward

    @property
    def terminal(self) -> bool:
        """Whether the last step ended the return that the agent was trained to predict."""
        return self.done_reason == "game_over" or bool(
            self.life_lost and self.protocol.life_terminal
        )

    def reseed(self, seed: int) -> None:
        """Reseed the environment's randomness, which `restore` would otherwise repeat."""
        self.history.append(-1 - seed)
        self._reseed_env(seed)

    def replay(self, history: Iterable[int]) -> None:
        """Apply the entries of another simulator's `history`."""
        for entry in history:
            if entry < 0:
                self.reseed(-1 - entry)
            else:
                self.step(entry)

    def snapshot(self) -> Snapshot:
        """Return the current state, for `restore`."""
        return self._build_snapshot(self._save_env_state() if self.restores_exactly else None)

    def _build_snapshot(self, env_state: Any) -> Snapshot:
        attributes = tuple(getattr(self, name) for name in _SNAPSHOT_ATTRIBUTES)
        return Snapshot(
            self.protocol,
            self.seed,
            self._initial_state,
            tuple(self.history),
            attributes,
            env_state,
        )

    def restore(self, snapshot: Snapshot) -> None:
        """Restore `snapshot`: directly if that is exact, and otherwise by replay from its seed."""
        if snapshot.protocol is not self.protocol:
            require_same_protocol([self.protocol, snapshot.protocol])
        if snapshot.env_state is None:
            self.reset(snapshot.seed, snapshot.initial_state)
            self.replay(snapshot.history)
            require(
                np.array_equal(self.obs, snapshot.attributes[0]),
                f"{self.protocol.game} can be neither copied nor replayed: draw all of its "
                "randomness from seedable generators, and reset all of its state in reset().",
            )
        else:
            self.seed, self._initial_state = snapshot.seed, snapshot.initial_state
            self.history = list(snapshot.history)
            for name, value in zip(_SNAPSHOT_ATTRIBUTES, snapshot.attributes, strict=True):
                setattr(self, name, value)
            self._load_env_state(snapshot.env_state)

    def fork(self, snapshot: Snapshot | None = None) -> "Simulator":
        """Return a second simulator in the current state or `snapshot`. All calls reuse it."""
        self._fork = self._fork or self._create_instance()
        self._fork.restore(snapshot or self.snapshot())
        return self._fork

    def probe_restore(self, segment_count: int = 200, length: int = 3) -> bool:
        """Return whether a direct restore reproduces an uninterrupted rollout. Resets the episode.

        Segments of `length` random actions are repeated in shuffled order, because some faults
        appear only when a restore crosses two phases of an episode.
        """
        rng = np.random.default_rng(0)

        def run_segment(actions: list[int]) -> list[tuple[Any, ...]]:
            trace: list[tuple[Any, ...]] = []
            for action in actions:
                if self.done_reason != "game_over":
                    trace.append((self.step(action), self.terminal, self.hash_state()))
            return trace

        self.reset(0)
        recorded = []
        for index, actions in enumerate(
            rng.integers(self.n_actions, size=(segment_count, length)).tolist()
        ):
            if self.done_reason:
                self.reset(index)
            recorded.append(
                (self._build_snapshot(self._save_env_state()), actions, run_segment(actions))
            )
        for index in rng.permutation(segment_count):
            snapshot, actions, expected = recorded[index]
            self.restore(snapshot)
            if run_segment(actions) != expected:
                return False
        return True

    def hash_state(self) -> int:
        """Return a hash of the observable state."""
        return hash(self.obs.tobytes())

    def _push_frame(self, frame: np.ndarray) -> None:
        self.age += 1
        self.obs = frame if self.protocol.stack == 1 else np.concatenate((self.obs[1:], frame))

    def _refill_stack(self, frame: np.ndarray) -> None:
        self.age = 0
        older = frame if self.protocol.stack_fill == "repeat" else np.zeros_like(frame)
        self.obs = np.concatenate([older] * (self.protocol.stack - 1) + [frame])

    def _set_state(self, state: Sequence[float]) -> None:
        raise InputError(
            f"{self.protocol.game} has no vector state to set: query a `step` instead."
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a simulator cannot be copied or pickled: use snapshot() and restore()")

    @property
    @abstractmethod
    def restores_exactly(self) -> bool:
        """Whether snapshots hold the environment's state; if not, `restore` replays."""

    @property
    @abstractmethod
    def is_stochastic(self) -> bool:
        """Whether steps draw random numbers, so that `reseed` changes what follows."""

    @abstractmethod
    def _create_instance(self) -> "Simulator": ...

    @abstractmethod
    def render(self) -> np.ndarray | None:
        """Return the screen as (height, width, 3) uint8 RGB, or None if there is none."""

    @abstractmethod
    def _reset_env(self, seed: int) -> None:
        """Reset the environment and fill the frame stack."""

    @abstractmethod
    def _step_env(self, action: int) -> float:
        """Take one step, update `obs`, `life_lost` and `done_reason`, and return the reward."""

    @abstractmethod
    def _reseed_env(self, seed: int) -> None: ...

    @abstractmethod
    def _save_env_state(self) -> Any: ...

    @abstractmethod
    def _load_env_state(self, env_state: Any) -> None: ...
