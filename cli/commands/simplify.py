"""The `diag osf simplify` command."""

from typing import Annotated

from typer import Option

from cli.options import CommonOptions, Episodes, with_common_options


@with_common_options
def run_command(
    common: CommonOptions,
    delta: Annotated[
        list[float] | None, Option(help="Gap thresholds. Default: 0.02,0.03,0.04,0.05.")
    ] = None,
    episodes: Episodes = 30,
) -> None:
    """Evaluate the policy that holds each action until the gap exceeds δ."""
    common.run("osf.simplify", delta=delta, episodes=episodes)
