"""The `diag substitution` command."""

from typing import Annotated

from typer import Option

from cli.options import CommonOptions, MinScore, with_common_options

Precision = Annotated[
    float | None,
    Option(help="Add episodes until every area is within ± this value. Default: 0.02."),
]


@with_common_options
def run_command(
    common: CommonOptions,
    ranks: Annotated[
        list[str] | None,
        Option(
            help="Action ranks to substitute, such as 2,3,random,worst, or all. Default: 2,worst."
        ),
    ] = None,
    omega: Annotated[
        list[float] | None,
        Option(help="Substitution rates from 0 to 1. Default: 0,0.02,0.05,0.1,0.2,0.3,0.5,0.75,1."),
    ] = None,
    precision: Precision = None,
    budget: Annotated[
        int | None,
        Option(help="Environment steps allowed for --precision. Default: 500,000 per curve."),
    ] = None,
    episodes: Annotated[
        int | None, Option(help="A fixed number of episodes per point, instead of --precision.")
    ] = None,
    min_score: MinScore = None,
    tau: Annotated[
        float | None, Option(help="Report whether the area between two curves exceeds this value.")
    ] = None,
    distinct: Annotated[
        bool, Option("--distinct", help="Merge equivalent actions before ranking.")
    ] = False,
) -> None:
    """Measure the score lost by taking the second-best or worst action."""
    common.run(
        "diagnostics.substitution_curves",
        ranks=",".join(ranks or ["2,worst"]),
        omega=omega,
        precision=precision,
        budget=budget,
        episodes=episodes,
        min_score=min_score,
        tau=tau,
        distinct=distinct,
    )
