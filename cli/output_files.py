"""Checking the output directory, and choosing file names that overwrite no other result."""

import itertools
import json
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_RESULT_SUFFIXES = (".json", ".csv", ".png", ".pdf", ".svg", ".md", ".tex", ".gif", ".html")


def require_writable(directory: Path) -> Path:
    """Return `directory`, or raise `InputError` if it cannot be written. Creates nothing."""
    from rl_simulator import InputError, require

    try:
        ancestors = (directory, *directory.parents)
        existing = next(path for path in ancestors if path.is_symlink() or path.exists())
        require(not existing.is_file(), f"{existing} is a file; the output needs a directory.")
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(
            f"cannot write to {directory}: {error.strerror}. Choose a writable directory."
        ) from None
    cache = directory / "rows.sqlite"
    require(not cache.exists() or os.access(cache, os.W_OK), f"{cache} is read-only.")
    return directory


def _get_measurement_keys(summary: dict[str, Any]) -> set[str]:
    """Return a key for each agent, protocol and test in `summary`.

    Sample sizes, seeds, grids and queries are left out: a run that changes only those replaces
    the previous files.
    """
    if "runs" in summary:  # A sweep.
        games = {game["game"]: [game["protocol"], game["eps"]] for game in summary["games"]}
        trained_runs = (run for run in summary["runs"] if run["sha256"])
        return {json.dumps([r["sha256"], games[r["game"]]], sort_keys=True) for r in trained_runs}
    keys = set()
    for agent in summary["agents"]:
        tests: list[Any] = [[summary.get("distinct"), summary.get("data_sha256")]]
        tests += ["thorough"] if summary.get("thorough") else []
        for test in agent.get("tests", ()):
            uses_bounds = test["test"] in ("certified", "worst-case")
            tests.append([test["test"], test["eps"], summary["bounds"] if uses_bounds else None])
        identity = [agent["sha256"], agent["protocol"], agent.get("load_options")]
        keys |= {json.dumps([identity, test], sort_keys=True) for test in tests}
    return keys


def _is_available(directory: Path, stem: str, keys: set[str]) -> bool:
    """Return whether `stem` is unused, or names a result whose measurements are all in `keys`."""
    if not any((directory / f"{stem}{suffix}").exists() for suffix in _RESULT_SUFFIXES):
        return True
    try:
        stored = json.loads((directory / f"{stem}.json").read_bytes())
        return set() < _get_measurement_keys(stored) <= keys
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False  # Not a summary that identifies its agents, so it must be kept.


@contextmanager
def reserve_stem(directory: Path, name: str, summary: dict[str, Any]) -> Iterator[str]:
    """Lock `directory`, and yield the first of `name`, `name_2`, ... that loses no result."""
    import filelock

    from rl_simulator import create_output_directory

    keys = _get_measurement_keys(summary)
    stems = itertools.chain([name], (f"{name}_{index}" for index in itertools.count(2)))
    create_output_directory(directory)
    with filelock.FileLock(directory / ".results.lock"):
        stem = next(stem for stem in stems if _is_available(directory, stem, keys))
        if stem != name:
            logging.getLogger("qdiag").warning(
                "Keeping %s.*, which holds another agent, protocol or test. This result is %s.*",
                directory / name,
                directory / stem,
            )
        yield stem
