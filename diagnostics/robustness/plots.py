"""The figure of scores under attack and certified rates."""

from matplotlib.figure import Figure

from diagnostics.plot_style import create_panels, get_color, plot_band, plot_bars, with_plot_style
from diagnostics.robustness.summary import (
    CERTIFIED,
    CLEAN,
    AgentEvaluation,
    ConditionSummary,
    EvaluationSummary,
)
from diagnostics.statistics import Estimate
from rl_simulator import format_eps


@with_plot_style
def plot_evaluation(summary: EvaluationSummary) -> Figure:
    """Plot one panel for each test: lines over ε, or bars if there is at most one ε."""
    radii = {condition.eps for condition in summary.agents[0].tests[1:]}
    figure = _plot_lines(summary.agents) if len(radii) > 1 else _plot_bars(summary.agents)
    figure.suptitle(f"{summary.game}: {summary.episodes} episodes, 95% intervals")
    return figure


def _get_metric(condition: ConditionSummary) -> Estimate:
    return condition.certified_rate or condition.mean_score


def _get_metric_label(test: str) -> str:
    return "certified rate" if test == CERTIFIED else "mean score"


def _plot_bars(agents: list[AgentEvaluation]) -> Figure:
    conditions = agents[0].tests
    figure, axes = create_panels(len(conditions), size=(5.0, 1.1 + 0.35 * len(agents)))
    for index, (ax, condition) in enumerate(zip(axes, conditions, strict=True)):
        suffix = "" if condition.test == CLEAN else f" at ε = {format_eps(condition.eps)}"
        metrics = [_get_metric(agent.tests[index]) for agent in agents]
        plot_bars(ax, [agent.agent for agent in agents], metrics, condition.test + suffix)
        ax.set_xlabel(_get_metric_label(condition.test))
        if condition.test == CERTIFIED:
            ax.set_xlim(0, 1)
        elif condition.test != CLEAN:
            ax.sharex(axes[0])
            ax.autoscale(axis="x")
    return figure


def _plot_lines(agents: list[AgentEvaluation]) -> Figure:
    tests = list(dict.fromkeys(condition.test for condition in agents[0].tests[1:]))
    figure, axes = create_panels(len(tests))
    for ax, test in zip(axes, tests, strict=True):
        for index, agent in enumerate(agents):
            metrics = {c.eps: _get_metric(c) for c in agent.tests if c.test == test}
            if test != CERTIFIED:
                metrics.setdefault(0.0, agent.clean_score)
            radii = sorted(metrics)
            estimates = [metrics[radius] for radius in radii]
            plot_band(ax, radii, estimates, color=get_color(index), label=agent.agent)
        ax.set_xticks(radii, [format_eps(radius) for radius in radii])
        ax.set(title=test, xlabel="ε", ylabel=_get_metric_label(test))
        if test == CERTIFIED:
            ax.set_ylim(-0.03, 1.03)
    axes[0].legend()
    return figure
