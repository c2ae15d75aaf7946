"""The `diag evaluate` command."""

from typing import Annotated

from typer import Option

from cli.options import CommonOptions, Episodes, allow_local_imports, with_common_options


@with_common_options
def run_command(
    common: CommonOptions,
    attack: Annotated[
        list[str] | None,
        Option(help="fgsm, pgd, pgd-strong, pgd-worst, noise, or module:function. Repeatable."),
    ] = None,
    eps: Annotated[
        list[float] | None,
        Option(help="L-infinity radii, such as 1/255,3/255. Default: the agents' training ε."),
    ] = None,
    certify: Annotated[
        bool, Option("--certify", help="Add the certified rate and the greedy worst-case reward.")
    ] = False,
    bounds: Annotated[
        str, Option(help="Certification method: ibp, crown-ibp, or crown (needs auto_LiRPA).")
    ] = "ibp",
    episodes: Episodes = 30,
) -> None:
    """Measure clean scores, scores under attack, and certified robustness."""
    attacks = [name.strip() for text in attack or () for name in text.split(",")]
    allow_local_imports(*attacks)
    common.run(
        "diagnostics.evaluate",
        attacks=attacks,
        eps=eps,
        certify=certify,
        bounds=bounds,
        episodes=episodes,
    )
