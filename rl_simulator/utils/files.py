"""Atomic file writes."""

import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rl_simulator.utils.errors import InputError

_BAD_PATH_ERRORS = {
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ELOOP),
    *(errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG),
}


@contextmanager
def _report_bad_path(path: Path) -> Iterator[None]:
    """Raise `InputError` if `path` is not writable. A full disk or an I/O fault stays `OSError`."""
    try:
        yield
    except OSError as error:
        if error.errno not in _BAD_PATH_ERRORS:
            raise
        reason = "not a directory" if error.errno == errno.EEXIST else error.strerror
        raise InputError(f"cannot write to {path}: {reason}. Use another `out`.") from None


def create_output_directory(path: str | Path) -> Path:
    """Create a directory and its parents. Raise `InputError` unless files can be created in it."""
    path = Path(path)
    with _report_bad_path(path):
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    return path


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` only if the block completes."""
    path = Path(path)
    create_output_directory(path.parent)
    temporary_path = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        with _report_bad_path(path):
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: str | Path, text: str) -> Path:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")
    return Path(path)
