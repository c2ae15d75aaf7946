"""The simulator of Atari games, built directly on `ALEInterface`."""

import functools
from typing import Any

import cv2
import numpy as np
from ale_py import ALEInterface, LoggerMode, roms

from rl_simulator.envs.base import Simulator
from rl_simulator.envs.preprocessing import FramePreprocessor, RamReader
from rl_simulator.envs.screen import ScreenReader
from rl_simulator.games import get_atari_roms
from rl_simulator.protocol import Protocol
from rl_simulator.utils.errors import require

# The test suite probes these games, so a run skips it. Others are probed once per process.
EXACT_GAMES = frozenset(
    "Assault BankHeist Breakout Freeway MsPacman Pong RoadRunner Seaquest SpaceInvaders".split()
)
# ALE leaves part of these games' state out of a clone, and repeated restores can crash it.
INEXACT_GAMES = frozenset("Koolaid MiniatureGolf Pitfall2 Qbert Tetris".split())
SYSTEM_RANDOM_SEED = 4753849
"""ALE 0.12.1's seed for the console's power-on state. Later releases derive it from `random_seed`
unless it is set, which changes the screens of Assault and Seaquest."""


@functools.cache
def probe_game(game: str, frame_skip: int, **env_kwargs: Any) -> bool:
    """Return whether ALE restores `game` exactly, from the initial state without no-ops."""
    protocol = Protocol.for_game(game, frame_skip=frame_skip, noop_max=0, env_kwargs=env_kwargs)
    return AtariSimulator(protocol, exact=False).probe_restore()


def _restores_exactly(protocol: Protocol) -> bool:
    if protocol.game in INEXACT_GAMES:
        return False
    is_listed = (
        protocol.game in EXACT_GAMES and protocol.frame_skip == 4 and not protocol.env_kwargs
    )
    return is_listed or probe_game(protocol.game, protocol.frame_skip, **protocol.env_kwargs)


