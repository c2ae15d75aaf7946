"""The compact table of a sweep, for a paper."""

from diagnostics.sweep.summary import Measures, SweepSummary
from diagnostics.text_tables import Table

_COLUMNS = (
    *("game", "variant", "valid runs", "clean score", "PGD score"),
    *("certified", "concordance", "Δ concordance"),
)


def build_compact_table(summary: SweepSummary) -> Table:
    """Return one row per game and variant, followed by the interquartile means of several games."""
    rows = []
    for agent in summary.agents:
        run_count = f"{agent.runs - agent.collapses - agent.divergences}/{agent.runs}"
        score_style = ",.0f" if abs(agent.clean_score.value or 0) >= 1000 else ".1f"
        cells = _format_measures(agent, score_style, is_control=agent.control is None)
        rows.append([agent.game, agent.agent, run_count, *cells])
    if summary.game:
        title = f"{summary.game}: means with 95% intervals"
        return Table(title, _COLUMNS[1:], [row[1:] for row in rows])
    for variant in summary.variants:
        cells = _format_measures(variant, ".2f", variant.is_control)
        rows.append(["IQM", variant.variant, f"{variant.valid_runs}/{variant.runs}", *cells])
    title = "Means and interquartile means (IQM, with normalized scores), with 95% intervals"
    return Table(title, _COLUMNS, rows)


def _format_measures(measures: Measures, score_style: str, is_control: bool) -> list[str]:
    return [
        measures.clean_score.format(score_style),
        measures.attacked_score.format(score_style),
        measures.certified_rate.format(".0%"),
        measures.rank_concordance.format(".2f"),
        "" if is_control else measures.rank_concordance_difference.format("+.2f"),
    ]
