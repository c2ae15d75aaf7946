"""The figure of the states in which an agent's ranking costs most."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure, SubFigure

from diagnostics.plot_style import Plot, get_color, with_plot_style
from diagnostics.ranking import rank_actions
from diagnostics.values.scoring import COSTLY_STATE_COUNT, ScoredStates
from diagnostics.values.summary import CostlyState, ReferenceSummary, ValuesSummary
from rl_simulator import FEATURE_NAMES

_MAX_AGENTS = 6
_MAX_ACTIONS = 18
_FIGURE_WIDTH = 11.0
_FRAME_HEIGHT = 2.3


@with_plot_style
def plot_costliest_states(
    summary: ValuesSummary | ReferenceSummary, pools: Sequence[ScoredStates]
) -> Figure:
    """Plot one row of states per agent: the observation, and each action's Q-value and return.

    A task with two features also gets a map of all pooled states. Frames and maps need `pools`.
    Of more than six agents, those with the costliest states are shown.
    """
    states_by_agent: dict[str, list[CostlyState]] = {}
    for state in summary.costliest_states:
        states_by_agent.setdefault(state.agent, []).append(state)
    shown = sorted(states_by_agent, key=lambda name: -states_by_agent[name][0].cost)[:_MAX_AGENTS]
    agents = [(i, agent.agent) for i, agent in enumerate(summary.agents) if agent.agent in shown]
    first = summary.costliest_states[0]
    has_frames = bool(pools) and first.features is None
    values_height = 1.5 + 0.17 * min(len(first.q_values), _MAX_ACTIONS)
    row_height = values_height + (_FRAME_HEIGHT if has_frames else 1.3)
    figure = Plot((_FIGURE_WIDTH, row_height * len(agents) + 0.6), layout="constrained")
    figure.suptitle(
        f"{summary.game}: the states where the ranking costs most\n"
        "Actions in the agent's order. ○ predicted Q-value, ● Monte Carlo return, "
        "bold: the misordered pair"
    )
    rows = figure.subfigures(len(agents), squeeze=False)[:, 0]
    for row, (index, name) in zip(rows, agents, strict=True):
        row.suptitle(name, color=get_color(index), fontweight="bold")
        pool = next((pool for pool in pools if name in pool.q_values), None)
        action_names = next(p.action_names for p in summary.pools if name in p.agents)
        states, color = states_by_agent[name], get_color(index)
        _plot_agent_row(row, states, pool, action_names, FEATURE_NAMES.get(summary.game), color)
    return figure


def _plot_agent_row(
    row: SubFigure,
    states: list[CostlyState],
    pool: ScoredStates | None,
    action_names: list[str],
    feature_names: Sequence[str] | None,
    color: str,
) -> None:
    features = states[0].features
    feature_names = feature_names or [f"x{index}" for index in range(len(features or ()))]
    has_frames = pool is not None and features is None
    has_map = pool is not None and len(features or ()) == 2
    grid = row.add_gridspec(
        1 + has_frames,
        COSTLY_STATE_COUNT + has_map,
        width_ratios=[1.6] * has_map + [1] * COSTLY_STATE_COUNT,
        height_ratios=[1.7] * has_frames + [0.5 + 0.15 * min(len(action_names), _MAX_ACTIONS)],
    )
    if pool and has_map:
        _plot_cost_map(row.add_subplot(grid[0, 0]), pool, states, feature_names, color)
    for index, state in enumerate(states):
        values_ax = title_ax = row.add_subplot(grid[-1, index + has_map])
        _plot_action_values(values_ax, state, action_names, color)
        if pool and has_frames:
            title_ax = row.add_subplot(grid[0, index])
            _plot_observation(title_ax, pool.reference.observations[state.index])
        title_ax.set_title(_describe_state(index + 1, state, feature_names), fontsize=9)


def _describe_state(number: int, state: CostlyState, feature_names: Sequence[str]) -> str:
    lines = [f"{number}. cost {state.cost:.3g}"]
    lines[0] += "" if state.step is None else f", step {state.step}"
    lines += [] if state.source is None else [f"visited by {state.source:.18}"]
    values = zip(feature_names, state.features or (), strict=False)
    return "\n".join(lines + textwrap.wrap(", ".join(f"{k}={v:.3g}" for k, v in values), 26))


def _plot_action_values(ax: Axes, state: CostlyState, names: list[str], color: str) -> None:
    pair = (state.preferred_action, state.better_action)
    order = rank_actions(np.array(state.q_values))
    order = [a for rank, a in enumerate(order) if rank < _MAX_ACTIONS or names[a] in pair]
    positions = np.arange(len(order))
    q_values, returns = np.take(state.q_values, order), np.take(state.returns, order)
    ax.hlines(positions, q_values, returns, color="grey", linewidth=0.7, zorder=1)
    ax.plot(returns, positions, "o", color=color, markersize=6)
    ax.plot(q_values, positions, "o", color=color, markersize=8, markerfacecolor="none")
    ax.set_yticks(positions, [names[action] for action in order], fontsize=8)
    for label in ax.get_yticklabels():
        label.set_fontweight("bold" if label.get_text() in pair else "normal")
    ax.set(ylim=(len(order) - 0.4, -0.6), xlabel="discounted return")
    ax.margins(x=0.1)
    ax.locator_params(axis="x", nbins=3)


def _plot_observation(ax: Axes, observation: np.ndarray) -> None:
    """Show the newest frame of a stack, a colour image, or the values of a long vector."""
    image = np.squeeze(observation).astype(float)
    if image.ndim == 1:
        ax.plot(image, color="black", linewidth=1)
        ax.set(xlabel="feature", ylabel="value")
        return
    if image.ndim == 3 and image.shape[-1] < image.shape[0]:  # The channel axis is last.
        is_rgb = image.shape[-1] == 3
        channel_indices = np.arange(1, image.shape[-1] + 1)
        image = image / (image.max() or 1) if is_rgb else (image * channel_indices).max(-1)
    else:
        image = image.reshape(-1, *image.shape[-2:])[-1]
    ax.imshow(image, cmap="gray", interpolation="nearest")
    ax.set_axis_off()


def _plot_cost_map(
    ax: Axes, pool: ScoredStates, states: list[CostlyState], labels: Sequence[str], color: str
) -> None:
    costs = pool.find_worst_pairs(states[0].agent)[0]
    points = pool.reference.observations.reshape(-1, 2)
    # All agents of a pool share one colour scale.
    max_cost = max(pool.find_worst_pairs(agent)[0].max() for agent in pool.q_values)
    ax.scatter(points[costs == 0, 0], points[costs == 0, 1], s=4, color="lightgrey")
    order = np.argsort(costs)[np.count_nonzero(costs == 0) :]
    colormap = LinearSegmentedColormap.from_list("cost", [to_rgba(color, 0.25), to_rgba(color)])
    marks = ax.scatter(
        points[order, 0],
        points[order, 1],
        c=costs[order],
        s=10 + 50 * costs[order] / max_cost,
        cmap=colormap,
        vmin=0,
        vmax=max_cost,
        linewidths=0,
    )
    for number, state in enumerate(states, 1):
        offset = [(4, 4), (-9, 4), (4, -11)][(number - 1) % 3]
        ax.annotate(str(number), points[state.index], offset, textcoords="offset points")
    ax.figure.colorbar(marks, ax=ax, label="cost")
    ax.set(xlabel=labels[0], ylabel=labels[1])
    ax.set_title("All pooled states (grey: correct order)", fontsize=9)
