"""The tables of the `sweep` result."""

from cli.tables.common import Blocks, format_value
from diagnostics import Table
from diagnostics.sweep.summary import GameSettings, GameVariantSummary, SweepSummary
from diagnostics.sweep.tables import build_compact_table
from rl_simulator import format_eps

Columns = dict[str, tuple[str, str]]
"""Maps a heading to a field of `GameVariantSummary` and its format specification."""

_DIAGNOSTIC_COLUMNS: Columns = {
    "AUC_2": ("auc_2", ".3f"),
    "AUC_worst": ("auc_worst", ".3f"),
    "AUC_worst - AUC_2": ("auc_gap", "+.3f"),
    "ordered": ("ordered", ".0f"),
    "inverted": ("inverted", ".0f"),
}
_VALUE_COLUMNS: Columns = {
    "bias": ("bias", "+.2f"),
    "action gap": ("action_gap", ".2f"),
    "Kendall's τ": ("kendall_tau", ".2f"),
}
_ROBUSTNESS_CHANGE_COLUMNS: Columns = {
    "pairs": ("pairs", ".0f"),
    "clean score": ("clean_score_change", "+,.1f"),
    "PGD score": ("attacked_score_change", "+,.1f"),
    "certified": ("certified_rate_change", "+.0%"),
}
_DIAGNOSTIC_CHANGE_COLUMNS: Columns = {
    "AUC_2": ("auc_2_change", "+.3f"),
    "AUC_worst": ("auc_worst_change", "+.3f"),
    "bias": ("bias_change", "+.2f"),
    "action gap": ("action_gap_change", "+.2f"),
    "Kendall's τ": ("kendall_tau_change", "+.2f"),
}


def format_result(summary: SweepSummary) -> Blocks:
    """Return each game's detailed tables, then the compact table and every invalid run."""
    blocks: Blocks = []
    for game in summary.games:
        blocks += _format_game(game, [a for a in summary.agents if a.game == game.game])
    blocks.append(_drop_undefined_columns(build_compact_table(summary)))
    if all(agent.runs == 1 for agent in summary.agents):
        blocks.append("Each variant has one run, so its intervals are over episodes or states.")
    else:
        blocks.append("Intervals are across training seeds.")
    if any(agent.rank_concordance_difference.value is not None for agent in summary.agents):
        blocks.append(
            "Δ concordance is the variant's minus that of the same seed's control, both on the "
            "states of the two."
        )
    for game in summary.games:
        blocks.append(
            f"Protocol: {game.protocol.describe()}. Measured at ε = {format_eps(game.eps)}."
        )
        for name, changes in (game.protocol_changes or {}).items():
            fields = ", ".join(f"{key}={value}" for key, value in changes.items())
            blocks.append(f"{name} has {fields}, so compare it only within that protocol.")
        if game.init and "{seed}" not in game.init:
            blocks.append(f"Every run starts from {game.init}: the seeds vary only fine-tuning.")
    for run in summary.runs:
        if not run.is_valid:
            outcome = "diverged" if run.diverged else "collapsed"
            reason = f": {run.reason.rstrip('.')}" if run.reason else ""
            blocks.append(
                f"Warning: {run.variant} in {run.game}, seed {run.training_seed}, {outcome} and is "
                f"excluded from the means{reason}."
            )
    return blocks


def _format_game(game: GameSettings, agents: list[GameVariantSummary]) -> Blocks:
    blocks: Blocks = [
        _build_table(f"{game.game}: substitution", _DIAGNOSTIC_COLUMNS, agents),
        _build_table(f"{game.game}: values", _VALUE_COLUMNS, agents),
    ]
    for control in dict.fromkeys(agent.control for agent in agents if agent.pairs):
        paired = [agent for agent in agents if agent.control == control]
        for topic, columns in (
            ("robustness", _ROBUSTNESS_CHANGE_COLUMNS),
            ("diagnostics", _DIAGNOSTIC_CHANGE_COLUMNS),
        ):
            title = f"{game.game}: {topic}, difference from {control} with the same seed"
            table = _build_table(title, columns, paired)
            blocks += [table] if set(table.columns) - {"variant", "pairs"} else []
    return blocks


def _build_table(title: str, columns: Columns, agents: list[GameVariantSummary]) -> Table:
    rows = [
        [
            agent.agent,
            *(format_value(getattr(agent, key), style) for key, style in columns.values()),
        ]
        for agent in agents
    ]
    return _drop_undefined_columns(Table(title, ["variant", *columns], rows))


def _drop_undefined_columns(table: Table) -> Table:
    """Remove the columns that have no value, such as the measures that a stored result predates."""
    indices = [
        index
        for index in range(len(table.columns))
        if any(row[index] not in ("undefined", "") for row in table.rows)
    ]
    columns, *rows = ([row[i] for i in indices] for row in (table.columns, *table.rows))
    return Table(table.title, columns, rows)
