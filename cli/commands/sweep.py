"""The `diag sweep` command."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cli import terminal
from cli.options import Device, Format, Json, Out, Ray, Workers, allow_local_imports, parse_formats
from cli.output_files import require_writable, reserve_stem


def run_command(
    file: Annotated[Path, Argument(metavar="FILE.toml", help="The sweep file.")],
    dry_run: Annotated[
        bool, Option("--dry-run", help="Validate the file and print the plan, without training.")
    ] = False,
    runs: Annotated[
        Path | None, Option(help="Directory for training runs and episodes. Default: OUT/runs.")
    ] = None,
    workers: Workers = None,
    device: Device = "cpu",
    ray: Ray = None,
    out: Out = None,
    format: Format = None,
    json: Json = False,
) -> None:
    """Train and measure variants over seeds, with controls.

    The same command resumes, and runs only the seeds and variants that are new.
    """
    from rl_simulator import Runner, freeze_imports

    with freeze_imports():
        from cli.tables.common import format_blocks
        from diagnostics.sweep.api import execute_sweep
        from diagnostics.sweep.planning import plan_sweep
        from diagnostics.sweep.timing import estimate_work
        from q_agents import check_device

    allow_local_imports(":")
    formats = [*parse_formats(format), "md", "tex"]
    directory = require_writable(out or Path("diag-out", file.stem))
    with redirect_stdout(sys.stderr), terminal.progress_bar() as progress:
        runner = Runner(workers, check_device(device), ray, progress=progress)
        plan = plan_sweep(file, require_writable(runs or directory / "runs"))
        if dry_run:
            work = estimate_work(plan, runner)
        else:
            result = execute_sweep(plan, runner)
    if dry_run:
        terminal.print_result(work.to_dict(), [], json, [work.describe()])
    else:
        with reserve_stem(directory, result.name, result.summary) as stem:
            files = result.save(directory, stem=stem, formats=formats)
        terminal.print_result(result.summary, files, json, format_blocks(result))
