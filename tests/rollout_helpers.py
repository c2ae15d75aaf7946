"""Helpers for the tests of simulators and runners."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rl_simulator import Episode, GreedyPolicy, Protocol, Task, make_simulator


def make_game_simulator(game, **changes):
    return make_simulator(Protocol.for_game(game, **changes))


def record_steps(sim, actions):
    """Take `actions` until termination, and return everything observable after each step."""
    return [
        (sim.step(int(action)), sim.obs.tobytes(), sim.life_lost, sim.done_reason)
        for action in actions
        if sim.done_reason != "game_over"
    ]


def step_randomly(sim, step_count, seed=0):
    return record_steps(sim, np.random.default_rng(seed).integers(sim.n_actions, size=step_count))


def make_episode_work(agent, episode_count, policy=None):
    """Return the argument of `Runner.run` for the seeds 0 to `episode_count` - 1."""
    return [(agent, Episode(policy or GreedyPolicy(), seed)) for seed in range(episode_count)]


@dataclass(frozen=True)
class WorkerKillingTask(Task):
    """A greedy episode. The first worker process that runs one is killed."""

    parent_pid: int
    marker_path: Path
    seed: int

    def run(self, sim):
        if not self.marker_path.exists():
            if os.getpid() == self.parent_pid:
                time.sleep(0.3)  # So that a worker starts before the parent has run every task.
            else:
                self.marker_path.touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return (yield from Episode(GreedyPolicy(), self.seed).run(sim))
