"""The work that a sweep has left, and an estimate of its duration."""

import math
from collections.abc import Sequence

from diagnostics.returns import get_return_horizon
from diagnostics.substitution.api import DEFAULT_OMEGA
from diagnostics.summary import SummaryModel
from diagnostics.sweep.config import MeasureConfig
from diagnostics.sweep.planning import GamePlan, PlannedRun, SweepPlan
from rl_simulator import Runner, get_core_count
from robust_training.plan import plan_run
from robust_training.throughput import StepTimes, measure_step_times

_TYPICAL_EPISODE_STEPS = 1500
"""The assumed length of an episode, unless the protocol's time limit is lower."""
_ATTACK_COST = 20
"""The cost of an attacked step, in clean steps."""
_VECTOR_STEP_COST = 0.3
"""Outside Atari, the cost of a rollout step in collection steps, which also fill the replay."""


class VariantWork(SummaryModel):
    """The runs of one variant in one game."""

    game: str
    variant: str
    method: str
    steps: int
    control: str | None
    pending_seeds: list[int]
    """The seeds whose training is not finished."""


class SweepWork(SummaryModel):
    """The plan that a sweep states before it starts."""

    seeds: list[int]
    runs: int
    """The number of runs, including bases."""
    workers: int
    training_seconds: float
    measurement_seconds: float
    """For the runs that are not yet trained. The episodes of the others are usually cached."""
    variants: list[VariantWork]

    def describe(self) -> str:
        """Return the plan as lines of text."""
        lines = [f"Plan: {self.runs} runs, with the seeds {', '.join(map(str, self.seeds))}."]
        for work in self.variants:
            control = f", paired with {work.control}" if work.control else ""
            lines.append(
                f"  {work.game} {work.variant}: {work.method}, {work.steps:,} steps{control}; "
                f"{len(work.pending_seeds)} to train"
            )
        if not self.training_seconds:
            return "\n".join([*lines, "Every run is already trained."])
        total = self.training_seconds + self.measurement_seconds
        lines.append(
            f"Estimated time on {self.workers} worker{'s' if self.workers > 1 else ''}: "
            f"{_format_duration(total)} ({_format_duration(self.training_seconds)} training, "
            f"{_format_duration(self.measurement_seconds)} measuring)."
        )
        return "\n".join(lines)


def estimate_work(plan: SweepPlan, runner: Runner) -> SweepWork:
    """Time a short trial of each variant that has unfinished runs, and extrapolate.

    An interrupted run counts in full. Ray workers are assumed to be as fast as this machine, and
    as many as `runner.workers` or else as this machine's cores.
    """
    workers = runner.workers or get_core_count()
    workers = workers if runner.ray else min(workers, get_core_count())
    variants: list[VariantWork] = []
    base_seconds: list[float] = []
    variant_seconds: list[float] = []
    measurement_seconds = 0.0
    for game in plan.games:
        all_runs = [*game.base_runs, *game.runs]
        for variant in {run.variant.name: run.variant for run in all_runs}.values():
            pending = [run for run in all_runs if run.variant is variant and not run.is_finished]
            variants.append(
                VariantWork(
                    game=game.settings.game,
                    variant=variant.name,
                    method=variant.config.method,
                    steps=variant.config.steps,
                    control=variant.control,
                    pending_seeds=[run.training_seed for run in pending],
                )
            )
            if not pending:
                continue
            times = _run_trial(game, pending[0], runner.device)
            seconds = [times.estimate_run_seconds(variant.config)] * len(pending)
            if variant is game.base:
                base_seconds += seconds
            else:
                variant_seconds += seconds
                steps = _estimate_measurement_steps(game, plan.config.measure)
                measurement_seconds += len(pending) * steps * times.collection / workers
    return SweepWork(
        seeds=plan.games[0].seeds,
        runs=sum(len(game.base_runs) + len(game.runs) for game in plan.games),
        workers=workers,
        training_seconds=_estimate_makespan(base_seconds, workers)
        + _estimate_makespan(variant_seconds, workers),
        measurement_seconds=measurement_seconds,
        variants=variants,
    )


def _run_trial(game: GamePlan, run: PlannedRun, device: str) -> StepTimes:
    init = None if run.variant.is_scratch else game.initial_agents[run.training_seed]
    return measure_step_times(plan_run(run.variant.config, init, run.variant.loss, None), device)


def _estimate_measurement_steps(game: GamePlan, measure: MeasureConfig) -> float:
    """Return the approximate cost of measuring one agent, in collection steps."""
    protocol = game.settings.protocol
    episode_steps = min(protocol.max_steps or math.inf, _TYPICAL_EPISODE_STEPS)
    condition_count = 2 * len(measure.omega or DEFAULT_OMEGA) + _ATTACK_COST
    action_count = game.initial_agents[game.seeds[0]].reference_simulator.n_actions
    states = measure.states or (120 if protocol.is_atari else 200)  # In Atari, 40 with 3 repeats.
    return_steps = min(get_return_horizon(protocol), episode_steps / 2)
    step_count = measure.episodes * condition_count * episode_steps
    step_count += states * action_count * return_steps
    return step_count * (1 if protocol.is_atari else _VECTOR_STEP_COST)


def _estimate_makespan(durations: Sequence[float], workers: int) -> float:
    """Return the time until the last job ends, if each goes to the next free worker."""
    loads = [0.0] * workers
    for duration in durations:
        loads[loads.index(min(loads))] += duration
    return max(loads)


def _format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
