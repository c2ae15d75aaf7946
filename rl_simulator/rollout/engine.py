"""The rollout engine: runs tasks in one process, and answers their inference requests."""

import atexit
import functools
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from rl_simulator.envs.base import Simulator
from rl_simulator.protocol import Protocol
from rl_simulator.rollout.tasks import (
    AgentInterface,
    BatchFunction,
    BatchOperation,
    InferenceRequest,
    RolloutGenerator,
    Task,
    TaskResult,
)

TIME_SLICE_SECONDS = 0.25
_CACHE_MAX_BYTES = 2**26


class Job(NamedTuple):
    """A task, and the agent that it runs with."""

    id: int
    agent_index: int
    task: Task


JobResults = list[tuple[int, TaskResult]]
"""The id and the result of each finished job."""
_QueueKey = tuple[int, BatchOperation | None]
_CacheKey = tuple[int, BatchOperation | None, bytes]


def get_batch_size(sim: Simulator, operation: BatchOperation | None = None) -> int:
    """Return the fixed batch size of `operation`, or of Q-values, in the environment of `sim`.

    Floating-point kernels differ by batch shape, and one flipped near-tie changes an episode.
    """
    if sim.protocol.is_atari and operation:
        return operation.batch_size
    return 16 if sim.protocol.is_atari or len(sim.obs_shape) > 1 else 64


@functools.lru_cache(maxsize=2)
def _get_simulator_pool(protocol: Protocol) -> list[Simulator]:
    """Return the idle Atari simulators of this process. A ROM load costs as much as 400 steps."""
    return []


atexit.register(_get_simulator_pool.cache_clear)  # ALE's bindings report leaked instances at exit.


_get_thread_pools = functools.cache(ThreadpoolController)


@dataclass(slots=True)
class _Slot:
    """A running job, suspended at an inference request."""

    job: Job
    sim: Simulator
    coroutine: RolloutGenerator[TaskResult]
    request: Any = None
    cache_key: _CacheKey | None = None


class Progress(NamedTuple):
    """The return value of `Engine.advance`."""

    results: JobResults
    slot_demand: int
    """The number of jobs that the engine would now run concurrently."""


