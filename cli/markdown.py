"""A study's result as a Markdown page: its figure, then the tables that the terminal shows."""

from pathlib import Path

from cli.tables.common import format_blocks
from diagnostics import Result, Table
from rl_simulator import write_text


def write_tables(result: Result, path: Path) -> Path:
    """Write the page of `result` to `path`, which must be next to the result's PNG file."""
    parts = [
        block.to_markdown() if isinstance(block, Table) else block
        for block in format_blocks(result)
    ]
    return write_text(path, "\n\n".join([f"![]({result.name}.png)", *parts]) + "\n")
