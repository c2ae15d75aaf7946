"""Running a sweep: training every variant on every seed, and measuring the agents."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from diagnostics.pipeline import run_diagnostics
from diagnostics.sweep.config import MeasureConfig
from diagnostics.sweep.planning import GamePlan, SweepPlan, plan_sweep, prepare_for_measurement
from diagnostics.sweep.result import Sweep
from diagnostics.sweep.summary import UNDEFINED, GameSettings, RunSummary, SweepSummary
from diagnostics.sweep.timing import estimate_work
from diagnostics.sweep.training import Outcomes, train_sweep
from q_agents import Agent
from rl_simulator import Runner

_logger = logging.getLogger("qdiag.sweep")


def run_sweep(
    source: str | Path | Mapping[str, Any], runs: str | Path, *, runner: Runner | None = None
) -> Sweep:
    """Train and measure every variant and its vanilla control, on every seed and game.

    The plan and its estimated duration are logged first. Finished runs and episodes in `runs` are
    reused, so the same call resumes, and a sweep with more seeds or variants runs only those.

    Args:
        source: A sweep file, or a dictionary with the same keys, in which a variant's `method`
            may also be the loss itself.
        runs: The directory of the training runs and the episode cache.
        runner: The workers, device or Ray cluster to use. Default: all local cores.

    Raises:
        InputError: The sweep is invalid, or `runs` holds a run with other settings or code.
    """
    return execute_sweep(plan_sweep(source, runs), runner)


def execute_sweep(plan: SweepPlan, runner: Runner | None = None) -> Sweep:
    """Train and measure the runs of `plan`. See `run_sweep`."""
    runner = replace(runner or Runner(), out=plan.runs_directory)
    _logger.info("%s", estimate_work(plan, runner).describe())
    outcomes = train_sweep(plan, runner)
    measure = plan.config.measure
    settings = SweepSummary(
        game=plan.games[0].settings.game if len(plan.games) == 1 else None,
        episodes=measure.episodes,
        seed=measure.seed,
        states=measure.states,
        omega=measure.omega,
        games=[game.settings for game in plan.games],
        variants=[],
        agents=[],
        runs=[],
    )
    runs = [run for game in plan.games for run in _measure_game(game, outcomes, measure, runner)]
    return Sweep.from_runs(settings, runs)


def _measure_game(
    game: GamePlan, outcomes: Outcomes, measure: MeasureConfig, runner: Runner
) -> Iterator[RunSummary]:
    game_name, runs = game.settings.game, game.runs
    for number, (variant, seed, _) in enumerate(runs, 1):
        fields: dict[str, Any] = {"game": game_name, "variant": variant.name}
        fields |= {"training_seed": seed, "control": variant.control}
        outcome = outcomes[game_name, variant.name, seed]
        if not isinstance(outcome, Agent):
            _logger.warning("%s, seed %d, diverged: %s", variant.name, seed, outcome)
            yield RunSummary(**fields, diverged=True, reason=str(outcome))
            continue
        _logger.info("Measuring %s, seed %d (%d of %d).", variant.name, seed, number, len(runs))
        control = outcomes.get((game_name, variant.control or "", seed))
        baseline = None
        if isinstance(control, Agent) and not control.provenance.get("collapsed"):
            baseline = prepare_for_measurement(replace(control, name=str(variant.control)), measure)
        agent = prepare_for_measurement(replace(outcome, name=variant.name), measure)
        yield RunSummary(
            **fields, **_measure_agent(agent, baseline, game.settings, measure, runner)
        )


def _measure_agent(
    agent: Agent, control: Agent | None, game: GameSettings, measure: MeasureConfig, runner: Runner
) -> dict[str, Any]:
    """Return the fields of the agent's `RunSummary` that depend on the agent."""
    results = run_diagnostics(
        agent,
        baseline=control,
        eps=game.eps,
        episodes=measure.episodes,
        omega=measure.omega,
        min_score=game.min_score,
        states=measure.states,
        seed=measure.seed,
        runner=runner,
    )
    (scores,) = results.evaluation.estimates.agents
    (curves,) = results.substitution.estimates.agents
    values, pairs = results.values.estimates.agents[-1], results.values.estimates.pairs
    return {
        "path": agent.path,
        "sha256": agent.sha256,
        "collapsed": bool(scores.collapsed),
        "reason": scores.collapsed,
        "verdict": curves.verdict,
        "clean_score": scores.clean_score,
        "attacked_score": scores.mean_score,
        "certified_rate": scores.certified_rate or UNDEFINED,
        "rank_concordance": values.rank_concordance or UNDEFINED,
        "rank_concordance_difference": pairs[0].rank_concordance_difference if pairs else UNDEFINED,
        **{f"auc_{curve.rank}": curve.auc for curve in curves.curves},
        "auc_gap": curves.auc_gap,
        "bias": values.bias,
        "action_gap": values.action_gap,
        "kendall_tau": values.kendall_tau,
    }