class Engine:
    """Runs jobs in the current process, which can be a local worker or a Ray actor.

    A job is started only when no running job can continue and no batch is full. So jobs that need
    no batches run one after another, on one simulator.

    Args:
        agents: The agents that `Job.agent_index` refers to.
        device: The torch device for inference.
    """

    def __init__(self, agents: Sequence[AgentInterface], device: str) -> None:
        self._agents, self._device = agents, device
        self._simulator_pools = [
            _get_simulator_pool(agent.protocol) if agent.protocol.is_atari else []
            for agent in agents
        ]
        self._get_unbatched_q_function = functools.cache(
            lambda agent_index: agents[agent_index].make_unbatched_q_function(device)
        )
        self._pending_jobs: deque[Job] = deque()
        self._runnable: deque[tuple[_Slot, Any]] = deque()
        """The jobs that can continue, each with the response to its last request."""
        self._queues: dict[_QueueKey, list[_Slot]] = defaultdict(list)
        self._inference_cache: dict[_CacheKey, Any] = {}
        """Responses by observation. Idle episodes and branches of one state repeat observations."""
        self._running_count = 0
        self._results: JobResults = []

    def advance(self, jobs: Sequence[Job], has_more_jobs: bool) -> Progress:
        """Queue `jobs`, run for at most one time slice, and return the finished jobs' results.

        With `has_more_jobs`, return as soon as the engine could start another job.
        """
        self._pending_jobs.extend(jobs)
        self._results = []
        deadline = time.monotonic() + TIME_SLICE_SECONDS
        with ExitStack() as stack:
            stack.enter_context(_get_thread_pools().limit(limits=1, user_api="blas"))

            @functools.cache
            def get_q_function(agent_index: int) -> BatchFunction:
                return stack.enter_context(self._agents[agent_index].inference_mode(self._device))

            while True:
                while self._runnable and time.monotonic() < deadline:
                    self._resume_job(*self._runnable.popleft())
                if time.monotonic() >= deadline:
                    break
                has_free_slot = self._running_count < self._get_slot_demand()
                if has_free_slot and self._pending_jobs:
                    self._start_job(self._pending_jobs.popleft())
                elif not self._queues or (has_free_slot and has_more_jobs):
                    break
                else:
                    self._process_fullest_queue(get_q_function)
        return Progress(self._results, self._get_slot_demand())

    def _get_slot_demand(self) -> int:
        """Return the number of jobs that would fill a batch, or 1 if no job waits for a batch."""
        if not self._queues:
            return max(self._running_count, 1)
        missing_count = min(
            get_batch_size(slots[0].sim, operation) - len(slots)
            for (_, operation), slots in self._queues.items()
        )
        limit = max(get_batch_size(slots[0].sim) for slots in self._queues.values())
        return min(self._running_count + max(missing_count, 0), limit)

    def _start_job(self, job: Job) -> None:
        pool = self._simulator_pools[job.agent_index]
        sim = pool.pop() if pool else self._agents[job.agent_index].get_simulator_factory()()
        self._running_count += 1
        self._runnable.append((_Slot(job, sim, job.task.run(sim)), None))

    def _resume_job(self, slot: _Slot, response: Any) -> None:
        """Send `response` to a job, and answer or queue its next request."""
        agent_index = slot.job.agent_index
        try:
            request = slot.request = slot.coroutine.send(response)
        except StopIteration as stop:
            self._results.append((slot.job.id, stop.value))
            self._simulator_pools[agent_index].append(slot.sim)
            self._running_count -= 1
            return
        operation = request.operation if isinstance(request, InferenceRequest) else None
        key = slot.cache_key = self._build_cache_key(slot)
        if key and (response := self._inference_cache.get(key)) is not None:
            self._runnable.appendleft((slot, response))
        elif not operation and (q_function := self._get_unbatched_q_function(agent_index)):
            self._deliver_response(slot, q_function(slot.request))
        else:
            self._queues[agent_index, operation].append(slot)

    def _deliver_response(self, slot: _Slot, response: Any) -> None:
        if slot.cache_key:
            if len(self._inference_cache) * len(slot.cache_key[2]) > _CACHE_MAX_BYTES:
                self._inference_cache.clear()
            self._inference_cache[slot.cache_key] = response
        self._runnable.appendleft((slot, response))

    def _build_cache_key(self, slot: _Slot) -> _CacheKey | None:
        request, agent_index = slot.request, slot.job.agent_index
        if not slot.sim.protocol.is_atari:
            return None
        if not isinstance(request, InferenceRequest):
            return agent_index, None, request.tobytes()
        operation = request.operation
        return None if operation.is_random else (agent_index, operation, request.obs.tobytes())

    def _process_fullest_queue(self, get_q_function: Callable[[int], BatchFunction]) -> None:
        """Run one batch of the queue that needs the least padding."""
        queues = self._queues
        sizes = {key: get_batch_size(slots[0].sim, key[1]) for key, slots in queues.items()}
        key = max(queues, key=lambda key: len(queues[key]) / sizes[key])
        agent_index, operation = key
        batch_size, slots = sizes[key], queues.pop(key)
        if len(slots) > batch_size:
            slots, queues[key] = slots[:batch_size], slots[batch_size:]
        requests = [slot.request for slot in slots]
        responses = self._run_batch(get_q_function(agent_index), operation, requests, batch_size)
        for slot, response in zip(slots, responses, strict=False):
            self._deliver_response(slot, response)

    def _run_batch(
        self,
        q_function: BatchFunction,
        operation: BatchOperation | None,
        requests: list[Any],
        batch_size: int,
    ) -> Any:
        """Return `batch_size` responses. The last request is repeated as padding."""
        padded = requests + requests[-1:] * (batch_size - len(requests))
        if operation is None:
            return q_function(np.array(padded))
        obs = np.array([request.obs for request in padded])
        return operation(q_function, obs, [request.seed for request in padded])
