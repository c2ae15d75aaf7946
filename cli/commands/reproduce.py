"""The `diag reproduce` command."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cli import terminal
from cli.options import Device, Format, Json, Ray, Workers, parse_formats
from cli.output_files import require_writable


def run_command(
    study: Annotated[
        str,
        Argument(
            help="counterfactuality, seeds, rank-distill, exploration, trade-off, osf, "
            "osf-invariance or linear-mdp."
        ),
    ],
    game: Annotated[list[str] | None, Option(help="Only this game. Repeatable.")] = None,
    agent: Annotated[
        list[str] | None,
        Option(help="Only this agent of a sweep, and its control. Repeatable."),
    ] = None,
    training_seed: Annotated[
        list[int] | None, Option(help="Only this training seed. Repeatable.")
    ] = None,
    redraw: Annotated[
        bool, Option("--redraw", help="Regenerate figures and tables from the stored files.")
    ] = False,
    runs: Annotated[Path, Option(help="Directory for training runs and episodes.")] = Path("runs"),
    workers: Workers = None,
    device: Device = "cpu",
    ray: Ray = None,
    out: Annotated[Path, Option(help="Directory for the results.")] = Path("results"),
    format: Format = None,
    json: Json = False,
) -> None:
    """Run one of the papers' studies. Agents that are not bundled are trained first."""
    import osf
    from cli.markdown import write_tables
    from q_agents import check_device
    from rl_simulator import Runner, require

    games, out = game or (), require_writable(out)
    # A study's Markdown page is always written, and has all of its tables.
    formats = [suffix for suffix in parse_formats(format) if suffix != "md"]
    formats = formats if "png" in formats else ["png", *formats]  # The page shows the PNG.
    if redraw:
        require(not (agent or training_seed), "--redraw draws every stored agent and seed.")
        files = osf.redraw(study, games=games, out=out, formats=formats)
    else:
        with redirect_stdout(sys.stderr), terminal.progress_bar() as progress:
            runner = Runner(workers, check_device(device), ray, progress=progress)
            files = osf.reproduce(
                study,
                games=games,
                agents=agent or (),
                training_seeds=training_seed or (),
                out=out,
                runs=require_writable(runs),
                formats=formats,
                runner=runner,
            )
    for path, result in osf.load_stored_results(study, games=games, out=out):
        files.append(write_tables(result, path.with_suffix(".md")))
    terminal.print_result({"study": study}, files, json, [])
