"""The `diag` command. Commands import the libraries when they run, which keeps `--help` fast."""

from cli.app import main

__all__ = ["main"]
