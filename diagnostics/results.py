"""The base class of results: typed estimates, their rows, and the files that store them."""

import functools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import pandas as pd

from diagnostics import export
from diagnostics.file_formats import Formats, parse_formats
from diagnostics.statistics import Estimate
from diagnostics.summary import SummaryModel
from diagnostics.text_tables import Table
from rl_simulator import write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SummaryT = TypeVar("SummaryT", bound=SummaryModel)


@dataclass(frozen=True, eq=False)
class Result(Generic[SummaryT]):
    """The outcome of a diagnostic. A subclass sets `name` and `summary_type`.

    By default, the plot and the tables show each `Estimate` field of `estimates.agents`.
    """

    estimates: SummaryT = field(repr=False)
    """The typed settings and estimates, which tables and plots read."""
    rows: pd.DataFrame = field(repr=False)
    """The measurements behind the estimates: one row for each episode, state or query."""

    name: ClassVar[str]
    """The default stem of the result's files."""
    summary_type: ClassVar[type[SummaryModel]]

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """The estimates as `--json` prints them: each `x` has its 95% interval as `x_ci`."""
        return self.estimates.to_dict()

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a result from its JSON summary at `path` and the CSV file beside it."""
        path = Path(path).expanduser()
        estimates: Any = cls.summary_type.model_validate(json.loads(path.read_bytes()))
        return cls(estimates, pd.read_csv(path.with_suffix(".csv")))

    def plot(self) -> "Figure":
        """Return the result's main figure."""
        from diagnostics import plot_style

        return plot_style.plot_bar_panels(*self._get_agent_estimates())

    @property
    def table(self) -> pd.DataFrame:
        """The main estimates, one row for each agent, with intervals as `x_low` and `x_high`."""
        return export.flatten_records(self.summary["agents"])

    def get_compact_table(self) -> Table:
        """Return the main estimates with their 95% intervals, as formatted text."""
        names, columns = self._get_agent_estimates()
        rows = [
            [name, *(estimate.format() for estimate in estimates)]
            for name, *estimates in zip(names, *columns.values(), strict=True)
        ]
        return Table(f"{self.name}, with 95% intervals", ["agent", *columns], rows)

    def to_markdown(self) -> str:
        """Return the compact table as Markdown."""
        return self.get_compact_table().to_markdown() + "\n"

    def to_latex(self) -> str:
        """Return the compact table as a LaTeX `tabular`, which needs the booktabs package."""
        return self.get_compact_table().to_latex() + "\n"

    def save(
        self, folder: str | Path, *, stem: str | None = None, formats: Formats = "png"
    ) -> list[Path]:
        """Write the summary as JSON, the rows as CSV, and the figures. Return the paths.

        Args:
            folder: The output directory, which is created if necessary.
            stem: The files' name without its suffix. Default: the result's `name`.
            formats: Any of png, pdf and svg for the figures, and md and tex for the compact table.
        """
        directory, stem = Path(folder).expanduser(), stem or self.name
        suffixes = parse_formats(formats)
        return [
            write_text(directory / f"{stem}.json", export.to_json(self.summary)),
            export.write_csv(directory / f"{stem}.csv", self.rows),
            *self.save_figures(directory, stem, suffixes),
            *self.save_tables(directory, stem, suffixes),
        ]

    def save_tables(self, directory: Path, stem: str, formats: Formats) -> list[Path]:
        """Write the compact table, once for each table format in `formats`."""
        renderers = {"md": self.to_markdown, "tex": self.to_latex}
        suffixes = [suffix for suffix in parse_formats(formats) if suffix in renderers]
        return [write_text(directory / f"{stem}.{s}", renderers[s]()) for s in suffixes]

    def save_figures(self, directory: Path, stem: str, formats: Formats) -> list[Path]:
        """Write the figures. A result that has more than `plot()` overrides this."""
        return export.write_figures(directory, stem, self.plot(), formats)

    def _get_agent_estimates(self) -> tuple[list[str], dict[str, list[Estimate]]]:
        """Return the agents' names, and their values of each `Estimate` field by its label."""
        agents = getattr(self.estimates, "agents", [])
        names = [name for agent in agents for name, value in agent if isinstance(value, Estimate)]
        return [agent.agent for agent in agents], {
            name.replace("_", " "): [getattr(agent, name) or Estimate(None) for agent in agents]
            for name in names
        }

    def _repr_html_(self) -> str:
        return self.table.to_html()

    def __repr__(self) -> str:
        return f"{type(self).__name__}\n{self.table}"
