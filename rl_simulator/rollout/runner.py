"""Running tasks on workers, with a cache of their results."""

import functools
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import loky

from rl_simulator.parallel.dispatch import DispatchThread, JobAssignment, JobQueue
from rl_simulator.parallel.local_worker import LocalWorker, limit_worker_count
from rl_simulator.parallel.ray_worker import RayWorker, connect_ray
from rl_simulator.parallel.supervisor import map_unordered
from rl_simulator.parallel.worker import Worker
from rl_simulator.rollout.cache import ResultCache, build_cache_context, build_cache_key
from rl_simulator.rollout.engine import Engine, Job, JobResults
from rl_simulator.rollout.tasks import AgentInterface, Task, TaskResult
from rl_simulator.utils.errors import InputError, require

MAX_TASKS = 300_000
_WORKER_START_DELAY_SECONDS = 1.0


def get_core_count() -> int:
    """Return the number of cores that CPU affinity and container limits allow this process."""
    return loky.cpu_count()


def make_episode_seeds(episodes: int, seed: int, variants: int = 1) -> range:
    """Return `episodes` consecutive seeds from `seed`.

    Args:
        episodes: The number of seeds.
        seed: The first seed.
        variants: The number of (agent, policy) pairs that will run each seed.

    Raises:
        InputError: An argument is out of range, or the run would exceed `MAX_TASKS` episodes.
    """
    require(episodes >= 1, f"`episodes` must be at least 1, got {episodes}.")
    require(0 <= seed < 2**62, f"`seed` must be between 0 and 2^62, got {seed}.")
    require(
        episodes * variants <= MAX_TASKS,
        f"this run needs {episodes * variants:,} episodes; the limit for one run is {MAX_TASKS:,}.",
    )
    return range(seed, seed + episodes)


@dataclass(frozen=True)
class Runner:
    """Where tasks run. Only `device` can change a result, through its floating-point kernels."""

    workers: int | None = None
    """The number of processes, including this one. The default and the limit is one per core."""
    device: str = "cpu"
    """The torch device for inference."""
    ray: str | None = None
    """The address of a Ray cluster, or `local` to start one."""
    out: str | Path | None = None
    """The directory of the result cache. With it, an interrupted run resumes."""
    progress: Callable[[int, int], None] | None = None
    """Called with the number of finished tasks and the total number of tasks."""

    def __post_init__(self) -> None:
        require(
            self.workers is None or self.workers > 0,
            f"`workers` must be at least 1, got {self.workers}.",
        )

    def run(self, work: Sequence[tuple[AgentInterface, Task]]) -> list[TaskResult]:
        """Return the result of each (agent, task) pair, in order. Equal pairs run only once."""
        agents = list({id(agent): agent for agent, _ in work}.values())
        indices = {id(agent): index for index, agent in enumerate(agents)}
        job_ids: dict[tuple[int, Task], int] = {}
        order = [job_ids.setdefault((indices[id(a)], task), len(job_ids)) for a, task in work]
        jobs = [Job(job_id, *key) for key, job_id in job_ids.items()]
        results: dict[int, TaskResult] = {}
        with ExitStack() as stack:
            cache = stack.enter_context(closing(ResultCache(self.out))) if self.out else None
            if cache:
                contexts = [build_cache_context(agent, self.device) for agent in agents]
                keys = [build_cache_key(contexts[job.agent_index], job.task) for job in jobs]
                results = {i: hit for i, key in enumerate(keys) if key and (hit := cache.get(key))}
            missing = [job for job in jobs if job.id not in results]
            for finished in stack.enter_context(closing(self._run_jobs(agents, missing))):
                results.update(finished)
                if cache and finished:
                    cache.put((key, result) for i, result in finished if (key := keys[i]))
                if self.progress:
                    self.progress(len(results), len(jobs))
        return [results[job_id] for job_id in order]

    def map_unordered(
        self, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]
    ) -> Generator[tuple[int, Any], None, None]:
        """Yield `(index, function(*arguments[index]))` for each index, in order of completion.

        A worker runs one call at a time, so this is for long calls such as training runs.
        """
        if not arguments:
            return
        make_worker, process_count = self._get_worker_factory(len(arguments))
        if process_count == 1 and not self.ray:
            results = ((index, function(*args)) for index, args in enumerate(arguments))
        else:
            results = map_unordered(make_worker, process_count, function, arguments)
        with closing(results):
            for finished_count, result in enumerate(results, 1):
                yield result
                if self.progress:
                    self.progress(finished_count, len(arguments))

    def _get_worker_factory(self, job_count: int) -> tuple[Callable[[], Worker], int]:
        """Return a function that creates workers, and the number of processes to use."""
        if not self.ray:
            return LocalWorker, min(limit_worker_count(self.workers or get_core_count()), job_count)
        core_count = connect_ray(self.ray)
        make_worker = functools.partial(RayWorker, 0 if self.device == "cpu" else 0.1)
        return make_worker, min(self.workers or core_count, max(core_count, 1), job_count)

    def _run_jobs(
        self, agents: list[AgentInterface], jobs: list[Job]
    ) -> Generator[JobResults, None, None]:
        if not jobs:
            return
        job_queue = JobQueue(jobs)
        make_worker, engine_count = self._get_worker_factory(len(jobs))
        # Outside Atari, the jobs often finish before a new worker has imported torch.
        is_eager = self.ray or self.workers or agents[0].protocol.is_atari
        start_time = time.monotonic() + (0 if is_eager else _WORKER_START_DELAY_SECONDS)
        worker_count = engine_count if self.ray else engine_count - 1
        threads: list[DispatchThread] = []
        assignment, engine = JobAssignment(job_queue), Engine(agents, self.device)
        remaining_count = len(jobs)
        try:
            while remaining_count:
                if len(threads) < worker_count and time.monotonic() >= start_time:
                    job_queue.engine_count, payload = engine_count, _pickle_agents(agents)
                    for _ in range(worker_count):
                        threads.append(DispatchThread(job_queue, make_worker, payload, self.device))
                        threads[-1].start()
                is_busy = not self.ray and assignment.dispatch_jobs(engine.advance)
                for finished in job_queue.collect_results(block=not is_busy):
                    remaining_count -= len(finished)
                    yield finished
        finally:
            job_queue.closed.set()
            for thread in threads:
                thread.close(succeeded=not remaining_count)


def _pickle_agents(agents: list[AgentInterface]) -> bytes:
    try:
        return cloudpickle.dumps(agents)
    except Exception as error:  # A user's __reduce__ can raise anything.
        raise InputError(
            f"the agent or its environment cannot be pickled for a worker ({error}). "
            "Create that object inside your function, or pass runner=Runner(workers=1)."
        ) from error
