"""The `diag agents` command."""

from typing import Annotated

from typer import Option

from cli import terminal
from cli.options import Json


def run_command(
    game: Annotated[str | None, Option(help="List this game's agents only.")] = None,
    json: Json = False,
) -> None:
    """List the bundled agents."""
    from cli.tables.agents import format_result
    from diagnostics.listing import load_agent_listing

    listing = load_agent_listing(game)
    terminal.print_result(listing.to_dict(), [], json, format_result(listing))
