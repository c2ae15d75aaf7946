"""Recovery from worker failures, and a parallel map for long calls such as training runs."""

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Any, Generic, TypeVar

from rl_simulator.parallel.worker import Worker, WorkerLostError

_MAX_ATTEMPTS = 3
_WorkerT = TypeVar("_WorkerT", bound=Worker)
_ResultT = TypeVar("_ResultT")


class Supervisor(Generic[_WorkerT]):
    """Owns one worker, and replaces it when it fails. Any thread may call `close`."""

    def __init__(self, make_worker: Callable[[], _WorkerT]) -> None:
        self._make_worker = make_worker
        self._worker: _WorkerT | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    def get_worker(self) -> _WorkerT:
        """Return the worker, starting one if needed. Raise `CancelledError` after `close`."""
        with self._lock:
            if self._is_closed:
                raise CancelledError
            self._worker = self._worker or self._make_worker()
            return self._worker

    def run(self, function: Callable[[_WorkerT], _ResultT]) -> _ResultT:
        """Return `function(worker)`, retrying with a new worker after each worker failure."""
        for _ in range(_MAX_ATTEMPTS):
            try:
                return function(self.get_worker())
            except WorkerLostError as error:
                self._release_worker(reusable=False)
                reason = str(error)
        raise WorkerLostError(f"a worker died {_MAX_ATTEMPTS} times: {reason}")

    def close(self, reusable: bool) -> None:
        """Release the worker. Unless it is `reusable`, it is terminated, even during a call."""
        with self._lock:
            self._is_closed = True
        self._release_worker(reusable)

    def _release_worker(self, reusable: bool) -> None:
        with self._lock:
            if self._worker:
                self._worker.release(reusable)
            self._worker = None


def map_unordered(
    make_worker: Callable[[], Worker],
    worker_count: int,
    function: Callable[..., Any],
    arguments: Sequence[tuple[Any, ...]],
) -> Generator[tuple[int, Any], None, None]:
    """Yield `(index, function(*arguments[index]))` for each index, in order of completion."""
    supervisors = [Supervisor(make_worker) for _ in arguments]

    def run_call(index: int) -> tuple[int, Any]:
        result = supervisors[index].run(lambda worker: worker.call(function, *arguments[index]))
        supervisors[index].close(reusable=True)
        return index, result

    with ThreadPoolExecutor(worker_count) as pool:
        try:
            futures = [pool.submit(run_call, index) for index in range(len(arguments))]
            for future in as_completed(futures):
                yield future.result()
        finally:
            for supervisor in reversed(supervisors):  # Queued calls first, so that none starts.
                supervisor.close(reusable=False)
