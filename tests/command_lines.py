"""Parsing of `diag` command lines without running them."""

import typer

from cli.app import app


def parse_command_line(arguments):
    """Return the context of the command in `arguments`. Raise for an unknown or invalid option."""
    command = typer.main.get_command(app)
    context = command.make_context("diag", [], resilient_parsing=True)
    while hasattr(command, "resolve_command"):
        name, command, arguments = command.resolve_command(context, arguments)
    return command.make_context(name, arguments, parent=None)
