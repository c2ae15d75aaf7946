"""The `diag audit` command."""

import shlex
import sys
from typing import Annotated

from typer import Option

from cli import terminal
from cli.options import CommonOptions, Eps, MinScore, with_common_options
from cli.output_files import reserve_stem


@with_common_options
def run_command(
    common: CommonOptions,
    thorough: Annotated[
        bool, Option("--thorough", help="Use about four times as many samples.")
    ] = False,
    episodes: Annotated[
        int | None, Option(help="Episodes per estimate. Default: 10 in Atari, otherwise 30.")
    ] = None,
    precision: Annotated[
        float | None,
        Option(help="Target half-width of the curves' areas. Default: 0.03, unless --episodes."),
    ] = None,
    eps: Eps = None,
    min_score: MinScore = None,
) -> None:
    """Run every diagnostic, and write one HTML page with its figures and tables."""
    result, directory = common.run_diagnostic(
        "osf.audit",
        thorough=thorough,
        episodes=episodes,
        precision=precision,
        eps=eps,
        min_score=min_score,
    )
    from cli.report import write_report
    from cli.tables.audit import format_result

    command = shlex.join(["diag", *sys.argv[1:]])
    with reserve_stem(directory, "audit", result.summary) as stem:
        files = result.save(directory, stem=stem, formats=common.formats)
        report_path = write_report(result, directory / f"{stem}.html", command)
    terminal.print_result(
        result.summary | {"report": str(report_path)},
        [report_path, *files],
        common.json,
        format_result(result.estimates),
    )
