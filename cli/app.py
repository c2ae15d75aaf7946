"""The root command, and the mapping from errors to messages and exit statuses."""

import io
import logging
import signal
import sys
from typing import Annotated, NoReturn

import typer

from cli import flag_names
from cli.registry import create_app

app = create_app()


@app.callback(invoke_without_command=True)
def _run_root_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Does a Q-function still mean what it says?

    Start with: diag substitution --agent radial --game BankHeist
    """
    if version:
        import importlib.metadata

        typer.echo(f"qdiag {importlib.metadata.version('qdiag')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


class _StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a progress bar replaces while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(flag_names.translate_parameter_names(self.format(record)), file=sys.stderr)


def _exit_with_error(message: object, status: int) -> NoReturn:
    print(
        "error:",
        flag_names.translate_parameter_names(" ".join(str(message).split())),
        file=sys.stderr,
    )
    sys.exit(status)


def main(args: list[str] | None = None) -> NoReturn:
    """Run `diag` with `args`. Exit with 0 on success, 2 for bad input, and 1 otherwise."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A legacy code page has no ε or Ω.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger = logging.getLogger("qdiag")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = app(args, prog_name="diag", standalone_mode=False)
    except typer.TyperException as error:
        _exit_with_error(error.format_message(), 2)
    except Exception as error:
        from rl_simulator import InputError, RunError

        if isinstance(error, InputError | RunError | OSError):
            _exit_with_error(error, 2 if isinstance(error, InputError) else 1)
        raise
    if status:  # Typer turns Ctrl-C into a status.
        _exit_with_error("interrupted. The same command reuses any saved work.", 1)
    sys.exit(0)
