"""The tables of the `values-reference` result."""

from cli.tables.common import Blocks, format_protocols
from cli.tables.values import format_concordance
from diagnostics import ReferenceSummary


def format_result(summary: ReferenceSummary) -> Blocks:
    """Return the rank concordances on the reference set."""
    return [*format_concordance(summary), *format_protocols(summary.agents)]
