"""The figure of the counterfactuality study: rank concordance against the certified rate."""

import math
from collections.abc import Sequence

from matplotlib.figure import Figure

from diagnostics import plot_style
from diagnostics.robustness.summary import EvaluationSummary
from diagnostics.statistics import Estimate
from diagnostics.values.summary import ValuesSummary

_MARKERS = "os^vD"
_UNDEFINED = Estimate(None)


@plot_style.with_plot_style
def plot_concordance(games: Sequence[tuple[EvaluationSummary, ValuesSummary]]) -> Figure:
    """Plot one panel per game. Both summaries of every game list the same agents."""
    figure, axes = plot_style.create_panels(
        len(games), math.ceil(len(games) ** 0.5), (4.0, 3.1), sharey=True
    )
    for ax, (evaluation, values) in zip(axes, games, strict=True):
        for index, (scores, agent) in enumerate(zip(evaluation.agents, values.agents, strict=True)):
            plot_style.plot_point(
                ax,
                scores.certified_rate or _UNDEFINED,
                agent.rank_concordance or _UNDEFINED,
                color=plot_style.get_color(index),
                marker=_MARKERS[index % len(_MARKERS)],
                label=agent.agent,
            )
        plot_style.set_certified_rate_axis(ax, evaluation.agents[0].eps)
        ax.set(title=values.game)
    figure.supylabel("rank concordance (1: true order, 0: chance)", fontsize=10)
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels))
    return figure
