"""The outer training loop: resuming, the learning curve, checkpoints and interrupts."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from q_agents import Agent
from rl_simulator import Runner
from robust_training.checkpoint_selection import CheckpointSelector
from robust_training.metrics import (
    CurveRow,
    MetricsOptions,
    TensorBoardLog,
    build_curve_row,
    get_recent_score,
)
from robust_training.run_directory import RunDirectory
from robust_training.trainer import Trainer

_log = logging.getLogger("qdiag.train")
_CURVE_ROW_COUNT = 100
_MIN_SAVE_PERIOD_SECONDS = 15.0
# Writing a gigabyte takes about 4 seconds, so saving takes about 2% of the time at most.
_SAVE_PERIOD_SECONDS_PER_GIGABYTE = 200

ProgressCallback = Callable[[int, int, float | None], None]
"""Called with the completed steps, the total steps and the mean score of recent episodes."""


def run_training_loop(
    trainer: Trainer,
    directory: RunDirectory,
    runner: Runner,
    replay_gigabytes: float,
    progress: ProgressCallback | None,
    metrics: MetricsOptions,
) -> tuple[Agent, list[CurveRow]]:
    """Train from the state in `directory`, or from the start if it has none.

    Returns:
        The selected checkpoint, and the rows of the learning curve.

    Raises:
        KeyboardInterrupt: After SIGINT or SIGTERM, once the state is saved.
    """
    config = trainer.config
    selector = CheckpointSelector(config, trainer.agent, runner)
    curve: list[CurveRow] = []
    seconds = 0.0
    if state := directory.load_state():
        trainer.load_state(state["trainer"])
        curve, seconds, selector.state = state["curve"], state["seconds"], state["selector"]
        _log.info("Resuming at step %s of %s.", f"{trainer.steps:,}", f"{config.steps:,}")
    del state

    def save_state() -> None:
        components = {"trainer": trainer.get_state(), "selector": selector.state}
        directory.save_state(components | {"curve": curve, "seconds": seconds})

    save_period = max(
        _MIN_SAVE_PERIOD_SECONDS, _SAVE_PERIOD_SECONDS_PER_GIGABYTE * replay_gigabytes
    )
    last_save_time = time.monotonic()
    tensorboard = TensorBoardLog(directory.tensorboard_path, curve) if metrics.tensorboard else None
    with tensorboard or nullcontext(), _defer_signals() as received_signals:
        while trainer.steps < config.steps and not received_signals:
            row_index, start_time = int(trainer.progress * _CURVE_ROW_COUNT), time.monotonic()
            trainer.run_iteration()
            is_row_due = int(trainer.progress * _CURVE_ROW_COUNT) > row_index
            if is_row_due or selector.is_due(trainer.steps):
                trainer.raise_if_diverged()
            seconds += time.monotonic() - start_time
            if selector.is_due(trainer.steps):
                selector.evaluate_checkpoint(trainer.steps)
            if is_row_due:
                curve.append(build_curve_row(trainer, seconds, metrics))
                directory.write_curve(curve)
                if tensorboard:
                    tensorboard.write_row(curve[-1])
            if progress:
                progress(trainer.steps, config.steps, get_recent_score(trainer))
            # A faulty loss fails at the first update. A state saved before it would block a retry.
            if trainer.updates and time.monotonic() - last_save_time > save_period:
                save_state()
                last_save_time = time.monotonic()
        save_state()
    if received_signals:
        _log.warning("Interrupted at step %s. The state is saved.", f"{trainer.steps:,}")
        signal.raise_signal(received_signals[0])
        raise KeyboardInterrupt
    return selector.get_best_agent(), curve


@contextmanager
def _defer_signals() -> Iterator[list[int]]:
    """Record SIGINT and SIGTERM in the yielded list, so that a run stops between iterations."""
    received_signals: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, lambda number, _: received_signals.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if is_main_thread else ())
    }
    try:
        yield received_signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
