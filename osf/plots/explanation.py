"""The figure of one explanation."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from diagnostics import plot_style
from osf.cases import ExplanationCase
from osf.plots.animation import render_branches, render_frames
from osf.search import count_hold_steps
from rl_simulator import FEATURE_NAMES

_MAX_FRAME_COLUMNS = 7
_GRID_SIZE = 250
_HOLD_COLOR = "crimson"


@plot_style.with_plot_style
def plot_case(case: ExplanationCase) -> Figure:
    """Plot the gaps and actions, with Atari frames or the decision regions of two features."""
    subfigures: Any
    if case.agent.protocol.is_atari:
        heights = [4.7, 3.9] + [2.4] * bool(case.counterfactuals)
        figure = plot_style.Plot((11.5, sum(heights) + 0.4), layout="constrained")
        subfigures = figure.subfigures(len(heights), height_ratios=heights)
        _plot_branch_frames(subfigures[0], case)
        gap_ax, action_ax = _create_step_axes(subfigures[1])
        if case.counterfactuals:
            _plot_counterfactual_frames(subfigures[2], case)
    else:
        has_two_features = case.agent.reference_simulator.obs_shape == (2,)
        figure = plot_style.Plot((11.6 if has_two_features else 8, 5.2), layout="constrained")
        subfigures = figure.subfigures(1, 1 + has_two_features, squeeze=False)[0]
        gap_ax, action_ax = _create_step_axes(subfigures[-1])
        if has_two_features:
            _plot_decision_regions(subfigures[0].subplots(), case)
    _plot_gaps(gap_ax, case)
    _plot_actions(action_ax, case)
    figure.suptitle(f"{case.title}\n{_describe_hold(case)}")
    return figure


def _describe_hold(case: ExplanationCase) -> str:
    search, hold_steps, delta = case.search, case.hold_steps, case.deltas[0]
    if not hold_steps and search.gaps:
        return (
            f"{case.action_name} cannot be held at δ = {delta:g}: "
            f"the gap after one step is {search.gaps[0]:.3g}"
        )
    return (
        f"{case.action_name} can be held for {_format_count(hold_steps, 'step', 'steps')} at "
        f"δ = {delta:g}, in which the policy makes "
        + _format_count(search.count_policy_switches(hold_steps), "switch", "switches")
    )


def _format_count(count: int, singular: str, plural: str) -> str:
    return f"{count} {singular if count == 1 else plural}"


def _create_step_axes(subfigure: SubFigure) -> tuple[Axes, Axes]:
    gap_ax, action_ax = subfigure.subplots(2, sharex=True, height_ratios=[3, 2])
    action_ax.set_xlabel("steps after the query")
    action_ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return gap_ax, action_ax


def _plot_gaps(ax: Axes, case: ExplanationCase) -> None:
    gaps = [0.0, *case.search.gaps]
    ax.plot(gaps, marker="o", markersize=3, color="black", label="importance gap")
    for index, delta in enumerate(case.deltas):
        hold_steps = count_hold_steps(case.search.gaps, delta)
        color = plot_style.get_color(index) if index else _HOLD_COLOR
        ax.axhline(delta, color=color, linestyle="--", label=f"δ = {delta:g}: n = {hold_steps}")
        ax.plot(hold_steps, gaps[hold_steps], "s", color=color)
    ax.set_ylabel("gap (Q-value units)")
    ax.legend()


def _plot_actions(ax: Axes, case: ExplanationCase) -> None:
    """Plot the action of each branch against the step."""
    search, names = case.search, case.agent.reference_simulator.action_names
    used_actions = sorted(set(search.policy_actions))
    levels = [used_actions.index(action) for action in search.policy_actions]
    hold_level = used_actions.index(search.action)
    ax.hlines(hold_level, 0, len(levels), _HOLD_COLOR, alpha=0.25, linewidth=5)
    ax.hlines(hold_level, 0, case.hold_steps, _HOLD_COLOR, linewidth=5, label="hold")
    ax.stairs(levels, baseline=None, color="black", linewidth=1.2, label="policy", zorder=3)
    ax.set_yticks(range(len(used_actions)), [names[action] for action in used_actions])
    ax.tick_params("y", labelsize=min(9, 64 / len(used_actions)))
    ax.set(ylabel="action", ylim=(-0.6, len(used_actions) - 0.4))
    ax.legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 0.95), borderpad=0)


def _plot_frame(ax: Axes, frame: np.ndarray, title: str, highlight: bool = False) -> None:
    ax.imshow(frame, interpolation="nearest")
    ax.set(xticks=[], yticks=[])
    ax.set_title(title, fontsize=9)
    ax.spines[:].set(visible=highlight, color=_HOLD_COLOR, linewidth=4)


def _plot_branch_frames(subfigure: SubFigure, case: ExplanationCase) -> None:
    policy_frames, hold_frames = render_branches(case)
    last_step = len(hold_frames) - 1
    spaced_steps = np.linspace(0, last_step, _MAX_FRAME_COLUMNS - 1).round().astype(int)
    steps = sorted({*spaced_steps.tolist(), case.hold_steps, min(case.hold_steps + 1, last_step)})
    names, actions = case.agent.reference_simulator.action_names, case.search.policy_actions
    policy_axes, hold_axes = subfigure.subplots(2, len(steps), squeeze=False)
    for step, policy_ax, hold_ax in zip(steps, policy_axes, hold_axes, strict=True):
        action_name = names[actions[step]] if step < len(actions) else ""
        _plot_frame(policy_ax, policy_frames[step], f"+{step} {action_name}")
        is_osf_state = step == case.hold_steps
        title = f"+{step}" + " OSF state" * is_osf_state + " past n" * (step > case.hold_steps)
        _plot_frame(hold_ax, hold_frames[step], title, highlight=is_osf_state)
    policy_axes[0].set_ylabel("policy")
    hold_axes[0].set_ylabel(f"hold {case.action_name}")


def _plot_counterfactual_frames(subfigure: SubFigure, case: ExplanationCase) -> None:
    names = case.agent.reference_simulator.action_names
    panels = [(case.query, f"query: {case.action_name}")]
    panels += [(c.state, f"counterfactual: {names[c.action]}") for c in case.counterfactuals]
    for ax, (state, title) in zip(subfigure.subplots(1, len(panels)), panels, strict=True):
        _plot_frame(ax, render_frames(case.agent, state, [])[0], title)


def _plot_decision_regions(ax: Axes, case: ExplanationCase) -> None:
    """Plot both branches over the greedy action of each point of a two-feature state space."""
    search, sim, hold_steps = case.search, case.agent.reference_simulator, case.hold_steps
    full_hold_path = case.replay_observations([search.action] * case.plotted_steps)
    hold_path = full_hold_path[: hold_steps + 1]
    if search.outcomes:
        policy_path = case.replay_observations(search.outcomes[0].actions)
        continuation = case.replay_observations(search.outcomes[hold_steps].actions)[hold_steps:]
    else:
        policy_path, continuation = case.replay_observations(search.policy_actions), hold_path[-1:]

    visited = np.vstack([policy_path, full_hold_path, continuation])
    is_bounded = np.maximum(np.abs(sim.obs_low), np.abs(sim.obs_high)) < 1e6
    low = np.where(is_bounded, sim.obs_low, visited.min(0) - 0.1)
    high = np.where(is_bounded, sim.obs_high, visited.max(0) + 0.1)
    xs, ys = np.linspace(low, high, _GRID_SIZE, dtype=np.float32).T
    grid = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)
    colors = [plot_style.get_color(index) for index in range(sim.n_actions)]
    ax.imshow(
        case.agent.q_values(grid).argmax(1).reshape(_GRID_SIZE, _GRID_SIZE),
        ListedColormap(colors),
        extent=(low[0], high[0], low[1], high[1]),
        origin="lower",
        aspect="auto",
        alpha=0.3,
        interpolation="nearest",
        clim=(-0.5, sim.n_actions - 0.5),
    )
    ax.plot(*policy_path.T, color="black", linewidth=1.2, label="policy")
    ax.plot(*full_hold_path.T, color=_HOLD_COLOR, alpha=0.3, linewidth=2.5, label="hold past n")
    ax.plot(*hold_path.T, color=_HOLD_COLOR, linewidth=2.5, label="hold")
    ax.plot(*continuation.T, "--", color=_HOLD_COLOR, linewidth=1.2, label="policy after the hold")
    ax.plot(*hold_path[0], "o", color="black", label="query")
    ax.plot(*hold_path[-1], "s", color=_HOLD_COLOR, label="OSF state")
    for index, counterfactual in enumerate(case.counterfactuals):
        counterfactual.state.restore_state(sim)
        ax.plot(*sim.obs, "x", color="black", label=None if index else "counterfactuals")
    patches = [
        Patch(color=color, alpha=0.3, label=name)
        for color, name in zip(colors, sim.action_names, strict=True)
    ]
    handles = [*ax.get_legend_handles_labels()[0], *patches]
    ax.legend(handles=handles, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.14))
    feature_names = FEATURE_NAMES.get(case.agent.protocol.game, ("feature 1", "feature 2"))
    ax.set(xlabel=feature_names[0], ylabel=feature_names[1])
    ax.grid(visible=False)
