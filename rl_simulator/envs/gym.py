"""The simulator of Gymnasium environments with discrete actions."""

import copy
import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rl_simulator.env_kwargs import format_env_kwargs
from rl_simulator.envs.base import Simulator
from rl_simulator.envs.randomness import RandomStreams, replace_entropy
from rl_simulator.games import ACTION_NAMES
from rl_simulator.protocol import Protocol
from rl_simulator.utils.errors import InputError, require
from rl_simulator.utils.fingerprints import fingerprint_code

EnvFactory = Callable[..., gymnasium.Env[Any, Any]]
_MAX_REWARD = float(np.finfo(np.float32).max)
_NOISE_PROBE_STEPS = 2000
_NOISE_PROBE_EPISODES = 50
_RESET_PROBE_STEPS = 30
_RESET_PROBE_EPISODES = 8


def list_env_layers(env: gymnasium.Env[Any, Any]) -> list[gymnasium.Env[Any, Any]]:
    """Return the wrappers of `env` from the outermost inwards, and then the environment."""
    return [env, *list_env_layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def _is_stock_environment(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether `env` is one of Gymnasium's own, with only the wrappers that `make` adds."""
    *wrappers, base_env = list_env_layers(env)
    standard = gymnasium.wrappers
    defaults = standard.OrderEnforcing, standard.PassiveEnvChecker, standard.TimeLimit
    return (
        type(base_env).__module__.startswith("gymnasium.envs.")
        and all(type(wrapper) in defaults for wrapper in wrappers)
        and not any(callable(value) for value in vars(base_env).values())
    )


@dataclass
class GymSimulatorFactory:
    """Creates simulators of one environment, and caches the results of probing it."""

    protocol: Protocol
    make_env: EnvFactory

    def __call__(self) -> "GymSimulator":
        return GymSimulator(self)

    @functools.cached_property
    def restores_exactly(self) -> bool:
        try:
            return self().probe_restore(segment_count=30)
        except Exception:  # A failed copy can raise anything, at once or at the copy's next step.
            return False

    @functools.cached_property
    def is_stochastic(self) -> bool:
        sim, rng = self(), np.random.default_rng(0)
        remaining_steps = _NOISE_PROBE_STEPS
        for seed in range(_NOISE_PROBE_EPISODES):
            sim.reset(seed)
            before = sim.serialize_random_state()
            while not sim.done_reason and sim.steps < min(remaining_steps, _NOISE_PROBE_STEPS // 2):
                sim.step(int(rng.integers(sim.n_actions)))
            if sim.serialize_random_state() != before:
                return True
            remaining_steps -= sim.steps
            if not remaining_steps:
                break
        return False

    @functools.cached_property
    def has_unseeded_reset(self) -> bool:
        """Whether `reset` creates a generator from entropy, whatever its seed."""
        states = []
        for sim in (self(), self()):  # A first reset can differ from later ones, as in MinAtar.
            sim.reset_raw_env(0)
            states.append(sim.serialize_random_state())
        return states[0] != states[1]

    @functools.cached_property
    def has_incomplete_reset(self) -> bool:
        """Whether state survives `reset`, as the last action does in MinAtar."""
        sim, rng = self(), np.random.default_rng(0)
        sim.isolates_episodes = False
        digests = set()
        for _ in range(_RESET_PROBE_EPISODES):
            sim.reset(0)
            digests.add(fingerprint_code(sim.env))
            while not sim.done_reason and sim.steps < _RESET_PROBE_STEPS:
                sim.step(int(rng.integers(sim.n_actions)))
        return len(digests) > 1


class GymSimulator(Simulator):
    """Box observations keep their shape. Others are flattened: Discrete becomes one-hot."""

    def __init__(self, factory: GymSimulatorFactory) -> None:
        super().__init__(factory.protocol)
        self._factory, protocol = factory, factory.protocol
        self._was_truncated = self._is_used = False
        try:
            self.env = self._create_env()
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"{protocol.game} cannot start: {error}") from None
        except Exception as error:  # A constructor can raise anything for a bad argument.
            if not protocol.env_kwargs:
                raise
            raise InputError(
                f"cannot create {protocol.game} with {format_env_kwargs(protocol.env_kwargs)} "
                f"(`env_kwargs`): {type(error).__name__}: {str(error).partition(' was raised')[0]}"
            ) from error
        self.is_stock = _is_stock_environment(self.env)
        """A stock environment draws from `np_random` only, so its steps need no isolation."""
        actions = self.env.action_space
        if not isinstance(actions, spaces.Discrete):
            raise InputError(
                f"{protocol.game} has the action space {type(actions).__name__}; "
                "a Q-function needs discrete actions, not continuous or compound ones."
            )
        self._first_action = int(actions.start)
        indices = tuple(str(index) for index in range(actions.n))
        self.action_names = ACTION_NAMES.get(protocol.game, indices)
        self._space = self.env.observation_space
        self._flatten = not (isinstance(self._space, spaces.Box) and self._space.shape)
        try:
            box = spaces.flatten_space(self._space) if self._flatten else self._space
        except (NotImplementedError, TypeError, ValueError):
            box = self._space
        if not isinstance(box, spaces.Box):
            raise InputError(
                f"the observation space of {protocol.game} ({type(self._space).__name__}) cannot "
                "be flattened to an array of fixed size: add a wrapper that returns a Box."
            )
        self._dtype = np.uint8 if box.dtype == np.uint8 else np.float32
        self.obs_shape = box.shape
        with np.errstate(over="ignore"):
            self.obs_low, self.obs_high = box.low.astype(self._dtype), box.high.astype(self._dtype)

    def _create_env(self) -> gymnasium.Env[Any, Any]:
        """Build the environment from seed 0, so that a random layout is equal in all instances."""
        self._streams = RandomStreams()
        with self._streams.activate_streams(include_globals=True), replace_entropy(0):
            self._streams.seed_all(0, include_globals=True)
            return self._factory.make_env(**copy.deepcopy(dict(self.protocol.env_kwargs)))

    @property
    def restores_exactly(self) -> bool:
        return self._factory.restores_exactly

    @property
    def is_stochastic(self) -> bool:
        return self._factory.is_stochastic

    def _create_instance(self) -> "GymSimulator":
        return self._factory()

    def render(self) -> np.ndarray | None:
        return np.asarray(self.env.render()) if self.env.render_mode == "rgb_array" else None

    def _convert_observation(self, raw: Any) -> np.ndarray:
        try:
            obs = np.array(spaces.flatten(self._space, raw) if self._flatten else raw, self._dtype)
        except (LookupError, OverflowError, TypeError, ValueError) as error:
            raise self._build_error(f"an observation outside its space ({error})") from error
        if self._dtype is np.float32 and not np.isfinite(obs).all():
            raise self._build_error("a non-finite observation")
        return obs

    def _build_error(self, value_description: str) -> InputError:
        return InputError(
            f"{self.protocol.game} returned {value_description} at step {self.steps} "
            f"of the episode with seed {self.seed}."
        )

    def _isolate_generators(self) -> AbstractContextManager[None]:
        return (
            nullcontext()
            if self.is_stock
            else self._streams.activate_streams(self._streams.uses_globals)
        )

    def serialize_random_state(self) -> str:
        """Return the state of every generator that the environment can draw from."""
        if self.is_stock:
            return repr(self.env.unwrapped.np_random.bit_generator.state)
        self._streams.discover_generators(self.env)
        return self._streams.serialize_states()

    def reset_raw_env(self, seed: int) -> Any:
        """Seed every generator, reset the environment, and return its raw observation."""
        if self.is_stock:
            return self.env.reset(seed=seed)[0]
        self._discover_generators()
        with self._streams.activate_streams(include_globals=True), replace_entropy(seed):
            self._seed_generators(seed, include_globals=True)
            raw = self.env.reset(seed=seed)[0]
            self._streams.discover_generators(self.env, rescan_classes=True)
        return raw

    def _reset_env(self, seed: int) -> None:
        may_leak = self._is_used and self.isolates_episodes and not self.is_stock
        if may_leak and self._factory.has_incomplete_reset:
            self.env = self._create_env()
        self._was_truncated, self._is_used = False, True
        self._refill_stack(self._convert_observation(self.reset_raw_env(seed)))
        if not self.is_stock and self._factory.has_unseeded_reset:
            self._reseed_env(seed + 2**63)  # Not the stream that the reset has already drawn from.

    def _set_state(self, state: Sequence[float]) -> None:
        game, base_env = self.protocol.game, self.env.unwrapped
        current_state = getattr(base_env, "state", None)
        if (
            current_state is None
            or np.shape(current_state) != self.obs.shape
            or not np.allclose(current_state, self.obs)
        ):
            super()._set_state(state)
        require(
            (len(state),) == self.obs_shape,
            f"a state of {game} has {self.obs.size} values, got {len(state)}.",
        )
        obs = np.array(state, self._dtype)
        for index, (low, high) in enumerate(zip(self.obs_low, self.obs_high, strict=True)):
            require(
                np.isfinite(obs[index]) and low <= obs[index] <= high,
                f"value {index + 1} of the state is {state[index]:g}, "
                f"outside {game}'s range [{low:g}, {high:g}].",
            )
        base_env.state = np.array(state, np.float64)  # type: ignore[attr-defined]
        self._refill_stack(obs)

    def _step_env(self, action: int) -> float:
        try:
            with self._isolate_generators():
                raw, reward, terminated, truncated, _ = self.env.step(self._first_action + action)
        except Exception as error:  # The user's environment can raise anything.
            if not self._was_truncated and self.steps <= self.protocol.max_steps:
                raise
            raise InputError(
                f"{self.protocol.game} cannot step past its truncation (step {self.steps} raised "
                f"{error!r}), which a Monte Carlo return requires. If the task ends there, return "
                "terminated=True."
            ) from error
        try:
            value = float(reward.item() if isinstance(reward, np.ndarray) else reward)
        except (TypeError, ValueError):
            raise self._build_error(f"a non-numeric reward ({type(reward).__name__})") from None
        if not abs(value) <= _MAX_REWARD:
            raise self._build_error(f"the reward {value}, which is not a finite float32,")
        self._push_frame(self._convert_observation(raw))
        if terminated or truncated:
            self.done_reason = "game_over" if terminated else "cap"
            self._was_truncated = not terminated
        return value

    def _reseed_env(self, seed: int) -> None:
        if self.is_stock:
            self.env.unwrapped.np_random = np.random.default_rng(seed)
            return
        self._discover_generators()
        with self._isolate_generators():
            self._seed_generators(seed, self._streams.uses_globals)

    def _discover_generators(self) -> None:
        _ = self.env.unwrapped.np_random  # Created from entropy on first use, so create it now.
        self._streams.discover_generators(self.env)

    def _seed_generators(self, seed: int, include_globals: bool) -> None:
        self._streams.seed_all(seed, include_globals)
        # `np_random` gets the stream that Gymnasium gives it, in place: it may have aliases.
        bit_generator: Any = getattr(self.env.unwrapped.np_random, "bit_generator", None)
        if type(bit_generator).__name__ == "PCG64":
            bit_generator.state = np.random.PCG64(seed).state

    def _save_env_state(self) -> Any:
        return self._streams.copy_env(self.env), self._streams.states, self._was_truncated

    def _load_env_state(self, env_state: Any) -> None:
        env, self._streams.states, self._was_truncated = env_state
        self._is_used = True
        if not self.is_stock:
            self._streams.discover_generators(env)
        self.env = self._streams.copy_env(env)
