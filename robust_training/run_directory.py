"""The files of a run: its settings, its resumable state, its learning curve and its agent."""

import csv
import io
import json
import logging
import os
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from rl_simulator import InputError, atomic_path, format_changes, require, write_text
from robust_training.config import TrainConfig
from robust_training.dependencies import Dependencies

_log = logging.getLogger("qdiag.train")
FORMAT_VERSION = 1
IDENTITY_KEYS = ("format", "init", "code")
"""The keys of `run.json` that are not fields of `TrainConfig`."""


def parse_stored_settings(text: str) -> dict[str, Any]:
    """Parse the text of a `run.json`. A setting that is newer than the run takes its default."""
    fields = TrainConfig.model_fields.items()
    defaults = {
        key: field.get_default(call_default_factory=True)
        for key, field in fields
        if not (field.is_required() or field.exclude)
    }
    return defaults | json.loads(text)


class RunDirectory:
    """Reads and atomically writes the files of the run at `path`."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.agent_path = self.path / "agent.safetensors"
        self.curve_path = self.path / "curve.csv"
        self.tensorboard_path = self.path / "tensorboard"
        self._settings_path = self.path / "run.json"
        self._state_path = self.path / "resume.npz"

    @property
    def is_finished(self) -> bool:
        """Whether the agent's file exists, which a run writes last."""
        return self.agent_path.exists()

    @contextmanager
    def lock_for_run(self, config: TrainConfig, dependencies: Dependencies) -> Iterator[None]:
        """Lock the directory for a run, unless it holds one with other settings or dependencies."""
        settings = {
            "format": FORMAT_VERSION,
            **config.model_dump(mode="json"),
            "init": dependencies.init,
        }
        with self._acquire_lock():
            has_run = self.is_finished or self._state_path.exists()
            stored_code = self._validate_stored_run(settings, dependencies) if has_run else None
            if stored_code is None and os.access(self.path, os.W_OK):
                text = json.dumps(settings | {"code": dependencies.code}, indent=2)
                write_text(self._settings_path, text + "\n")
            for temporary_path in self.path.glob(f".partial-*-{self._state_path.name}"):
                temporary_path.unlink()  # Left by a killed process; as large as the replay.
            yield

    def _acquire_lock(self) -> AbstractContextManager[object]:
        """Create the directory and lock it. A finished run in a read-only one needs no lock."""
        try:
            require(not self.path.is_file(), f"{self.path} is a file; `out` must be a directory.")
            self.path.mkdir(parents=True, exist_ok=True)
            if not os.access(self.path, os.W_OK):
                require(self.is_finished, f"cannot write to {self.path}: it is read-only.")
                return nullcontext()
            # A finished run, such as a shared base, is only ever locked briefly.
            return filelock.FileLock(self.path / ".lock").acquire(blocking=self.is_finished)
        except filelock.Timeout:
            raise InputError(f"another run is training in {self.path}.") from None
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}.") from None

    def _validate_stored_run(
        self, settings: dict[str, Any], dependencies: Dependencies
    ) -> dict[str, str | None] | None:
        """Raise unless the stored run is reusable. Return its code digests, if it has any."""
        require(
            self._settings_path.exists(), f"{self.path} already holds an agent. Use another `out`."
        )
        try:
            stored = parse_stored_settings(self._settings_path.read_text(encoding="utf-8"))
            stored_code = dict(stored.pop("code")) if "code" in stored else None
        except (ValueError, TypeError):
            raise InputError(
                f"{self._settings_path} is truncated or corrupt, so its settings are unknown. "
                "Restore the file, or use another `out`."
            ) from None
        finished = self.is_finished
        prefix = f"{self.path} holds {'a finished' if finished else 'an unfinished'} run"
        differences = format_changes(stored, settings)
        require(
            not differences,
            f"{prefix} with other settings ({differences}). Use another `out`"
            + ("." if finished else f", or resume it with `config={self._settings_path}`."),
        )
        if stored_code is not None:
            reason = dependencies.describe_code_change(stored_code)
            require(not reason, f"{prefix}, and {reason}. Use another `out`.")
        elif dependencies.code["loss"]:
            # Version 0.1.0 stored no digests. Its unfinished runs must remain resumable.
            reason = "that has no digest of its loss"
            require(not finished, f"{prefix} {reason}. Use another `out`, or load its agent.")
            _log.warning("%s %s. It resumes with the current code.", prefix, reason)
        return stored_code

    def save_state(self, state: dict[str, Any]) -> None:
        """Store nested dictionaries of arrays and JSON values, atomically and without pickle."""
        arrays: dict[str, Any] = {}

        def extract_array(array: np.ndarray) -> dict[str, str]:
            name = f"array{len(arrays)}"
            arrays[name] = array
            return {"$array": name}

        text = json.dumps(state, default=extract_array)
        with atomic_path(self._state_path) as temporary_path:
            np.savez(temporary_path, json=np.frombuffer(text.encode(), np.uint8), **arrays)

    def load_state(self) -> dict[str, Any] | None:
        """Return the state that `save_state` stored, or None if there is none."""
        if not self._state_path.exists():
            return None
        try:
            with np.load(self._state_path, allow_pickle=False) as file:
                return json.loads(
                    file["json"].tobytes(),
                    object_hook=lambda item: file[item["$array"]] if "$array" in item else item,
                )
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError, OSError):
            raise InputError(
                f"{self._state_path} is truncated or corrupt. Delete it to restart the run."
            ) from None

    def delete_state(self) -> None:
        """Delete the resumable state, if there is one."""
        self._state_path.unlink(missing_ok=True)

    def read_outputs(self) -> tuple[bytes, bytes]:
        """Return the bytes of curve.csv and agent.safetensors."""
        return self.curve_path.read_bytes(), self.agent_path.read_bytes()

    def write_outputs(self, files: tuple[bytes, bytes]) -> None:
        """Store the result of another directory's `read_outputs`, which finishes this run."""
        for path, content in zip((self.curve_path, self.agent_path), files, strict=True):
            with atomic_path(path) as temporary_path:
                temporary_path.write_bytes(content)
        self.delete_state()

    def write_curve(self, rows: list[dict[str, Any]]) -> None:
        """Replace curve.csv with `rows`."""
        text = io.StringIO()
        writer = csv.DictWriter(text, {key: None for row in rows for key in row})
        writer.writeheader()
        writer.writerows(rows)
        write_text(self.curve_path, text.getvalue())
