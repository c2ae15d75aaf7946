"""The options that the `diag osf` commands share."""

from typing import Annotated

from typer import Option

Delta = Annotated[
    list[float] | None,
    Option(help="Gap thresholds, like 0.02,0.05. Default: 0.05, and 0.5 in MountainCar."),
]


Horizon = Annotated[int, Option(help="Maximum hold length, in steps.")]
