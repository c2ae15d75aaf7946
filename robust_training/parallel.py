"""Parallel training runs, one per core, on this machine or on a Ray cluster."""

import logging
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, overload

from q_agents import Agent
from rl_simulator import EnvFactory, Runner, get_core_count, require
from robust_training.config import TrainConfig
from robust_training.learner import DivergedError
from robust_training.memory import count_runs_in_memory
from robust_training.plan import RunPlan, plan_run
from robust_training.registry import Loss
from robust_training.run import Run, execute_run, load_finished_run
from robust_training.run_directory import RunDirectory

_log = logging.getLogger("qdiag.train")


class TrainingJob(NamedTuple):
    """The arguments of one call of `train`."""

    config: TrainConfig
    out: str | Path
    init: Agent | None = None
    loss: Loss | None = None
    env: EnvFactory | None = None


@overload
def train_many(jobs: Sequence[TrainingJob], runner: Runner | None = None) -> list[Run]: ...
@overload
def train_many(
    jobs: Sequence[TrainingJob], runner: Runner | None = None, *, keep_diverged: bool
) -> list[Run | DivergedError]: ...
def train_many(
    jobs: Sequence[TrainingJob], runner: Runner | None = None, *, keep_diverged: bool = False
) -> Sequence[Run | DivergedError]:
    """Train each job on one core. Finished runs are reused, and local unfinished ones resume.

    Args:
        jobs: The runs. All are validated before the first one starts.
        runner: Selects the worker count, the device and the Ray cluster. Default: all local cores.
        keep_diverged: If True, a job that diverges returns its error, and the others continue.

    Returns:
        The finished runs, in the order of `jobs`.
    """
    runner = runner or Runner()
    runs = [
        (plan_run(job.config, job.init, job.loss, job.env), RunDirectory(job.out)) for job in jobs
    ]
    paths = [directory.path.resolve() for _, directory in runs]
    for path, count in Counter(paths).items():
        require(count == 1, f"{count} jobs have the same output directory, {path}.")
    pending = []
    for plan, directory in runs:
        with directory.lock_for_run(plan.config, plan.dependencies):
            if not directory.is_finished:
                pending.append((plan, directory))
    if pending:
        steps = sum(plan.config.steps for plan, _ in pending)
        _log.info("Agents to train: %d, for %s steps in total.", len(pending), f"{steps:,}")
        runner = _limit_workers(runner, [plan for plan, _ in pending])
    arguments = [
        (plan, None if runner.ray else directory.path.resolve(), runner.device)
        for plan, directory in pending
    ]
    errors: dict[RunDirectory, DivergedError] = {}
    with closing(runner.map_unordered(_run_job, arguments)) as results:
        for index, result in results:
            plan, directory = pending[index]
            if isinstance(result, DivergedError):
                if not keep_diverged:
                    raise result
                _log.warning("%s: %s", directory.path, result)
                errors[directory] = result
                continue
            _log.info("Trained %s.", directory.path)
            if result:
                with directory.lock_for_run(plan.config, plan.dependencies):
                    directory.write_outputs(result)
    return [errors.get(directory) or load_finished_run(directory, plan) for plan, directory in runs]


def _limit_workers(runner: Runner, plans: Sequence[RunPlan]) -> Runner:
    """Return `runner` with no more local workers than the memory limit has replay buffers for."""
    max_count = count_runs_in_memory(max(plan.replay_gigabytes for plan in plans))
    if runner.ray or min(runner.workers or get_core_count(), len(plans)) <= max_count:
        return runner
    _log.info("The memory limit allows %d of these runs at a time.", max_count)
    return replace(runner, workers=max_count)


def _run_job(
    plan: RunPlan, output_directory: Path | None, device: str
) -> tuple[bytes, bytes] | DivergedError | None:
    """Train on one core. Without `output_directory`, as on another machine, return the files."""
    try:
        if output_directory:
            execute_run(plan, output_directory, device, workers=1)
            return None
        with tempfile.TemporaryDirectory() as directory:
            execute_run(plan, directory, device, workers=1)
            return RunDirectory(directory).read_outputs()
    except DivergedError as error:
        return error
