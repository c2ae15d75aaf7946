"""Distributing jobs among the engines of this process and of its workers."""

import functools
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from rl_simulator.parallel.engine_host import advance_engine, start_engine
from rl_simulator.parallel.supervisor import Supervisor
from rl_simulator.parallel.worker import Worker, WorkerLostError
from rl_simulator.rollout.engine import TIME_SLICE_SECONDS, Job, JobResults, Progress

_MAX_PREFETCH_COUNT = 1024


class JobQueue:
    """The unassigned jobs and the uncollected results of a run, shared between threads.

    Args:
        jobs: All jobs, in the order in which to start them.
    """

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.pending_jobs = deque(jobs)
        self.unfinished_count = len(jobs)
        self.engine_count = 1
        self.lock = threading.Lock()
        self.results: queue.SimpleQueue[JobResults | BaseException] = queue.SimpleQueue()
        self.closed = threading.Event()

    def collect_results(self, block: bool) -> Iterator[JobResults]:
        """Yield the available results, or raise a worker's error. With `block`, wait 0.1 s."""
        try:
            while True:
                results = self.results.get(block=block, timeout=0.1)
                if isinstance(results, BaseException):
                    raise results
                yield results
                block = False
        except queue.Empty:
            return


class JobAssignment:
    """The unfinished jobs that are assigned to one engine."""

    def __init__(self, job_queue: JobQueue) -> None:
        self._queue = job_queue
        self._jobs: dict[int, Job] = {}
        self._slot_demand, self._prefetch_count = 1, 0
        self._last_result_time = time.monotonic()

    def dispatch_jobs(self, advance: Callable[[list[Job], bool], Progress]) -> bool:
        """Assign pending jobs to the engine and call `advance` once. Return False if it is idle."""
        job_queue = self._queue
        with job_queue.lock:
            capacity = self._slot_demand + self._prefetch_count
            # No engine gets more than an equal part of the jobs, so that all finish together.
            quota = math.ceil(job_queue.unfinished_count / job_queue.engine_count)
            count = min(min(capacity, quota) - len(self._jobs), len(job_queue.pending_jobs))
            jobs = [job_queue.pending_jobs.popleft() for _ in range(count)]
            has_more_jobs = bool(job_queue.pending_jobs) and quota > len(self._jobs) + len(jobs)
        self._jobs.update((job.id, job) for job in jobs)
        if not self._jobs:
            return False
        results, self._slot_demand = advance(jobs, has_more_jobs)
        if results:
            self._update_prefetch_count(len(results))
        with job_queue.lock:
            job_queue.unfinished_count -= len(results)
        for job_id, _ in results:
            del self._jobs[job_id]
        job_queue.results.put(results)
        return True

    def _update_prefetch_count(self, result_count: int) -> None:
        """Prefetch one time slice of jobs. An assigned job cannot move to an idle engine."""
        previous_time, self._last_result_time = self._last_result_time, time.monotonic()
        rate = result_count / max(self._last_result_time - previous_time, 1e-6)
        limit = min(1 + 2 * result_count, _MAX_PREFETCH_COUNT)
        self._prefetch_count = min(int(rate * TIME_SLICE_SECONDS), limit)

    def requeue_jobs(self) -> None:
        """Return the assigned jobs to the front of the queue."""
        with self._queue.lock:
            self._queue.pending_jobs.extendleft(self._jobs.values())
        self._jobs.clear()


class DispatchThread(threading.Thread):
    """Dispatches jobs to one worker. If the worker fails, its jobs are requeued."""

    def __init__(
        self,
        job_queue: JobQueue,
        make_worker: Callable[[], Worker],
        pickled_agents: bytes,
        device: str,
    ) -> None:
        super().__init__(daemon=True)
        self._queue, self._engine_arguments = job_queue, (pickled_agents, device)
        self._supervisor = Supervisor(make_worker)
        self._is_engine_ready = False

    def run(self) -> None:
        try:
            self._supervisor.run(self._dispatch_until_closed)
        except BaseException as error:
            self._queue.results.put(error)

    def _dispatch_until_closed(self, worker: Worker) -> None:
        assignment = JobAssignment(self._queue)
        try:
            worker.call(start_engine, *self._engine_arguments)
            self._is_engine_ready = True
            while not self._queue.closed.is_set():
                if not assignment.dispatch_jobs(functools.partial(worker.call, advance_engine)):
                    self._queue.closed.wait(0.05)
        except WorkerLostError:
            self._is_engine_ready = False
            assignment.requeue_jobs()
            raise

    def close(self, succeeded: bool) -> None:
        """Release the worker after the queue is closed. A busy or starting worker is terminated."""
        reusable = succeeded and self._is_engine_ready
        if reusable:
            self.join()
        self._supervisor.close(reusable)
