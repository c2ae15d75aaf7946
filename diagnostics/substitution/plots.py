"""The figure of action-substitution curves."""

from matplotlib.figure import Figure

from diagnostics.plot_style import create_panels, get_color, plot_band, with_plot_style
from diagnostics.substitution.summary import Rank, SubstitutionSummary
from rl_simulator.utils.parsing import format_number

_RANK_STYLES: dict[Rank, tuple[str, str, str]] = {
    2: ("second-best", "-", "o"),
    "random": ("random non-greedy", ":", "^"),
    "worst": ("worst", "--", "s"),
}
"""The label, line style and marker of a rank. Color identifies the agent."""
_OTHER_MARKERS = "DvPX<>*hp"


@with_plot_style
def plot_substitution(summary: SubstitutionSummary) -> Figure:
    """Plot the normalized performance drop against Ω, with one panel for each agent."""
    figure, axes = create_panels(len(summary.agents), sharey=True)
    for agent_index, (ax, agent) in enumerate(zip(axes, summary.agents, strict=True)):
        ax.set(xlabel="substitution rate Ω", ylabel="normalized performance drop P(Ω)")
        verdict = f", {agent.verdict}" if agent.verdict else ""
        score = format_number(agent.clean_score.value or 0, ",.0f")
        ax.set_title(f"{agent.agent} (score {score}){verdict}")
        if agent.curves[0].auc.value is None:
            message = "undefined: the clean score\nis not above the minimum score"
            ax.text(0.5, 0.5, message, ha="center", transform=ax.transAxes)
            continue
        for index, curve in enumerate(agent.curves):
            default = f"rank {curve.rank}", "-.", _OTHER_MARKERS[index % len(_OTHER_MARKERS)]
            name, line_style, marker = _RANK_STYLES.get(curve.rank, default)
            label, color = f"{name}: AUC {curve.auc.format()}", get_color(agent_index)
            plot_band(ax, curve.omega, curve.drop, color=color, label=label, linestyle=line_style)
            ax.lines[-1].set(marker=marker, markersize=4.5)
        ax.legend(loc="lower right", handlelength=3.5)
    suffix = ", equivalent actions merged" if summary.distinct else ""
    figure.suptitle(f"{summary.game}: {summary.describe_episodes()}, 95% bands{suffix}")
    return figure
