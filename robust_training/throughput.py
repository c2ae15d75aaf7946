"""A short trial of a training run, which measures its speed."""

import copy
import time
from contextlib import suppress
from typing import NamedTuple

import torch

from robust_training.config import TrainConfig
from robust_training.learner import DivergedError
from robust_training.plan import RunPlan
from robust_training.trainer import open_trainer

_TRIAL_SECONDS = 0.15
_WARMUP_UPDATES = 2
_TRIAL_REPLAY_STEPS = 200
"""The replay capacity of a trial, per environment."""


class StepTimes(NamedTuple):
    """The wall-clock seconds per agent step, on one core."""

    collection: float
    """Before learning starts."""
    learning: float
    """With updates at the final ε."""

    def estimate_run_seconds(self, config: TrainConfig) -> float:
        """Return the duration of a whole run, without its evaluation episodes."""
        collection_steps = min(config.learning_starts, config.steps // 4)
        return self.collection * collection_steps + self.learning * (
            config.steps - collection_steps
        )


def measure_step_times(plan: RunPlan, device: str) -> StepTimes:
    """Train a copy of the initial network for a fraction of a second. No file is written.

    The loss is called, so an error in it is raised here and not after hours of other runs.
    """
    collection_iterations = plan.config.n_step + 20
    config = plan.config.replace(
        steps=10**9,
        learning_starts=plan.config.envs * collection_iterations,
        replay_size=plan.config.envs * (_TRIAL_REPLAY_STEPS + plan.config.n_step),
        explore_start=plan.config.explore_end,
        ramp_start=0,
        ramp_end=1e-9,
        candidates=1,
    )
    # A loss with state of its own must begin the real run unchanged.
    plan = plan._replace(config=config, method=copy.deepcopy(plan.method))
    with torch.random.fork_rng(devices=[]), open_trainer(plan, device, core_count=1) as trainer:
        trainer.run_iteration()
        start_time = time.perf_counter()
        for _ in range(collection_iterations - 1):
            trainer.run_iteration()
        collection = (time.perf_counter() - start_time) / (trainer.steps - config.envs)
        with suppress(DivergedError):  # The real run reports it.
            while trainer.updates < _WARMUP_UPDATES:
                trainer.run_iteration()
            start_time, start_steps = time.perf_counter(), trainer.steps
            start_updates, end_time = trainer.updates, start_time + _TRIAL_SECONDS
            while trainer.updates == start_updates or time.perf_counter() < end_time:
                trainer.run_iteration()
            seconds = time.perf_counter() - start_time
            return StepTimes(collection, seconds / (trainer.steps - start_steps))
    return StepTimes(collection, collection)
