"""Detecting that a model was trained on other observations than the environment returns."""

from dataclasses import dataclass

import numpy as np

from q_agents.importers.sb3.vec_normalize import NormalizationStatistics
from q_agents.networks import UNBOUNDED
from rl_simulator import InputError, Simulator, require

_MISMATCH_RATIO = 10


@dataclass(frozen=True)
class ObservationRecord:
    """What a Stable-Baselines3 zip stores about its observations, as flat arrays or None."""

    low: np.ndarray | None
    high: np.ndarray | None
    last_input: np.ndarray | None
    """The network's last input during training, one per parallel environment."""
    last_raw: np.ndarray | None
    """Under VecNormalize, `last_input` before normalization; otherwise the preceding input."""
    from_gymnasium: bool
    shape: tuple[int, ...]

    def check_bounds(self, simulator: Simulator) -> None:
        """Raise `InputError` if the stored bounds differ from those of `simulator`."""
        if self.low is None or self.high is None or simulator.protocol.is_atari:
            return
        game = simulator.protocol.game
        # LunarLander's declared bounds changed twice while its observations stayed the same.
        if game.startswith("LunarLander") and (
            self.high[0] == 1.5 or (np.isinf(self.high).all() and not self.from_gymnasium)
        ):
            return
        stored = np.stack([self.low, self.high])
        actual = np.stack([simulator.obs_low.ravel(), simulator.obs_high.ravel()]).astype(float)
        clipped_stored, clipped_actual = np.clip([stored, actual], -UNBOUNDED, UNBOUNDED)
        is_equal = np.isclose(clipped_stored, clipped_actual, rtol=1e-4).all(0)
        if not is_equal.all():
            index = int(is_equal.argmin())
            raise InputError(
                f"its stored observation bounds differ from {game}'s (feature {index}: "
                f"[{stored[0, index]:g}, {stored[1, index]:g}], not [{actual[0, index]:g}, "
                f"{actual[1, index]:g}]), as after an observation wrapper. Pass the wrapped "
                "environment as `game`: a factory, or a registered module:Env-v0."
            )

    def check_normalization(self, statistics: NormalizationStatistics | None) -> None:
        """Raise `InputError` if the last observations contradict `statistics` or their absence."""
        if self.low is None or self.high is None or self.last_input is None:
            return
        if self.last_raw is None or self.last_raw.shape != self.last_input.shape:
            return
        inputs, raw = (x.reshape(-1, self.low.size) for x in (self.last_input, self.last_raw))
        if statistics is None or statistics.mean is None:
            # The margin tolerates environments that slightly exceed their declared bounds.
            margin = (self.high - self.low) / 10
            require(
                ((raw < self.low) | (raw > self.high)).any()
                or not ((inputs < self.low - margin) | (inputs > self.high + margin)).any(),
                "its last training input lies outside its observation bounds, as under "
                "VecNormalize: put the file that VecNormalize.save wrote beside the zip.",
            )
            return
        limit = statistics.clip_obs
        normalized = np.clip((raw - statistics.mean) / statistics.std, -limit, limit)
        require(
            np.abs(inputs - normalized).sum() <= _MISMATCH_RATIO * np.abs(inputs - raw).sum() + 0.1,
            f"its last training input was not normalized with {statistics.path}. Move that file "
            "away if it belongs to another model.",
        )
