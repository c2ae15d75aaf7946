"""The result of a sweep."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from diagnostics import export
from diagnostics.file_formats import Formats
from diagnostics.results import Result
from diagnostics.sweep.aggregation import summarize_game, summarize_variants
from diagnostics.sweep.migration import migrate_format_1
from diagnostics.sweep.summary import FORMAT_VERSION, RunSummary, SweepSummary
from diagnostics.sweep.tables import build_compact_table
from diagnostics.text_tables import Table
from rl_simulator import format_changes, require

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Sweep(Result[SweepSummary]):
    """The result of `run_sweep`, with one row per run."""

    name = "sweep"
    summary_type = SweepSummary

    @classmethod
    def from_runs(cls, settings: SweepSummary, runs: Sequence[RunSummary]) -> Self:
        """Aggregate `runs`. Only the measurement settings of `settings` are read."""
        agents = [agent for game in settings.games for agent in summarize_game(runs, game)]
        variants = summarize_variants(runs, agents, settings.games)
        summary = settings.model_copy(
            update={"variants": variants, "agents": agents, "runs": list(runs)}
        )
        rows = export.flatten_records([run.to_dict() for run in runs])
        return cls(summary, rows.rename(columns={"variant": "agent"}))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a result of any format from its JSON summary and the CSV file beside it."""
        path = Path(path).expanduser()
        stored = json.loads(path.read_text(encoding="utf-8"))
        if stored.get("format") == FORMAT_VERSION:
            return super().load(path)
        require(stored.get("format") == 1, f"{path} is not a sweep result of a known format.")
        rows = pd.read_csv(path.with_suffix(".csv"))
        return cls(migrate_format_1(stored, rows), rows)

    def merge_runs(self, newer: "Sweep", variant_names: Sequence[str]) -> Self:
        """Return the runs of both results, by training seed and in the order of `variant_names`.

        A run of `newer` replaces the run of the same game, variant and training seed.

        Raises:
            InputError: The results were measured with different settings.
        """
        changes = format_changes(*(result._get_settings() for result in (self, newer)))
        require(
            not changes,
            f"the stored sweep was measured with other settings ({changes}). Use another `out`: "
            "the new agents and episodes are kept in `runs`.",
        )
        order = {name: index for index, name in enumerate(variant_names)}
        runs = {
            (run.game, run.training_seed, order.get(run.variant, len(order)), run.variant): run
            for run in (*self.estimates.runs, *newer.estimates.runs)
        }
        return self.from_runs(newer.estimates, [runs[key] for key in sorted(runs)])

    def get_compact_table(self) -> Table:
        return build_compact_table(self.estimates)

    def plot(self) -> "Figure":
        """Plot rank concordance against the certified rate, or `plot_measures` if it has none."""
        from diagnostics.sweep.plots import plot_concordance

        return plot_concordance(self.estimates) if self._has_concordance else self.plot_measures()

    def plot_measures(self) -> "Figure":
        """Plot Kendall's τ, the bias and the substitution AUCs against the certified rate."""
        from diagnostics.sweep.plots import plot_measures

        return plot_measures(self.estimates)

    def save_figures(self, directory: Path, stem: str, formats: Formats) -> list[Path]:
        paths = super().save_figures(directory, stem, formats)
        if self._has_concordance:
            figure = self.plot_measures()
            paths += export.write_figures(directory, f"{stem}-measures", figure, formats)
        return paths

    @property
    def _has_concordance(self) -> bool:
        return any(run.rank_concordance.value is not None for run in self.estimates.runs)

    def _get_settings(self) -> dict[str, object]:
        settings = self.estimates.model_dump(exclude={"games", "variants", "agents", "runs"})
        return settings | {game.game: game.model_dump() for game in self.estimates.games}
