"""A record of the files that one save wrote, so that the next can delete the stale ones."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from rl_simulator import write_text


def _format_entry(path: Path) -> str:
    """Return the manifest line of `path`, in the format of `sha256sum`."""
    return f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}"


def delete_stale_files(manifest_path: Path, current_paths: Sequence[Path]) -> None:
    """Delete the manifest's files that are not in `current_paths`, then list those in it.

    Only files in the manifest's directory whose content is still as recorded are deleted.
    """
    if manifest_path.exists():
        for entry in manifest_path.read_text(encoding="utf-8", errors="replace").splitlines():
            path = manifest_path.parent / entry.partition("  ")[2]
            if path not in current_paths and path.is_file() and _format_entry(path) == entry:
                path.unlink()
    write_text(manifest_path, "".join(f"{_format_entry(path)}\n" for path in current_paths))
