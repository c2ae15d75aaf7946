"""Formatting helpers that the table modules share."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypeVar

from diagnostics import AgentSummary, EpisodeStatistics, Estimate, Result, Table


class _AgentRecord(Protocol):
    @property
    def agent(self) -> str: ...


_AgentT = TypeVar("_AgentT", bound=_AgentRecord)
Blocks = list[Table | str]
"""Tables and sentences, in the order in which they are printed."""


def format_blocks(result: Result) -> Blocks:
    """Format `result` with the module `cli.tables.<result.name>`, or else as its compact table."""
    module_name = f"cli.tables.{result.name.replace('-', '_')}"
    # A user's result may have the same name as a built-in one.
    is_builtin = type(result).__module__.partition(".")[0] in ("diagnostics", "osf")
    if is_builtin and importlib.util.find_spec(module_name):
        return importlib.import_module(module_name).format_result(result.estimates)
    return [result.get_compact_table(), *format_protocols(getattr(result.estimates, "agents", []))]


def get_score_style(score: float) -> str:
    """Return the format specification for a score of this magnitude."""
    return ",.0f" if abs(score) >= 1000 else ".1f" if abs(score) >= 10 else ".2f"


def format_score(score: Estimate) -> str:
    """Format an `Estimate` of a score, with fewer decimals the larger it is."""
    return score.format(get_score_style(score.value or 0))


def format_value(value: Estimate | float | None, style: str = ".3f") -> str:
    """Format an estimate, a plain number or None ("undefined") by the specification `style`."""
    return (value if isinstance(value, Estimate) else Estimate(value)).format(style)


DONE_COUNT_COLUMNS = ("unique trajectories", "truncated", "no-reward timeouts")


def format_done_counts(episodes: EpisodeStatistics) -> list[str]:
    """Return the cells of `DONE_COUNT_COLUMNS`."""
    return [str(episodes.distinct_games), str(episodes.capped), str(episodes.stalled)]


def build_agent_table(
    title: str,
    agents: Sequence[_AgentT],
    rows: Mapping[str, tuple[Callable[[_AgentT], Estimate | float | None], str]],
) -> Table:
    """Return a table with one column for each agent.

    `rows` maps a row's label to a getter and a format specification, as in
    `{"bias": (lambda agent: agent.bias, "+.2f")}`.
    """
    cells = [
        [label, *(format_value(get_value(agent), style) for agent in agents)]
        for label, (get_value, style) in rows.items()
    ]
    return Table(title, ["", *(agent.agent for agent in agents)], cells)


def format_protocols(agents: Sequence[AgentSummary]) -> list[str]:
    """Return one line for each distinct protocol, and a warning for each collapsed agent."""
    names_by_protocol: dict[str, list[str]] = {}
    for agent in agents:
        names_by_protocol.setdefault(agent.protocol.describe(), []).append(agent.agent)
    lines = []
    for description, names in names_by_protocol.items():
        owners = f" of {', '.join(dict.fromkeys(names))}" if len(names_by_protocol) > 1 else ""
        lines.append(f"Protocol{owners}: {description}")
    reasons = {agent.agent: agent.collapsed for agent in agents if agent.collapsed}
    return lines + [f"Warning: {name} has collapsed: {reason}." for name, reason in reasons.items()]
