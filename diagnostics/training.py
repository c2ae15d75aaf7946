"""The summary and the learning curve of a finished training run."""

from pathlib import Path
from typing import Self

import pandas as pd
from pydantic import Field

from diagnostics.export import write_figures
from diagnostics.file_formats import Formats
from diagnostics.listing import estimate_recorded_score
from diagnostics.statistics import Estimate, estimate_score
from diagnostics.summary import OPTIONAL, SummaryModel
from rl_simulator import Protocol
from robust_training import Run

_CURVE_TITLES = {
    "score": "Score of recent episodes, with exploration",
    "mean_q": "Mean Q-value",
    "certified_fraction": "Certified fraction of a batch",
    "rank_concordance": "Rank concordance",
}


class TrainingSummary(SummaryModel):
    """The output of `diag train`."""

    path: str
    """The agent's file."""
    sha256: str
    steps: int
    """The agent steps of this run."""
    total_steps: int
    """The agent steps of this run and of the runs that trained its initial weights."""
    steps_per_second: float
    score: Estimate
    """The mean greedy score under the training protocol."""
    collapsed: str | None
    """The reason why the run counts as collapsed, or None."""
    held_out_score: Estimate | None = OPTIONAL
    """The mean score with sticky actions, for a selected checkpoint of a deterministic game."""
    control_command: str | None = OPTIONAL
    """For a robust fine-tuning run, the command that trains its vanilla control."""
    protocol: Protocol = Field(exclude=True)
    episode_count: int = Field(exclude=True)
    held_out_episode_count: int = Field(exclude=True)

    @classmethod
    def from_run(cls, run: Run, control_command: str | None = None) -> Self:
        """Build the summary from the provenance of `run`'s agent."""
        agent, provenance = run.agent, run.agent.provenance
        held_out_scores, min_score = provenance.get("held_out_scores", []), agent.protocol.min_score
        return cls(
            path=str(run.path),
            sha256=str(agent.sha256),
            steps=provenance["settings"]["steps"],
            total_steps=provenance["steps"],
            steps_per_second=provenance["steps_per_second"],
            score=estimate_recorded_score(agent),
            collapsed=provenance["collapsed"],
            held_out_score=estimate_score(held_out_scores, min_score) if held_out_scores else None,
            control_command=control_command,
            protocol=agent.protocol,
            episode_count=len(provenance["scores"]),
            held_out_episode_count=len(held_out_scores),
        )


def save_learning_curve(run: Run, formats: Formats) -> list[Path]:
    """Plot the columns of `run.curve` against the step, and return the files written beside it."""
    from matplotlib.figure import Figure

    from diagnostics.plot_style import create_panels, get_color, with_plot_style

    @with_plot_style
    def plot_curve(curve: pd.DataFrame) -> Figure:
        columns = [column for column in _CURVE_TITLES if column in curve]
        figure, axes = create_panels(len(columns))
        for ax, column in zip(axes, columns, strict=True):
            ax.plot(curve["step"], curve[column], color=get_color(0))
            ax.set(title=_CURVE_TITLES[column], xlabel="agent steps")
        return figure

    figure = plot_curve(pd.read_csv(run.curve))
    return write_figures(run.curve.parent, run.curve.stem, figure, formats)
