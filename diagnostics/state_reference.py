"""Portable references to states. Worker processes import this, so it avoids pandas and SciPy."""

import atexit
from collections import deque
from dataclasses import dataclass, field

from rl_simulator import Simulator, Snapshot

_snapshot_cache: deque[Snapshot] = deque(maxlen=256)
"""Atari states that this process has reached. A later state replays only the remaining actions."""
atexit.register(_snapshot_cache.clear)  # ALE's bindings warn about objects alive at exit.


@dataclass(frozen=True)
class StateReference:
    """A state, identified by the seed and the actions that lead to it, in any process."""

    seed: int
    actions: tuple[int, ...] = ()
    state: tuple[float, ...] | None = None
    """A vector state that replaces the seed's initial state."""
    cluster: int = field(default=0, compare=False, repr=False)
    """The resampling unit among one agent's sampled states. It does not affect the state."""

    def restore_state(self, sim: Simulator) -> None:
        """Put `sim` into this state."""
        ancestors = [
            snapshot
            for snapshot in _snapshot_cache
            if (snapshot.seed, snapshot.initial_state) == (self.seed, self.state)
            and snapshot.history == self.actions[: len(snapshot.history)]
            and snapshot.protocol == sim.protocol
        ]
        if ancestors:
            sim.restore(max(ancestors, key=lambda snapshot: len(snapshot.history)))
        else:
            sim.reset(self.seed, self.state)
        remaining_actions = self.actions[sim.steps :]
        sim.replay(remaining_actions)
        if remaining_actions:
            cache_snapshot(sim)


def cache_snapshot(sim: Simulator) -> None:
    """Keep an Atari state, so that `restore_state` need not replay the steps before it."""
    if sim.protocol.is_atari and sim.restores_exactly:
        _snapshot_cache.append(sim.snapshot())
