"""The `diag values` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cli.options import CommonOptions, Eps, drop_none_values, with_common_options


@with_common_options
def run_command(
    options: CommonOptions,
    states: Annotated[
        int | None, Option(help="Greedy states per agent. Default: 40 in Atari, else 200.")
    ] = None,
    precision: Annotated[
        float | None,
        Option(
            help="Add episodes until each rank concordance difference is within this half-width. "
            "Default: 0.1, unless --states is given."
        ),
    ] = None,
    repeats: Annotated[
        int | None, Option(help="Rollouts per state and action. Default: 3 in Atari, else 32.")
    ] = None,
    noise: Annotated[
        float | None,
        Option(help="Epsilon-greedy rate of the rollouts. Default: 0.01 in Atari, unless sticky."),
    ] = None,
    eps: Eps = None,
    episodes: Annotated[
        int | None, Option(help="Greedy episodes to sample the states from. Default: 10.")
    ] = None,
    save_reference: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Store the states and their returns.")
    ] = None,
    reference: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Score on stored states, with no rollout.")
    ] = None,
    dataset: Annotated[
        Path | None,
        Option(metavar="FILE.npz", help="Estimate from logged transitions, with no environment."),
    ] = None,
) -> None:
    """Check action rankings and Q-values against Monte Carlo returns."""
    from rl_simulator import require

    settings = drop_none_values(
        states=states,
        precision=precision,
        repeats=repeats,
        noise=noise,
        eps=eps,
        episodes=episodes,
        save_reference=save_reference,
    )
    if inputs := drop_none_values(reference=reference, dataset=dataset):
        first, *others = (f"--{name.replace('_', '-')}" for name in inputs | settings)
        require(not others, f"{first} runs no rollouts, so it cannot take {', '.join(others)}.")
        function = "score_reference" if reference else "check_values_offline"
        options.run(f"diagnostics.{function}", offline=True, **inputs)
    else:
        result, directory = options.run_diagnostic("diagnostics.check_values", **settings)
        options.report_result(result, directory, [save_reference] if save_reference else [])
