"""The table of an `Evaluation`."""

from cli.tables.common import (
    DONE_COUNT_COLUMNS,
    Blocks,
    format_done_counts,
    format_protocols,
    format_score,
)
from cli.terminal import Table
from diagnostics import ConditionSummary, EvaluationSummary
from rl_simulator import format_eps


def format_result(summary: EvaluationSummary) -> Blocks:
    """Return a table with one row for each agent, test and ε, followed by the protocols."""
    rows = [
        [
            agent.agent,
            condition.test,
            format_eps(condition.eps),
            format_score(condition.mean_score),
            _format_action_rate(condition),
            *format_done_counts(condition),
        ]
        for agent in summary.agents
        for condition in agent.tests
    ]
    title = f"{summary.game}: {summary.episodes} episodes"
    title += f", {summary.bounds} bounds" if summary.bounds else ""
    columns = ["agent", "test", "ε", "score [95%]", "actions [95%]", *DONE_COUNT_COLUMNS]
    return [Table(title, columns, rows), *format_protocols(summary.agents)]


def _format_action_rate(condition: ConditionSummary) -> str:
    if condition.certified_rate:
        return f"{condition.certified_rate.format('.1%')} certified"
    return f"{condition.flipped_rate.format('.1%')} flipped" if condition.flipped_rate else ""
