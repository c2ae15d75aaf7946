"""The on-disk cache of task results, from which an interrupted run resumes."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Number
from pathlib import Path

import cv2

from rl_simulator.envs.fingerprints import fingerprint_stock_environment
from rl_simulator.rollout.tasks import AgentInterface, Task, TaskResult
from rl_simulator.utils.errors import InputError, require
from rl_simulator.utils.files import create_output_directory
from rl_simulator.utils.fingerprints import QDIAG_PACKAGES, fingerprint_qdiag, get_package_name

FORMAT_VERSION = 1
_RESULT_LIBRARIES = ("torch", "numpy", "numba", "gymnasium", "ale-py")
_CHECKSUM_FIELD = "_checksum"
_SYSTEM_ERRORS = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY}


def build_cache_context(agent: AgentInterface, device: str) -> str | None:
    """Return what a result depends on besides its task, or None if that cannot be verified."""
    protocol = agent.protocol
    environment = (
        "ale"
        if protocol.is_atari
        else fingerprint_stock_environment(agent.get_simulator_factory()())
    )
    if environment is None:
        return None
    parts = [fingerprint_qdiag(), device, agent.fingerprint(), protocol.model_dump_json()]
    return "\n".join([*parts, _get_library_versions(), environment])


def build_cache_key(context: str | None, task: Task) -> str | None:
    """Return the key of the result of `task`, or None if the result must not be cached."""
    if context is None or _contains_user_code(task):
        return None
    return hashlib.sha256(f"{context}\n{task!r}".encode()).hexdigest()[:32]


def _contains_user_code(value: object) -> bool:
    """Whether a task holds an object, such as a user's policy, that `repr` does not define."""
    if value is None or isinstance(value, str | bytes | range | Number):
        return False
    if isinstance(value, tuple):
        return any(map(_contains_user_code, value))
    if get_package_name(type(value).__module__) not in QDIAG_PACKAGES:
        return True
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return any(_contains_user_code(getattr(value, field.name)) for field in fields)


@functools.cache
def _get_library_versions() -> str:
    versions = map(importlib.metadata.version, _RESULT_LIBRARIES)
    return " ".join([*versions, cv2.__version__])


def _compute_checksum(key: str, result: TaskResult) -> int:
    return zlib.crc32(f"{key}{json.dumps(result)}".encode())


class ResultCache:
    """Task results by key in SQLite: safe under SIGKILL, a full disk and concurrent runs."""

    def __init__(self, directory: str | Path) -> None:
        require(
            not Path(directory).is_file(), f"`out` must be a directory, got the file {directory}."
        )
        self._path = create_output_directory(directory) / "rows.sqlite"
        with self._translate_errors("read"):
            self._db = sqlite3.connect(self._path, timeout=60)
            self._db.text_factory = bytes  # A corrupt record need not be valid UTF-8.
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
        require(version <= FORMAT_VERSION, f"a newer qdiag wrote {self._path}: upgrade.")
        if version == 0:
            with self._translate_errors("write"):
                self._db.execute("CREATE TABLE IF NOT EXISTS rows (key TEXT PRIMARY KEY, row TEXT)")
                self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    @contextmanager
    def _translate_errors(self, operation: str) -> Iterator[None]:
        """Raise `OSError` for a system error, and `InputError` for a bad file."""
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:  # The message can quote the schema.
            message = f"cannot {operation} {self._path}: {error}"
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _SYSTEM_ERRORS:
                raise OSError(message) from None
            raise InputError(f"{message}. Delete that cache file, or use another `out`.") from None

    def get(self, key: str) -> TaskResult | None:
        """Return the stored result, or None if it is missing or fails its checksum."""
        with self._translate_errors("read"):
            record = self._db.execute("SELECT row FROM rows WHERE key = ?", (key,)).fetchone()
        try:
            result: TaskResult = {**json.loads(record[0])}
        except (TypeError, ValueError):
            return None
        checksum = result.pop(_CHECKSUM_FIELD, None)
        return result if checksum == _compute_checksum(key, result) else None

    def put(self, results: Iterable[tuple[str, TaskResult]]) -> None:
        """Store (key, result) pairs in one transaction."""
        records = [
            (key, json.dumps({**result, _CHECKSUM_FIELD: _compute_checksum(key, result)}))
            for key, result in results
        ]
        with self._translate_errors("write"), self._db:
            self._db.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", records)

    def close(self) -> None:
        """Close the database connection."""
        self._db.close()
