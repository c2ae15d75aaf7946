"""The figures of `simplify` and `compare`."""

import pandas as pd
from matplotlib.figure import Figure

from diagnostics import plot_style
from osf.summary import ComparisonSummary, SimplificationSummary
from rl_simulator import format_eps


@plot_style.with_plot_style
def plot_simplification(summary: SimplificationSummary) -> Figure:
    """Plot the score and the steps per action switch against δ, beside the greedy policy's."""
    figure, (score_ax, switch_ax) = plot_style.create_panels(2)
    for index, agent in enumerate(summary.agents):
        rows = [row for row in summary.rows if row.agent == agent.agent]
        greedy, color = rows[0], plot_style.get_color(index)
        simplified = {row.delta: row for row in rows if row.delta is not None}
        deltas = sorted(simplified)
        for ax, baseline, estimates in (
            (score_ax, greedy.mean_score, [simplified[d].mean_score for d in deltas]),
            (switch_ax, greedy.steps_per_switch, [simplified[d].steps_per_switch for d in deltas]),
        ):
            plot_style.plot_band(ax, deltas, estimates, color=color, label=agent.agent)
            if baseline.value is not None:
                ax.axhline(baseline.value, color=color, linestyle="--")
    score_ax.set(xlabel="gap threshold δ", ylabel="mean score")
    switch_ax.set(xlabel="gap threshold δ", ylabel="steps per action switch")
    score_ax.legend()
    figure.suptitle(f"{summary.game}: simplified policy (solid) and greedy policy (dashed)")
    return figure


@plot_style.with_plot_style
def plot_comparison(summary: ComparisonSummary, rows: pd.DataFrame) -> Figure:
    """Plot each agent's hold lengths, their true losses and their change under attack."""
    figure, axes = plot_style.create_panels(6, 3, (4.2, 3.4))
    cdf_ax, hold_ax, loss_ax, trade_off_ax, scatter_ax, attack_ax = axes
    deltas = [point.delta for point in summary.agents[0].sweep]
    for index, agent in enumerate(summary.agents):
        color = plot_style.get_color(index)
        holds = [point.mean_hold_steps for point in agent.sweep]
        losses = [point.true_loss for point in agent.sweep]
        cdf_ax.ecdf(agent.hold_steps, color=color, label=agent.agent)
        plot_style.plot_band(hold_ax, deltas, holds, color=color)
        plot_style.plot_band(loss_ax, deltas, losses, color=color)
        plot_style.plot_band(trade_off_ax, [x.value or 0 for x in holds], losses, color=color)
        points = rows[rows["agent"] == agent.agent].drop_duplicates(["query", "hold_steps"])
        scatter_ax.scatter(
            points["predicted_loss"], points["true_loss"], s=9, alpha=0.5, color=color
        )

    hold_label, loss_label = "mean hold length (steps)", "true loss (discounted return)"
    cdf_ax.set(
        title=f"Hold lengths at δ = {summary.delta:g}",
        xlabel="hold length (steps)",
        ylabel="cumulative fraction of queries",
    )
    for ax, title, label in (
        (hold_ax, "Hold length by δ", hold_label),
        (loss_ax, "Mean true loss by δ", loss_label),
    ):
        ax.set(title=title, xlabel="gap threshold δ (Q-value units)", ylabel=label)
        ax.set_xscale("log" if min(deltas) > 0 else "linear")
        ax.set_xticks(deltas, [f"{delta:.3g}" for delta in deltas])
        ax.minorticks_off()
    trade_off_ax.set(title="Mean true loss by hold length", xlabel=hold_label, ylabel=loss_label)
    if summary.equal_loss:
        label = f"equal loss ({summary.equal_loss:.3g})"
        trade_off_ax.axhline(summary.equal_loss, color="grey", linestyle=":", label=label)
        trade_off_ax.legend(loc="upper left")
    scatter_ax.set(
        title="Predicted and true loss of each hold",
        xlabel="importance gap (Q-value units)",
        ylabel=loss_label,
    )
    plot_style.plot_bars(
        attack_ax,
        [agent.agent for agent in summary.agents],
        [agent.perturbed_hold_shift for agent in summary.agents],
        f"Under {summary.perturbation} at ε = {format_eps(summary.eps)}",
    )
    attack_ax.set(xlabel="mean absolute change of the hold (steps)", ylabel="agent")
    figure.legend(
        *cdf_ax.get_legend_handles_labels(),
        loc="outside lower center",
        ncols=min(len(summary.agents), 4),
    )
    figure.suptitle(f"{summary.game}: {summary.queries} shared queries, 95% confidence intervals")
    return figure
