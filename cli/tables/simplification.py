"""The table of `diag osf simplify`."""

from cli.tables.common import (
    DONE_COUNT_COLUMNS,
    Blocks,
    format_done_counts,
    format_protocols,
    format_score,
)
from diagnostics import Table
from osf.summary import SimplificationSummary


def format_result(summary: SimplificationSummary) -> Blocks:
    """Format one row for each agent and policy."""
    rows = [
        [
            row.agent,
            row.policy,
            "" if row.delta is None else f"{row.delta:g}",
            format_score(row.mean_score),
            row.steps_per_switch.format(".2f"),
            row.frames_per_switch.format(".1f"),
            *format_done_counts(row),
        ]
        for row in summary.rows
    ]
    columns = ["agent", "policy", "δ", "score [95%]", "steps per switch", "frames per switch"]
    title = f"{summary.game}: {summary.episodes} episodes"
    blocks: Blocks = [Table(title, [*columns, *DONE_COUNT_COLUMNS], rows)]
    if any(row.steps_per_switch.value is None for row in summary.rows):
        blocks.append("Steps per switch are undefined for a policy that never switches actions.")
    return [*blocks, *format_protocols(summary.agents)]
