"""Timing of whole `diag` commands, from process start to exit, with an empty episode cache."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

REPOSITORY = Path(__file__).resolve().parents[1]


class CommandResult(NamedTuple):
    """The wall-clock time and the JSON output of one command."""

    seconds: float
    summary: dict[str, Any]


def time_command(
    arguments: list[str], output_directory: Path, checkout: Path = REPOSITORY
) -> CommandResult:
    """Run `diag` with `arguments` from the source in `checkout`, writing to `output_directory`."""
    output_directory.mkdir()
    start_time = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", "cli", *arguments, "--out", str(output_directory), "--json"],
        cwd=output_directory,
        env=os.environ | {"PYTHONPATH": str(checkout)},
        capture_output=True,
        encoding="utf-8",
    )
    seconds = time.perf_counter() - start_time
    if process.returncode:
        raise RuntimeError(f"diag {' '.join(arguments)} failed in {checkout}:\n{process.stderr}")
    return CommandResult(seconds, json.loads(process.stdout))
