"""Fixed-size MinHash sketches of trajectories, from which repeated episodes are detected."""

import zlib
from array import array

import numpy as np

from rl_simulator.envs.base import Simulator

SKETCH_SIZE = 32
"""The number of 16-bit MinHash values in a sketch."""
_WINDOW_LENGTH = 8
_MULTIPLIERS = np.random.SeedSequence(0).generate_state(SKETCH_SIZE + 1, np.uint64) | np.uint64(1)


class TrajectoryRecorder:
    """Records an episode's observations and rewards, and reduces them to a sketch.

    The sketch describes the set of windows of 8 consecutive steps. It ignores step indices, so two
    episodes that merge after different prefixes, or diverge near the end, get similar sketches.
    """

    def __init__(self, sim: Simulator) -> None:
        self._sim = sim
        self._last_step = -1
        self._checksums = array("Q")
        self._scores = array("d")

    def record_step(self) -> None:
        """Record the simulator's current step, unless it is already recorded."""
        sim = self._sim
        if sim.steps != self._last_step:
            self._last_step = sim.steps
            frame = sim.obs[-1] if sim.protocol.stack > 1 else sim.obs
            self._checksums.append(zlib.crc32(frame.tobytes()))
            self._scores.append(sim.score)

    def compute_sketch(self) -> str:
        """Return the sketch in hexadecimal.

        The fraction of equal values in two sketches estimates the Jaccard index of their windows.
        """
        self.record_step()
        rewards = np.diff(self._scores, prepend=0).astype(np.float32).view(np.uint32)
        tokens = np.array(self._checksums, np.uint64) << 32 | rewards
        window_length = min(_WINDOW_LENGTH, len(tokens))
        hashes = np.zeros(len(tokens) - window_length + 1, np.uint64)
        for offset in range(window_length):
            hashes = (hashes ^ tokens[offset : offset + len(hashes)]) * _MULTIPLIERS[0]
            hashes ^= hashes >> 29
        minima = (np.unique(hashes)[:, None] * _MULTIPLIERS[1:]).min(0)
        return str((minima >> 16).astype(">u2").tobytes().hex())
