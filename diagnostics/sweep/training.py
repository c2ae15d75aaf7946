"""Training the runs of a sweep: each after the run that it starts from."""

import copy
from collections.abc import Mapping

from diagnostics.sweep.planning import GamePlan, PlannedRun, SweepPlan
from q_agents import Agent, load_agent
from rl_simulator import Runner
from robust_training import DivergedError, TrainingJob, train_many

RunKey = tuple[str, str, int]
"""A game, a variant's name and a training seed."""
Outcomes = dict[RunKey, Agent | DivergedError]


def train_sweep(plan: SweepPlan, runner: Runner) -> Outcomes:
    """Return the agent of each run and base, or the error with which its training diverged.

    Finished runs are reused, and interrupted ones resume.

    Raises:
        InputError: A stored run has other settings or code. Finished runs are checked before any
            other run is trained.
    """
    outcomes: Outcomes = {}
    for finished_only in (True, False):
        for stage in ("base", "finetune", "distill"):
            jobs = {}
            for game in plan.games:
                for run in game.base_runs if stage == "base" else game.runs:
                    key = (game.settings.game, run.variant.name, run.training_seed)
                    if key in outcomes or (finished_only and not run.is_finished):
                        continue
                    prepared = _prepare_run(game, run, outcomes)
                    if isinstance(prepared, TrainingJob):
                        jobs[key] = prepared
                    elif prepared is not None:
                        outcomes[key] = prepared
            outcomes |= _run_jobs(jobs, runner)
    return outcomes


def _prepare_run(
    game: GamePlan, run: PlannedRun, outcomes: Outcomes
) -> TrainingJob | Agent | DivergedError | None:
    """Return the run's job, or its outcome if it needs no job, or None if its start is pending."""
    if run.is_bundled:
        return load_agent(run.variant.config.method, game.settings.game)
    if run.variant.is_scratch:
        return _create_job(run, None)
    init_name = run.variant.teacher or (game.base and game.base.name)
    if not init_name:
        return _create_job(run, game.initial_agents[run.training_seed])
    init = outcomes.get((game.settings.game, init_name, run.training_seed))
    if isinstance(init, DivergedError):
        return DivergedError(f"its {'teacher' if run.variant.teacher else 'base'} diverged: {init}")
    return init and _create_job(run, init)


def _create_job(run: PlannedRun, init: Agent | None) -> TrainingJob:
    """Each job gets a copy of the loss, so that no state passes from one run to the next."""
    config = run.variant.get_config(run.training_seed)
    return TrainingJob(config, run.directory, init, copy.deepcopy(run.variant.loss))


def _run_jobs(jobs: Mapping[RunKey, TrainingJob], runner: Runner) -> Outcomes:
    runs = train_many(list(jobs.values()), runner, keep_diverged=True)
    return {
        key: run if isinstance(run, DivergedError) else run.agent
        for key, run in zip(jobs, runs, strict=True)
    }