class AtariSimulator(Simulator):
    """An ALE game. Frame skip and sticky actions are implemented here, so snapshots cover them."""

    def __init__(self, protocol: Protocol, exact: bool | None = None) -> None:
        super().__init__(protocol)
        self._is_exact = _restores_exactly(protocol) if exact is None else exact
        cv2.setNumThreads(1)
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.ale = ALEInterface()
        self.ale.setFloat("repeat_action_probability", 0.0)
        self.ale.setInt("random_seed", 0)
        self.ale.setInt("system_random_seed", SYSTEM_RANDOM_SEED)
        self._load_rom()
        is_full = protocol.env_kwargs.get("full_action_space")
        action_set = self.ale.getLegalActionSet() if is_full else self.ale.getMinimalActionSet()
        require(
            (protocol.actions or 0) <= len(action_set),
            f"{protocol.game} has {len(action_set)} actions, not {protocol.actions}.",
        )
        self.action_names = tuple(action.name for action in action_set[: protocol.actions])
        self._action_codes = [int(action.value) for action in action_set]
        has_fire = len(action_set) > 2 and action_set[1].name == "FIRE"
        self._fire_codes = self._action_codes[1:3] if protocol.fire_on_reset and has_fire else []
        self.obs_low, self.obs_high = np.array(0, np.uint8), np.array(255, np.uint8)
        self._preprocessor = (FramePreprocessor if protocol.has_screen else RamReader)(
            self.ale, protocol
        )
        self.obs_shape = self._preprocessor.obs_shape
        self._rgb_reader = ScreenReader(self.ale, is_grey=False)
        self._sticky_rng = np.random.default_rng(0)
        self._last_action_code = self.lives = 0
        self._restored_screen: np.ndarray | None = None  # Set after a restore, when ALE's is stale.
        # Store every no-op start right after the ROM load, since a restore may precede a reset.
        self._initial_states: list[tuple[Any, np.ndarray]] = []
        for _ in range(protocol.noop_max + 1 if self._is_exact else 0):
            self._initial_states.append(
                (self._save_env_state(), self._preprocessor.capture_frame(pooled=False))
            )
            self.ale.act(0)

    @property
    def restores_exactly(self) -> bool:
        return self._is_exact

    @property
    def is_stochastic(self) -> bool:
        return self.protocol.sticky > 0

    def _create_instance(self) -> "AtariSimulator":
        return AtariSimulator(self.protocol)

    def render(self) -> np.ndarray:
        return self._rgb_reader.convert_to_colours(self._get_raw_screen())

    def _get_raw_screen(self) -> np.ndarray:
        return (
            self._rgb_reader.read_screen()
            if self._restored_screen is None
            else self._restored_screen
        )

    def _load_rom(self) -> None:
        """Load the ROM. `reset_game` alone keeps part of the previous episode's memory."""
        self.ale.loadROM(str(roms.get_rom_path(get_atari_roms()[self.protocol.game])))
        for key, available, apply in (
            ("mode", self.ale.getAvailableModes(), self.ale.setMode),
            ("difficulty", self.ale.getAvailableDifficulties(), self.ale.setDifficulty),
        ):
            if (value := self.protocol.env_kwargs.get(key)) is not None:
                require(
                    value in available,
                    f"the {key} of {self.protocol.game} must be one of {available}, got {value}.",
                )
                apply(value)
        self.ale.reset_game()
        self._restored_screen = None

    def _reset_env(self, seed: int) -> None:
        noops = 1 + seed % self.protocol.noop_max if self.protocol.noop_max else 0
        if self._is_exact:
            env_state, frame = self._initial_states[noops]
            self._load_env_state(env_state)
        else:
            self._load_rom()
            for _ in range(noops):
                self.ale.act(0)
            frame = self._preprocessor.capture_frame(pooled=False)
        self._last_action_code = 0
        self._reseed_env(seed)
        self.score += self._restart_stack(self._fire_codes, frame)
        self.lives = self.ale.lives()
        if self.ale.game_over():
            self.done_reason = "game_over"

    def _step_env(self, action: int) -> float:
        reward, frame = self._emulate_step(self._action_codes[action])
        lives = self.ale.lives()
        self.life_lost = 0 < lives < self.lives
        if lives != self.lives:
            self.steps_since_reward = 0
        if self.life_lost and self.protocol.restart_on_life:
            reward += self._restart_stack([0, *self._fire_codes], frame)
            lives = self.ale.lives()
        else:
            self._push_frame(frame)
        self.lives = lives
        if self.ale.game_over():
            self.done_reason = "game_over"
        return float(reward)

    def _restart_stack(self, action_codes: list[int], frame: np.ndarray) -> int:
        """Take steps that the agent does not observe, refill the stack, and return the reward."""
        total = 0
        for code in action_codes:
            reward, frame = self._emulate_step(code)
            total += reward
        self._refill_stack(frame)
        return total

    def _emulate_step(self, code: int) -> tuple[int, np.ndarray]:
        """Repeat an action for `frame_skip` frames, and return the reward and the new frame."""
        act, frames, sticky = self.ale.act, self.protocol.frame_skip, self.protocol.sticky
        reward = 0
        for remaining in range(frames, 0, -1):
            if not sticky or self._sticky_rng.random() >= sticky:
                self._last_action_code = code
            reward += act(self._last_action_code)
            if remaining == 2:
                self._preprocessor.capture_previous_screen()
        self._restored_screen = None
        return reward, self._preprocessor.capture_frame(pooled=frames > 1)

    def _reseed_env(self, seed: int) -> None:
        if self.protocol.sticky:
            self._sticky_rng = np.random.default_rng(seed)

    def hash_state(self) -> int:
        sticky_state = None
        if self.protocol.sticky:
            sticky_state = (
                self._last_action_code,
                self._sticky_rng.bit_generator.state["state"]["state"],
            )
        return hash((self.obs.tobytes(), self.ale.cloneState().serialize(), sticky_state))

    def _save_env_state(self) -> Any:
        rng_state = self._sticky_rng.bit_generator.state
        return (
            self.ale.cloneState(),
            self._get_raw_screen(),
            self.lives,
            self._last_action_code,
            rng_state,
        )

    def _load_env_state(self, env_state: Any) -> None:
        (
            state,
            self._restored_screen,
            self.lives,
            self._last_action_code,
            self._sticky_rng.bit_generator.state,
        ) = env_state
        self.ale.restoreState(state)
