"""The tables of the `values-offline` result."""

from cli.tables.common import Blocks, build_agent_table, format_protocols
from diagnostics import OfflineSummary, Table


def format_result(summary: OfflineSummary) -> Blocks:
    """Return the tables of the return by rank, and of each agent's bias."""
    columns = ["agent", "rank", "steps", "return minus max Q", "regret", "predicted regret"]
    ranks = [
        [
            agent.agent,
            str(entry.rank),
            f"{entry.steps:,}",
            entry.relative_return.format("+.3f"),
            *(e.format() if entry.rank > 1 else "" for e in (entry.true, entry.predicted)),
        ]
        for agent in summary.agents
        for entry in agent.regrets
    ]
    title = (
        f"{summary.game}: return by rank, from {summary.steps:,} logged steps in "
        f"{summary.episodes:,} episodes ({summary.truncated_episodes:,} truncated)"
    )
    rows = {
        "max Q": (lambda agent: agent.mean_q, ".3f"),
        "logged return": (lambda agent: agent.mean_return, ".3f"),
        "overestimation bias, greedy policy": (lambda agent: agent.bias, "+.3f"),
        "overestimation bias, behaviour policy": (lambda agent: agent.behavior_bias, "+.3f"),
        "return of second-best minus worst": (lambda agent: agent.second_over_worst, "+.3f"),
        "non-greedy actions": (lambda agent: agent.non_greedy_rate, ".1%"),
    }
    return [
        Table(title, columns, ranks),
        build_agent_table("Values", summary.agents, rows),
        *summary.notes,
        *format_protocols(summary.agents),
    ]
