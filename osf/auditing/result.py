"""The result of an audit, and its files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from diagnostics import Estimate, Evaluation, Result, Substitution, Table, Values
from diagnostics.export import Formats
from osf.auditing.summary import AuditSummary
from osf.comparison import Comparison
from osf.explanation import Explanations

_PART_TYPES = (Evaluation, Substitution, Values, Comparison)


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Result[AuditSummary]):
    """The result of `audit`, with one row for each agent and verdict, and the results behind them.

    `save` also writes each of those results to the subdirectory `<stem>-parts`.
    """

    evaluation: Evaluation
    substitution: Substitution
    values: Values
    comparison: Comparison
    example: Explanations | None = None
    """All agents' searches at one shared query, up to the largest δ of the comparison."""

    name = "audit"
    summary_type = AuditSummary

    @property
    def parts(self) -> dict[str, Result[Any]]:
        """The results from which the verdicts and the page's sections come, by name."""
        results = (self.evaluation, self.substitution, self.values, self.comparison)
        return {result.name: result for result in results}

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read the audit whose JSON summary is at `path`, without its example and frames."""
        path = Path(path).expanduser()
        directory = path.with_name(f"{path.stem}-parts")
        parts: list[Any] = [kind.load(directory / f"{kind.name}.json") for kind in _PART_TYPES]
        summary = AuditSummary.model_validate_json(path.read_bytes())
        return cls(summary, pd.read_csv(path.with_suffix(".csv")), *parts)

    def get_compact_table(self) -> Table:
        """Return the ranking verdicts with their estimates."""
        return build_ranking_table(self.estimates)

    def save_figures(self, directory: Path, stem: str, formats: Formats) -> list[Path]:
        """Write the figure of the main estimates, and the files of every part."""
        paths = super().save_figures(directory, stem, formats)
        for result in self.parts.values():
            paths += result.save(directory / f"{stem}-parts", formats=formats)
        return paths


def build_ranking_table(summary: AuditSummary) -> Table:
    """Return each agent's ranking verdict, beside its concordance and its substitution curves."""
    rows = []
    for agent in summary.agents:
        row = [agent.agent, agent.ranking.label or agent.ranking.answer]
        row.append((agent.rank_concordance or Estimate(None)).format(".2f"))
        if pair := summary.get_pair(agent.agent):
            row += [pair.rank_concordance_difference.format("+.2f"), pair.verdict]
        elif summary.pairs:
            row += ["baseline", ""]
        auc_gap = (agent.auc_gap or Estimate(None)).format("+.3f")
        rows.append([*row, auc_gap, agent.curve_verdict or "undefined"])
    columns = ["agent", "action ranking", "rank concordance"]
    columns += ["paired difference", "paired verdict"] * bool(summary.pairs)
    title = f"{summary.game}: action ranking, 95% intervals"
    return Table(title, [*columns, "AUC gap", "curves"], rows)
