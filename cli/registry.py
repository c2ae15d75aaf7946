"""The registry of commands. `diag module:function` runs a diagnostic that has no entry."""

import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

import typer
from typer.core import TyperGroup

from cli.diagnostic_command import build_diagnostic_command
from cli.parameter_types import with_parameter_types


class Diagnostic(NamedTuple):
    """A library function whose keyword parameters become a command's options."""

    function: str
    """Its import path, as `module:function`. It is imported only when the command runs."""
    help: str
    """Its line in `diag --help`."""


COMMANDS: dict[str, str | Diagnostic] = {
    "agents": "cli.commands.agents",
    "train": "cli.commands.train",
    "evaluate": "cli.commands.evaluate",
    "substitution": "cli.commands.substitution",
    "values": "cli.commands.values",
    "linear-mdp": "cli.commands.linear_mdp",
    "audit": "cli.commands.audit",
    "sweep": "cli.commands.sweep",
    "reproduce": "cli.commands.reproduce",
    "osf explain": "cli.commands.explain",
    "osf simplify": "cli.commands.simplify",
    "osf compare": "cli.commands.compare",
}
"""Each command's name, and either a module that defines `run_command` or a `Diagnostic`."""

_GROUP_HELP = {"osf": "Explain agents with outcome-based semifactuals."}


def _create_typer(**options: Any) -> typer.Typer:
    return typer.Typer(
        add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, **options
    )


class _DiagnosticGroup(TyperGroup):
    """Builds the command of a `Diagnostic` or a `module:function` when it is invoked."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name = args[0]
        entry = COMMANDS.get(f"{self.name or ''} {name}".strip())
        if isinstance(entry, Diagnostic) or ":" in name:
            function = entry.function if isinstance(entry, Diagnostic) else name
            app = _create_typer()
            app.command(name)(with_parameter_types(build_diagnostic_command(function)))
            return name, typer.main.get_command(app), args[1:]
        return super().resolve_command(ctx, args)


def create_app() -> typer.Typer:
    """Return the Typer application with every command in `COMMANDS`."""
    app = _create_typer(cls=_DiagnosticGroup)
    groups = {"": app}
    for group_name, help_text in _GROUP_HELP.items():
        groups[group_name] = _create_typer(cls=_DiagnosticGroup, help=help_text)
        app.add_typer(groups[group_name], name=group_name)
    for full_name, entry in COMMANDS.items():
        group_name, _, name = full_name.rpartition(" ")
        if isinstance(entry, Diagnostic):  # A placeholder for the list in --help.
            groups[group_name].command(name, help=entry.help)(lambda: None)
        else:
            command: Callable[..., None] = pkgutil.resolve_name(f"{entry}:run_command")
            groups[group_name].command(name)(with_parameter_types(command))
    return app
