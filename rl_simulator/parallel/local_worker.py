"""Worker processes on this machine."""

import importlib
import os
import signal
import sys
import threading
import time
import typing
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import loky
import psutil

from rl_simulator.parallel.worker import WorkerLostError
from rl_simulator.utils.imports import freeze_imports, get_last_edit_time

_SINGLE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# loky would replace a worker that has grown by 300 MB, and its running episodes would be lost.
_ENVIRONMENT = _SINGLE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}


def limit_worker_count(requested: int) -> int:
    """Cap a number of local processes at the available cores, but allow two on any machine."""
    return min(requested, max(loky.cpu_count(), 2))


def _wait_for_exit(pid: int) -> None:
    """Return once a process has ended. `os.getppid` keeps a dead parent's id on Windows."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)  # `is_running` also detects a reused pid.
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)


def _initialize_worker(parent_pid: int) -> None:
    """Ignore SIGINT, redirect stdout to stderr, and exit when the parent process exits."""
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        _wait_for_exit(parent_pid)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _set_paths(working_directory: Path, import_paths: list[str]) -> None:
    os.chdir(working_directory)
    sys.path[:] = import_paths
    importlib.invalidate_caches()


class LocalWorker:
    """A worker process. It needs no `__main__` guard, and later runs reuse it.

    It is not reused after the user has edited a module, of which it may hold the old version.
    """

    _idle_executors: typing.ClassVar[list[tuple[loky.ProcessPoolExecutor, float]]] = []
    """Each idle process, with its start time."""

    def __init__(self) -> None:
        edit_time = get_last_edit_time()
        with suppress(IndexError):
            while True:
                self._executor, self._start_time = self._idle_executors.pop()
                if edit_time <= self._start_time:  # The paths can have changed since then.
                    self.submit(_set_paths, Path.cwd(), list(sys.path))
                    return
                self.release(reusable=False)
        self._start_time = max(time.time(), edit_time)  # A file server's clock can be ahead.
        self._executor = loky.ProcessPoolExecutor(
            1, initializer=_initialize_worker, initargs=(os.getpid(),), env=_ENVIRONMENT
        )

    def submit(self, function: Callable[..., Any], *args: Any) -> Callable[[], Any]:
        """Start a call. The returned function waits for the result, or `WorkerLostError`."""
        try:
            future = self._executor.submit(function, *args)
        except loky.BrokenProcessPool as error:
            future = Future()
            future.set_exception(error)

        def wait_for_result() -> Any:
            try:
                return future.result()
            except loky.BrokenProcessPool as error:
                raise WorkerLostError(str(error).splitlines()[0]) from None

        return wait_for_result

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return self.submit(function, *args)()

    def release(self, reusable: bool) -> None:
        if reusable:
            self._idle_executors.append((self._executor, self._start_time))
        else:
            self._executor.shutdown(kill_workers=True)


def start_workers(count: int, module: str) -> None:
    """Start `count` workers that import `module`, in parallel with this process's own imports."""
    for worker in [LocalWorker() for _ in range(limit_worker_count(count))]:
        worker.submit(_import_module, module)
        worker.release(reusable=True)


def _import_module(module: str) -> None:
    with freeze_imports():
        importlib.import_module(module)
