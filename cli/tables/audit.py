"""The verdicts of `diag audit`, as text."""

from cli.tables.common import Blocks, format_protocols
from osf.auditing.result import build_ranking_table
from osf.auditing.summary import AuditSummary


def format_result(summary: AuditSummary) -> Blocks:
    """Format the ranking table, and then each agent's verdicts with their evidence."""
    blocks: Blocks = [build_ranking_table(summary)]
    for agent in summary.agents:
        blocks.append(f"{agent.agent} on {summary.game}")
        verdicts = sorted(agent.verdicts, key=lambda verdict: verdict != agent.ranking)
        blocks += [f"  {v.question}: {v.label}. {v.evidence}" for v in verdicts]
    return [*blocks, *format_protocols(summary.agents)]
