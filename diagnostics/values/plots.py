"""The main figures of the value diagnostics."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from diagnostics.plot_style import (
    create_panels,
    get_color,
    plot_band,
    plot_bars,
    to_interval_array,
    with_plot_style,
)
from diagnostics.statistics import Estimate
from diagnostics.values.concordance import DEGRADATION_MARGIN
from diagnostics.values.summary import (
    AgentOfflineValues,
    AgentValues,
    OfflineSummary,
    ReferenceSummary,
    ValuesSummary,
)

_BIAS_TITLE = "Bias: max Q minus the greedy policy's return"


@with_plot_style
def plot_values(summary: ValuesSummary, rows: pd.DataFrame) -> Figure:
    """Plot rank concordance, and each agent's calibration, regrets, bias and Kendall's τ."""
    agents, names = summary.agents, [agent.agent for agent in summary.agents]
    figure, axes = create_panels(4 + bool(summary.pools) + bool(summary.pairs), size=(5.0, 3.2))
    *concordance_axes, calibration_ax, regret_ax, bias_ax, tau_ax = axes
    if summary.pools:
        _plot_concordance(concordance_axes, summary)
    for index, name in enumerate(names):
        own, color = rows[rows["agent"] == name], get_color(index)
        calibration_ax.scatter(
            own["greedy_return"], own["q_1"], s=14, alpha=0.6, color=color, label=name
        )
    median = float(rows["greedy_return"].median())
    calibration_ax.axline((median, median), slope=1, color="grey", linewidth=1)
    calibration_ax.set(
        title="Calibration (above the line: overestimated)",
        xlabel="Monte Carlo return",
        ylabel="max Q",
    )
    calibration_ax.legend()
    _plot_regrets(regret_ax, agents, "Monte Carlo")
    plot_bars(bias_ax, names, [agent.bias for agent in agents], _BIAS_TITLE)
    plot_bars(tau_ax, names, [a.kendall_tau for a in agents], "Kendall's τ on each agent's states")
    figure.suptitle(f"{summary.game}: Q-values against Monte Carlo returns, 95% intervals")
    return figure


@with_plot_style
def plot_reference_scores(summary: ReferenceSummary) -> Figure:
    """Plot each agent's rank concordance on a reference set, and the paired differences."""
    height = max(3.0, 0.3 * len(summary.agents))
    figure, axes = create_panels(1 + bool(summary.pairs), size=(5.0, height))
    _plot_concordance(axes, summary)
    figure.suptitle(f"{summary.game}: {summary.pools[0].states:,} reference states, 95% intervals")
    return figure


@with_plot_style
def plot_offline_values(summary: OfflineSummary) -> Figure:
    """Plot each agent's regret by rank and its bias, as estimated from logs."""
    agents = summary.agents
    figure, (regret_ax, bias_ax) = create_panels(2)
    _plot_regrets(regret_ax, agents, "logged")
    regret_ax.legend()
    plot_bars(bias_ax, [a.agent for a in agents], [a.bias for a in agents], _BIAS_TITLE)
    figure.suptitle(f"{summary.game}: {summary.steps:,} logged steps, 95% intervals")
    return figure


def _plot_concordance(axes: Sequence[Axes], summary: ValuesSummary | ReferenceSummary) -> None:
    """Plot the concordances on the first of `axes`, and any paired differences on the second."""
    names = [agent.agent for agent in summary.agents]
    estimates = [agent.rank_concordance or Estimate(None) for agent in summary.agents]
    plot_bars(axes[0], names, estimates, "Rank concordance on pooled states")
    axes[0].set_xlabel("0 is chance, 1 is the true order")
    axes[0].set_xlim(right=1.02)
    if not summary.pairs:
        return
    pairs = {pair.agent: pair for pair in summary.pairs}
    differences = [
        pairs[n].rank_concordance_difference if n in pairs else Estimate(0) for n in names
    ]
    labels = [f"{name}\n({pairs[name].verdict})" if name in pairs else name for name in names]
    baselines = " or ".join(dict.fromkeys(pair.baseline for pair in summary.pairs))
    plot_bars(axes[1], labels, differences, f"Paired difference from {baselines}")
    axes[1].axvline(0, color="black", linewidth=1)
    axes[1].axvline(-DEGRADATION_MARGIN, color="grey", linestyle=":")
    axes[1].set_xlabel("rank concordance (dotted: the verdicts' margin)")


def _plot_regrets(
    ax: Axes, agents: Sequence[AgentValues | AgentOfflineValues], measurement: str
) -> None:
    for index, agent in enumerate(agents):
        ranks, color = [regret.rank for regret in agent.regrets], get_color(index)
        plot_band(ax, ranks, [r.true for r in agent.regrets], color=color, label=agent.agent)
        predicted = to_interval_array([regret.predicted for regret in agent.regrets])[0]
        ax.plot(ranks, predicted, "--", color=color)
    ax.set(
        title=f"Regret: {measurement} (solid), predicted (dashed)",
        xlabel="action rank",
        ylabel="return lost against rank 1",
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
