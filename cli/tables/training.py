"""The text that `diag train` prints."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from diagnostics import TrainingSummary


def format_result(summary: "TrainingSummary") -> list[str]:
    """Return the lines that report a run's speed, scores and protocol."""
    episodes = f"{summary.episode_count} episode{'s' * (summary.episode_count > 1)}"
    lines = [
        f"{summary.steps:,} steps at {summary.steps_per_second:,.0f} steps/s.",
        f"Greedy score over {episodes}: {summary.score.format(',.1f')}.",
    ]
    if summary.held_out_score:
        score = summary.held_out_score.format(",.1f")
        lines.append(f"Held-out score over {summary.held_out_episode_count} episodes: {score}.")
    lines.append(f"Protocol: {summary.protocol.describe()}")
    if summary.collapsed:
        lines.append(f"This run has collapsed: {summary.collapsed}.")
    if summary.control_command:
        lines.append("To train its control, with the same settings and no robust loss, run:")
        lines.append(f"  {summary.control_command}")
    return lines
