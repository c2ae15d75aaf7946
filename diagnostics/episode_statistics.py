"""The mean score of a group of episodes, and the counts of how they ended."""

from typing import Any, Self

import pandas as pd

from diagnostics.statistics import Estimate, estimate_score
from diagnostics.summary import SummaryModel


class EpisodeStatistics(SummaryModel):
    """The statistics of the episodes of one agent and policy."""

    mean_score: Estimate
    distinct_games: int
    """The number of unique trajectories."""
    capped: int
    """The number of episodes truncated at the time limit."""
    stalled: int
    """The number of episodes ended by the no-reward timeout."""

    @classmethod
    def from_rows(cls, rows: pd.DataFrame, min_score: float | None, /, **fields: Any) -> Self:
        """Summarize episodes.

        Args:
            rows: The rows of `run_episodes` for one variant.
            min_score: The lowest score that the environment allows, which bounds the confidence
                interval, or None if it is unknown.
            **fields: The fields that a subclass adds.
        """
        return cls(
            mean_score=estimate_score(rows["score"], min_score, rows["cluster"].to_numpy()),
            distinct_games=int(min(rows["trace"].nunique(), rows["cluster"].nunique())),
            capped=int((rows["ending"] == "cap").sum()),
            stalled=int((rows["ending"] == "stall").sum()),
            **fields,
        )
