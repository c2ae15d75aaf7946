"""Running a study into its output directory, and redrawing it from the stored files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import filelock

from diagnostics import Evaluation, Formats, LinearMdps, Result, Substitution, Sweep, Values
from diagnostics.export import write_figures
from diagnostics.file_formats import parse_formats
from diagnostics.sweep.api import execute_sweep
from diagnostics.sweep.planning import SweepPlan, plan_sweep
from osf.comparison import Comparison
from osf.simplification import Simplification
from osf.studies import designs
from osf.studies.designs import STUDIES
from rl_simulator import Runner, create_output_directory, parse_choice, require, resolve_game

# An explanation's figures need its agent, so it cannot be redrawn.
_REDRAWABLE_TYPES: dict[str, type[Result]] = {
    result_type.name: result_type
    for result_type in (
        *(Comparison, Evaluation, LinearMdps, Simplification),
        *(Substitution, Sweep, Values),
    )
}


def reproduce(
    study: str,
    *,
    games: Sequence[str] = (),
    agents: Sequence[str] = (),
    training_seeds: Sequence[int] = (),
    out: str | Path = "results",
    runs: str | Path = "runs",
    formats: Formats = "png",
    runner: Runner | None = None,
) -> list[Path]:
    """Run a study, and write its files to `out/<study>/<game>`. Return their paths.

    Args:
        study: A key of `STUDIES`.
        games: Run only these of the study's games.
        agents: Run only these variants of a sweep, and their control.
        training_seeds: Run only these seeds of a sweep. With either of the two, the new runs are
            merged with the stored ones.
        out: The directory of the results.
        runs: The directory of the training runs and the episode cache.
        formats: See `Result.save`.
        runner: Where training and rollouts run.
    """
    study, formats = parse_choice(study, list(STUDIES), "study"), parse_formats(formats)
    directory, runs = Path(out, study).expanduser(), Path(runs).expanduser()
    runner = replace(runner or Runner(), out=runs)
    games, measure = _resolve_games(study, games), STUDIES[study].measure
    is_partial = bool(agents or training_seeds)
    if measure:
        sweep_names = ", ".join(name for name, design in STUDIES.items() if not design.measure)
        require(not is_partial, f"only a sweep ({sweep_names}) can be run by agent or by seed.")
        paths = [
            path
            for game in games
            for subdirectory, result in measure(game, runner)
            for path in result.save(directory / game / subdirectory, formats=formats)
        ]
        return paths + _save_overview(study, out, formats)

    plans = [plan_sweep(designs.SWEEP_DIRECTORY / study / f"{game}.toml", runs) for game in games]
    parts = [_select_runs(plan, agents, training_seeds) for plan in plans]
    paths = []
    for game, plan, part in zip(games, plans, parts, strict=True):
        sweep, summary_path = execute_sweep(part, runner), directory / game / "sweep.json"
        create_output_directory(summary_path.parent)
        with filelock.FileLock(summary_path.with_name(".lock")):  # Parts can run concurrently.
            if is_partial and summary_path.exists():
                names = [variant.name for variant in plan.games[0].variants]
                sweep = Sweep.load(summary_path).merge_runs(sweep, names)
            paths += sweep.save(summary_path.parent, formats=formats)
    return paths


def redraw(
    study: str, *, games: Sequence[str] = (), out: str | Path = "results", formats: Formats = "png"
) -> list[Path]:
    """Draw a study's figures from its files in `out`, without agents or a simulator.

    The arguments are those of `reproduce`. Returns the paths of the written files.
    """
    stored = list(load_stored_results(study, games=games, out=out))
    require(stored, f"{out} has no results of this study: run it first.")
    paths = [
        written
        for path, result in stored
        for written in (
            *result.save_figures(path.parent, path.stem, formats),
            *result.save_tables(path.parent, path.stem, formats),
        )
    ]
    return paths + _save_overview(study, out, formats)


def _save_overview(study: str, out: str | Path, formats: Formats) -> list[Path]:
    """Write the figure of all of a study's stored games, if the study has one."""
    study = parse_choice(study, list(STUDIES), "study")
    if not (plot := STUDIES[study].plot):
        return []
    directory = Path(out, study).expanduser()
    stored = load_stored_results(study, out=out)
    figure = plot([result for path, result in stored if path.parent.parent == directory])
    return write_figures(directory, "overview", figure, formats) if figure else []


def load_stored_results(
    study: str, *, games: Sequence[str] = (), out: str | Path = "results"
) -> Iterator[tuple[Path, Result]]:
    """Yield the path of each of a study's summaries in `out`, with the loaded result."""
    study = parse_choice(study, list(STUDIES), "study")
    for game in _resolve_games(study, games):
        directory = Path(out, study, game).expanduser()
        for path in sorted(directory.rglob("*.json"), key=lambda p: (len(p.parts), p)):
            if path.stem in _REDRAWABLE_TYPES:
                yield path, _REDRAWABLE_TYPES[path.stem].load(path)


def _select_runs(plan: SweepPlan, agents: Sequence[str], seeds: Sequence[int]) -> SweepPlan:
    """Return the part of a one-game `plan` for `agents` and `seeds`. Empty means all."""
    (game,) = plan.games
    game_name, names = game.settings.game, [variant.name for variant in game.variants]
    selected_names = [parse_choice(name, names, f"{game_name} agent") for name in agents]
    for seed in seeds:
        known_seeds = ", ".join(map(str, game.seeds))
        require(seed in game.seeds, f"{game_name} has no training seed {seed}, only {known_seeds}.")
    return replace(plan, games=[game.select_runs(selected_names or names, seeds or game.seeds)])


def _resolve_games(study: str, requested: Sequence[str]) -> list[str]:
    """Return the requested games or else all of the study's. A study without games has ""."""
    known = STUDIES[study].games
    games = list(dict.fromkeys(map(resolve_game, requested)))
    for game in games:
        choices = ", ".join(known) or "none"
        require(game in known, f"{game} is not in this study. Its games: {choices}.")
    return games or list(known) or [""]
