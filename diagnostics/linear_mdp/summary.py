"""The typed summary of `solve_linear_mdps`."""

from typing import Literal

from diagnostics.summary import FORMAT_VERSION, SummaryModel


class LinearQFunction(SummaryModel):
    """A named Q-function of one example."""

    name: str
    q: list[list[float]]
    """The Q-values, indexed by state and then by action."""


class TwoStateFunction(LinearQFunction):
    """A Q-function of the two-state example."""

    crossing: float | None
    """The x at which the greedy action changes, or None if the two lines are parallel."""
    invariant: list[bool]
    """For each state, whether its optimal action is greedy in the whole ε-ball."""
    overestimation: float
    """Q(s1, a1) divided by its true value."""


class ThreeActionFunction(LinearQFunction):
    """A Q-function of the three-action example."""

    order: Literal["kept", "tied", "swapped"]
    """The order of the second-best and the worst action in s1, relative to the true order."""
    regulariser: float
    td_loss_frozen: float
    """Half the sum of squared errors against the true values."""
    td_loss_bootstrap: float
    """Half the sum of squared errors against the function's own TD targets."""


class ThreeActionSummary(SummaryModel):
    """The three-action example, in which the regulariser can reorder the non-greedy actions."""

    swap_threshold: float
    """The distortion λ above which ranks 2 and 3 swap."""
    preferred: bool
    """Whether the regularised loss, with bootstrapped targets, is lower for the distortion."""
    kappa_needed_frozen: float | None
    """The κ above which the distortion has the lower loss, or None if there is none."""
    kappa_needed_bootstrap: float | None
    descent_swaps: bool
    """Whether any gradient descent run ends with ranks 2 and 3 swapped."""
    in_range: bool
    """Whether `eps` satisfies the theorem's assumption. `notes` says what fails otherwise."""
    notes: list[str]
    functions: list[ThreeActionFunction]


class LinearMdpsSummary(SummaryModel):
    """The settings, the two-state example, and in `reordering` the three-action example."""

    format: int = FORMAT_VERSION
    eps: float
    kappa: float
    crossing: float | None
    """The x at which the exact fit's greedy action changes."""
    overestimation_factor: float
    """The `overestimation` of the function whose Q(x, a1) is constant."""
    least_overestimation_factor: float | None
    """The infimum of the factors that make s1 invariant, or None if there is none."""
    in_range: bool
    """Whether `eps` satisfies the theorem's assumption. `notes` says what fails otherwise."""
    notes: list[str]
    functions: list[TwoStateFunction]
    reordering: ThreeActionSummary
