"""The figures of a sweep."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from diagnostics import plot_style
from diagnostics.sweep.summary import GameSettings, SweepSummary

_MARKERS = "osD^vP"
_MEASURE_LABELS = {
    "kendall_tau": "Kendall's τ with the Monte Carlo returns",
    "bias": "bias: max Q minus the return",
    "auc_2": "AUC of the second-best action",
    "auc_gap": "AUC_worst - AUC_2",
}


@plot_style.with_plot_style
def plot_concordance(summary: SweepSummary) -> Figure:
    """Plot rank concordance against the certified rate, with one panel per game."""
    figure, axes = plot_style.create_panels(len(summary.games), columns=3, size=(5.0, 4.2))
    for ax, game in zip(axes, summary.games, strict=True):
        _plot_against_certified_rate(ax, summary, game, "rank_concordance")
        ax.set(title=game.game, ylabel="rank concordance (1: true order, 0: chance)")
    return _add_legend(figure, summary)


@plot_style.with_plot_style
def plot_measures(summary: SweepSummary) -> Figure:
    """Plot each of `_MEASURE_LABELS` against the certified rate, for each game."""
    panels = [(game, measure) for game in summary.games for measure in _MEASURE_LABELS]
    figure, axes = plot_style.create_panels(len(panels), 2 if len(summary.games) == 1 else 4)
    for ax, (game, measure) in zip(axes, panels, strict=True):
        _plot_against_certified_rate(ax, summary, game, measure)
        ax.set(title=game.game, ylabel=_MEASURE_LABELS[measure])
    return _add_legend(figure, summary)


def _get_styles(summary: SweepSummary) -> dict[str, dict[str, Any]]:
    """Return each variant's color and marker. The marker changes when the colors repeat."""
    return {
        name: {
            "color": plot_style.get_color(index),
            "marker": _MARKERS[index // len(plot_style.COLORS) % len(_MARKERS)],
            "linestyle": "none",
        }
        for index, name in enumerate(dict.fromkeys(run.variant for run in summary.runs))
    }


def _plot_against_certified_rate(
    ax: Axes, summary: SweepSummary, game: GameSettings, measure: str
) -> None:
    """Plot a small marker for each valid run, and a large one with intervals for each mean."""
    styles = _get_styles(summary)
    for run in summary.runs:
        if run.game == game.game and run.is_valid:
            x, y = plot_style.to_interval_array([run.certified_rate, getattr(run, measure)])[0]
            ax.plot(x, y, markersize=4, alpha=0.5, markeredgewidth=0, **styles[run.variant])
    for variant in summary.agents:
        if variant.game == game.game:
            estimates = variant.certified_rate, getattr(variant, measure)
            plot_style.plot_point(ax, *estimates, **styles[variant.agent])
    plot_style.set_certified_rate_axis(ax, game.eps)


def _add_legend(figure: Figure, summary: SweepSummary) -> Figure:
    handles, labels = [], []
    for name, style in _get_styles(summary).items():
        validity = [run.is_valid for run in summary.runs if run.variant == name]
        handles.append(Line2D([], [], markersize=7, **style))
        labels.append(f"{name} ({sum(validity)}/{len(validity)} runs)")
    column_count = max(1, int(figure.get_figwidth() * 12 / (max(map(len, labels)) + 6)))
    figure.legend(handles, labels, loc="outside lower center", ncols=column_count)
    return figure
