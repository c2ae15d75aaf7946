"""The `diag linear-mdp` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cli import terminal
from cli.options import Format, Json, Out, parse_formats
from cli.output_files import require_writable


def run_command(
    eps: Annotated[float, Option(help="Radius of the perturbation ball.")] = 0.1,
    kappa: Annotated[float, Option(help="Weight of the regulariser in gradient descent.")] = 0.1,
    out: Out = None,
    format: Format = None,
    json: Json = False,
) -> None:
    """Solve the linear examples where invariance distorts values."""
    from cli.tables.linear_mdp import format_result
    from diagnostics import solve_linear_mdps

    formats = parse_formats(format)
    output_directory = require_writable(out or Path("diag-out", "linear-mdp"))
    result = solve_linear_mdps(eps, kappa)
    files = result.save(output_directory, formats=formats)
    terminal.print_result(result.summary, files, json, format_result(result.estimates))
