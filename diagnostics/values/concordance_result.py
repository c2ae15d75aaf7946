"""The base class of the results that compare agents on pooled states."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import pandas as pd

from diagnostics import export
from diagnostics.results import Result
from diagnostics.statistics import Estimate
from diagnostics.text_tables import Table
from diagnostics.values.scoring import ScoredStates
from diagnostics.values.summary import ReferenceSummary, ValuesSummary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SummaryT = TypeVar("SummaryT", ValuesSummary, ReferenceSummary)


@dataclass(frozen=True, eq=False, repr=False)
class ConcordanceResult(Result[SummaryT]):
    """A result with rank concordances, paired differences and the costliest states."""

    scored_states: Sequence[ScoredStates] = ()
    """For each pool, its reference set and Q-values. Empty in a result loaded from files."""

    @property
    def table(self) -> pd.DataFrame:
        """The main estimates, one row per agent, with the difference from its baseline."""
        pairs = {pair["agent"]: pair for pair in self.summary["pairs"]}
        agents = self.summary["agents"]
        return export.flatten_records([agent | pairs.get(agent["agent"], {}) for agent in agents])

    def get_compact_table(self) -> Table:
        return build_concordance_table(self.estimates)

    def plot_states(self) -> "Figure | None":
        """Return the figure of the costliest states, or None if no ranking has a cost."""
        from diagnostics.values.state_plots import plot_costliest_states

        if not self.estimates.costliest_states:
            return None
        return plot_costliest_states(self.estimates, self.scored_states)

    def save_figures(self, directory: Path, stem: str, formats: export.Formats) -> list[Path]:
        paths = super().save_figures(directory, stem, formats)
        if figure := self.plot_states():
            paths += export.write_figures(directory, f"{stem}-states", figure, formats)
        return paths


def build_concordance_table(summary: ValuesSummary | ReferenceSummary) -> Table:
    """Return each agent's rank concordance, with its difference from the baseline if any."""
    pairs = {pair.agent: pair for pair in summary.pairs}
    columns, rows = ["agent", "rank concordance"], []
    for agent in summary.agents:
        rows.append([agent.agent, (agent.rank_concordance or Estimate(None)).format(".2f")])
        if pair := pairs.get(agent.agent):
            rows[-1] += [pair.rank_concordance_difference.format("+.2f"), pair.verdict]
        elif pairs:
            is_baseline = any(pair.baseline == agent.agent for pair in pairs.values())
            rows[-1] += ["baseline" if is_baseline else "not pooled", ""]
    title = f"{summary.game}: rank concordance (1 is the true order, 0 is chance), 95% intervals"
    return Table(title, columns + ["paired difference", "verdict"] * bool(pairs), rows)
