"""The figure of the linear MDP examples."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from diagnostics.linear_mdp.summary import LinearMdpsSummary, ThreeActionFunction, TwoStateFunction
from diagnostics.plot_style import create_panels, get_color, with_plot_style


@with_plot_style
def plot_linear_mdps(summary: LinearMdpsSummary) -> Figure:
    """Plot three Q-functions of the two-state example, and the three-action example's Q(s1, ·)."""
    functions = summary.functions
    figure, (*two_state_axes, three_action_ax) = create_panels(4)
    for ax, function in zip(two_state_axes, (*functions[:2], functions[-1]), strict=True):
        _plot_two_state_function(ax, function, np.array(functions[0].q), summary.eps)
    # The true and the distorted function, and the two regularised descent results.
    selected = [summary.reordering.functions[index] for index in (0, 1, 3, 5)]
    _plot_three_action_functions(three_action_ax, selected)
    figure.suptitle(f"Linear MDPs at ε = {summary.eps:g}, κ = {summary.kappa:g}")
    return figure


def _plot_two_state_function(
    ax: Axes, function: TwoStateFunction, true_q: np.ndarray, eps: float
) -> None:
    x = np.array([-eps, 1 + eps])
    for action, (start, end) in enumerate(np.transpose(function.q)):
        color = get_color(action)
        ax.plot(x, start + (end - start) * x, color=color, label=f"Q(x, a{action + 1})")
        ax.plot([0, 1], true_q[:, action], "o", color=color)
    for state, is_invariant in enumerate(function.invariant):
        label = f"ε-ball of s{state + 1}: {'invariant' if is_invariant else 'not invariant'}"
        color = get_color(2 if is_invariant else 3)
        ax.axvspan(state - eps, state + eps, color=color, alpha=0.2, linewidth=0, label=label)
    if function.crossing is not None and x[0] <= function.crossing <= x[1]:
        ax.axvline(function.crossing, color="grey", linestyle=":")
    ax.set(title=f"Two states: {function.name}", xlabel="x (dots are the true values)")
    ax.legend(loc="lower right")


def _plot_three_action_functions(ax: Axes, functions: list[ThreeActionFunction]) -> None:
    positions = np.arange(len(functions))
    for index, (action, label) in enumerate([(0, "best"), (2, "second-best"), (1, "worst")]):
        values = [function.q[0][action] for function in functions]
        bars = ax.bar(positions + 0.3 * (index - 1), values, 0.3, color=get_color(index))
        bars.set_label(f"true {label} action")
        ax.bar_label(bars, fmt="%.3f", fontsize=7)
    labels = [[*f.name.split(", κ")[0].split(", "), f"({f.order})"] for f in functions]
    ax.set_xticks(positions, ["\n".join(lines) for lines in labels])
    ax.set_title("Three actions: Q(s1, ·)")
    ax.legend()
