"""The `diag osf explain` command."""

from typing import Annotated

from typer import Option

from cli.commands.osf_options import Delta, Horizon
from cli.options import CommonOptions, with_common_options
from cli.parameter_types import Vector


@with_common_options
def run_command(
    common: CommonOptions,
    step: Annotated[int | None, Option(help="Query this step of the episode from --seed.")] = None,
    state: Annotated[
        Vector | None, Option(help="Query a state vector, like --state=-0.15,0.")
    ] = None,
    auto: Annotated[
        int | None,
        Option(
            help="Select this many states whose hold replaces the most action switches. Default: 1."
        ),
    ] = None,
    delta: Delta = None,
    horizon: Horizon = 200,
    repeats: Annotated[int, Option(help="Noise seeds in a stochastic environment.")] = 10,
    counterfactuals: Annotated[
        bool, Option("--counterfactuals", help="Add the nearest states with another action.")
    ] = False,
    pool: Annotated[int, Option(help="States to search for counterfactuals.")] = 100_000,
) -> None:
    """Find for how many steps the agent can hold its action from a state."""
    common.run(
        "osf.explain",
        step=step,
        state=state,
        auto=auto,
        delta=delta,
        horizon=horizon,
        repeats=repeats,
        counterfactuals=pool * counterfactuals,
    )
