"""The shared plot style and helpers. Figures avoid pyplot, so they need no display."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from diagnostics.export import render_png
from diagnostics.statistics import Estimate
from rl_simulator import format_eps

# No green, red or grey: the audit uses those for verdicts and reference lines.
COLORS = ("#0072B2", "#E69F00", "#7E57C2", "#56B4E9", "#8C613C", "#CC79A7", "#1B2A6B", "#B5B500")
NEUTRAL_COLOR = "#555555"
_STYLE: Any = {
    "text.parse_math": False,  # A `$` in an agent's name is literal text.
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


class Plot(Figure):
    """A Matplotlib figure that shows in a notebook even before pyplot is imported."""

    def _repr_png_(self) -> bytes:
        return render_png(self)


def with_plot_style(plot: Callable[..., Figure]) -> Callable[..., Figure]:
    """Decorate a function that creates a figure, so that it runs under the shared style."""
    return matplotlib.rc_context(_STYLE)(plot)


def get_color(index: int) -> str:
    """Return the color of the series at `index`. The palette repeats after eight series."""
    return COLORS[index % len(COLORS)]


def create_panels(
    count: int, columns: int = 2, size: tuple[float, float] = (5.0, 3.7), **subplot_options: Any
) -> tuple[Figure, list[Axes]]:
    """Create a figure with `count` axes in a grid. `size` is each panel's, in inches."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Plot((max(size[0] * columns, 6.4), size[1] * rows + 0.3), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **subplot_options).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def to_interval_array(estimates: Sequence[Estimate]) -> np.ndarray:
    """Return the values, lower limits and upper limits, shape (3, n). Undefined values are NaN."""
    return np.array([[value, *(ci or (value, value))] for value, ci in estimates], float).T


def plot_band(
    ax: Axes, x: Sequence[float], estimates: Sequence[Estimate], **line_options: Any
) -> None:
    """Plot a line through `estimates`, with their confidence intervals as a band."""
    values, low, high = to_interval_array(estimates)
    (line,) = ax.plot(x, values, marker="o", markersize=3.5, **line_options)
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.18, linewidth=0)


def plot_point(ax: Axes, x: Estimate, y: Estimate, color: str, **marker_options: Any) -> None:
    """Plot a large marker at (`x`, `y`), with a line along each confidence interval."""
    (x_value, y_value), low, high = to_interval_array([x, y])
    for xs, ys in (([low[0], high[0]], [y_value] * 2), ([x_value] * 2, [low[1], high[1]])):
        ax.plot(xs, ys, color=color, linewidth=1, alpha=0.6)
    options = {"markersize": 9, "markeredgecolor": "w", "linestyle": "none", **marker_options}
    ax.plot(x_value, y_value, color=color, zorder=3, **options)


def set_certified_rate_axis(ax: Axes, eps: float) -> None:
    """Make the x-axis the certified rate at the radius `eps`, from 0% to 100%."""
    ax.set(xlabel=f"certified rate at ε = {format_eps(eps)}", xlim=(-0.04, 1.04))
    ax.xaxis.set_major_formatter(PercentFormatter(1))


def plot_bars(ax: Axes, labels: Sequence[str], estimates: Sequence[Estimate], title: str) -> None:
    """Plot one horizontal bar for each label, with its estimate's confidence interval."""
    values, low, high = to_interval_array(estimates)
    positions = np.arange(len(labels))
    colors = [get_color(index) for index in range(len(labels))]
    ax.barh(positions, values, xerr=[values - low, high - values], color=colors, height=0.6)
    ax.set_yticks(positions, labels)
    ax.set(title=title, ylim=(len(labels) - 0.4, -0.6))
    ax.grid(axis="y", visible=False)
    for position in positions[np.isnan(values)]:
        ax.annotate(" undefined", (0, position), va="center", color="grey")


@with_plot_style
def plot_bar_panels(labels: Sequence[str], columns: Mapping[str, Sequence[Estimate]]) -> Figure:
    """Return a figure with one panel of bars for each title in `columns`."""
    figure, axes = create_panels(max(len(columns), 1))
    for ax, (title, estimates) in zip(axes, columns.items(), strict=False):
        plot_bars(ax, labels, estimates, title)
    return figure
