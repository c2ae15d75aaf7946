"""The tables of the `linear-mdp` result."""

from cli.tables.common import Blocks
from cli.terminal import Table
from diagnostics import Estimate
from diagnostics.linear_mdp.summary import LinearMdpsSummary, ThreeActionSummary


def format_result(summary: LinearMdpsSummary) -> Blocks:
    """Return a table and a conclusion for each of the two examples."""
    return [
        *_format_two_state_example(summary),
        "",
        *_format_three_action_example(summary.reordering, summary.eps),
    ]


def _format_vector(values: list[float]) -> str:
    return ", ".join(f"{value:z.4g}" if abs(value) > 1e-12 else "0" for value in values)


def _format_two_state_example(summary: LinearMdpsSummary) -> Blocks:
    columns = ["function", "Q(s1)", "Q(s2)", "crossing", "invariant", "Q(s1,a1) ÷ true"]
    rows = [
        [
            function.name,
            *map(_format_vector, function.q),
            Estimate(function.crossing).format(".4g"),
            ", ".join("yes" if is_invariant else "no" for is_invariant in function.invariant),
            f"{function.overestimation:.4g}",
        ]
        for function in summary.functions
    ]
    return [
        Table(f"Two states, ε = {summary.eps:g}", columns, rows),
        f"The exact fit changes action at x = {summary.crossing:.6g}, inside s1's ball. "
        f"The flat function overestimates by a factor of {summary.overestimation_factor:.6g}; "
        "the smallest factor that keeps s1 invariant is "
        f"{Estimate(summary.least_overestimation_factor).format('.6g')}.",
        *summary.notes,
    ]


def _format_three_action_example(example: ThreeActionSummary, eps: float) -> Blocks:
    columns = ["function", "Q(s1)", "ranks 2, 3", "regulariser", "TD, frozen", "TD, bootstrap"]
    rows = [
        [
            function.name,
            _format_vector(function.q[0]),
            function.order,
            f"{function.regulariser:z.6f}",
            f"{function.td_loss_frozen:.6f}",
            f"{function.td_loss_bootstrap:.6f}",
        ]
        for function in example.functions
    ]
    conclusion = f"The distortion swaps ranks 2 and 3 for λ > {example.swap_threshold:.6f}."
    if example.in_range:
        conclusion += (
            f" The regularised loss prefers it to the true Q-function when "
            f"κ > {example.kappa_needed_frozen:.4f} (frozen targets) or "
            f"κ > {example.kappa_needed_bootstrap:.4f} (bootstrapped)."
        )
    outcome = "also swaps" if example.descent_swaps else "does not swap"
    return [
        Table(f"Three actions, ε = {eps:g}", columns, rows),
        f"{conclusion} Gradient descent from the true Q-function {outcome} them.",
        *example.notes,
    ]
