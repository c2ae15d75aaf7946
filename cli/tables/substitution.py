"""The tables of a `Substitution`."""

from cli.tables.common import (
    DONE_COUNT_COLUMNS,
    Blocks,
    format_done_counts,
    format_protocols,
    format_score,
    format_value,
    get_score_style,
)
from cli.terminal import Table
from diagnostics import AgentCurves, SubstitutionSummary


def format_result(summary: SubstitutionSummary) -> Blocks:
    """Return each agent's points, the areas, the dominations, the protocol and the verdicts."""
    return [
        *(_build_point_table(summary, agent) for agent in summary.agents),
        _build_area_table(summary),
        *([_build_domination_table(summary)] if summary.domination else []),
        *format_protocols(summary.agents),
        *filter(None, [summary.describe_precision()]),
        *(agent.sentence for agent in summary.agents),
    ]


def _build_point_table(summary: SubstitutionSummary, agent: AgentCurves) -> Table:
    title = (
        f"{agent.agent} on {summary.game}: clean score {format_score(agent.clean_score)}, "
        f"minimum score {agent.min_score:g}"
    )
    rows = [
        [
            str(curve.rank),
            f"{point.omega:g}",
            str(point.episodes or summary.episodes),
            format_value(point.actual_rate),
            format_value(point.mean_score.value, get_score_style(point.mean_score.value or 0)),
            point.drop.format(),
            *format_done_counts(point),
        ]
        for curve in agent.curves
        for point in curve.points
    ]
    columns = ["rank", "Ω", "episodes", "empirical rate", "score", "normalized drop [95%]"]
    return Table(title, [*columns, *DONE_COUNT_COLUMNS], rows)


def _build_area_table(summary: SubstitutionSummary) -> Table:
    rows = [
        [agent.agent, str(curve.rank), curve.auc.format()]
        for agent in summary.agents
        for curve in agent.curves
    ]
    max_rate = summary.agents[0].curves[0].omega[-1]
    return Table(f"Areas over Ω from 0 to {max_rate:g}", ["agent", "rank", "AUC [95%]"], rows)


def _build_domination_table(summary: SubstitutionSummary) -> Table:
    columns = ["upper", "lower", "area between [95%]"]
    rows = [[pair.upper, pair.lower, pair.tau.format()] for pair in summary.domination]
    if summary.tau is not None:
        columns.append(f"dominates at τ = {summary.tau:g}?")
        for row, pair in zip(rows, summary.domination, strict=True):
            row.append("yes" if pair.dominates else "no")
    return Table("τ-domination", columns, rows)
