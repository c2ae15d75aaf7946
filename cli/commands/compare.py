"""The `diag osf compare` command."""

from typing import Annotated

from typer import Option

from cli.commands.osf_options import Delta, Horizon
from cli.options import CommonOptions, Eps, with_common_options


@with_common_options
def run_command(
    common: CommonOptions,
    delta: Delta = None,
    queries: Annotated[int, Option(help="Number of states that every agent explains.")] = 60,
    eps: Eps = None,
    horizon: Horizon = 200,
    episodes: Annotated[int, Option(help="Episodes per agent to sample queries from.")] = 10,
) -> None:
    """Compare agents' explanations of the same states."""
    common.run(
        "osf.compare",
        delta=delta,
        queries=queries,
        eps=eps,
        horizon=horizon,
        episodes=episodes,
    )
