"""Simulators that are stepped together, in this process or in workers that share its memory."""

import functools
import multiprocessing
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from rl_simulator.envs.base import Simulator
from rl_simulator.parallel.local_worker import LocalWorker, limit_worker_count
from rl_simulator.parallel.supervisor import Supervisor
from rl_simulator.parallel.worker import WorkerLostError

StepCommand = tuple[int | None, Sequence[int]]
"""The seed of a new episode, or None to continue the current one, and the actions to take."""


class StepResult(NamedTuple):
    """The state of one simulator after a `StepCommand`. `VectorSimulator.obs` has the rest."""

    age: int
    """Steps since the frame stack was last refilled."""
    reward: float
    """The raw reward of the last action."""
    terminal: bool
    final_score: float | None
    """The episode's score if it has ended, and otherwise None."""


def _execute_commands(
    simulators: Mapping[int, Simulator], obs: np.ndarray, commands: Mapping[int, StepCommand]
) -> dict[int, StepResult]:
    """Execute `commands`, and write each simulator's observation to its row of `obs`."""
    results = {}
    for index, (seed, actions) in commands.items():
        sim, reward = simulators[index], 0.0
        if seed is not None:
            sim.isolates_episodes = False  # A curriculum keeps its state between episodes.
            sim.reset(seed)
        for action in actions:
            if not sim.done_reason:
                reward = sim.step(action)
        obs[index] = sim.obs
        final_score = sim.score if sim.done_reason else None
        results[index] = StepResult(sim.age, reward, sim.terminal, final_score)
    return results


def _map_observations(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r+"))


_worker_connections: list[Connection] = []


def _accept_connection(connection: Connection) -> None:
    _worker_connections.append(connection)


def _serve_commands(make_simulator: Callable[[], Simulator], obs_path: Path) -> None:
    """In a worker, answer commands on the accepted connection until None arrives."""
    with _worker_connections.pop() as connection:
        simulators: dict[int, Simulator] = defaultdict(make_simulator)
        obs = _map_observations(obs_path)
        while (commands := connection.recv()) is not None:
            connection.send(_execute_commands(simulators, obs, commands))


class _SimulatorWorker(LocalWorker):
    """A worker that takes commands through a pipe, which costs far less than a call does."""

    def __init__(self, make_simulator: Callable[[], Simulator], obs_path: Path) -> None:
        super().__init__()
        self._connection, self._worker_end = multiprocessing.Pipe()
        self._wait_until_connected = self.submit(_accept_connection, self._worker_end)
        self._wait_for_exit = self.submit(_serve_commands, make_simulator, obs_path)

    def send(self, commands: Mapping[int, StepCommand] | None) -> None:
        """Send `commands`. If the worker has failed, `receive` raises."""
        with suppress(ConnectionError, WorkerLostError):
            if not self._worker_end.closed:
                with self._worker_end:  # Once it is closed here, the worker's death ends a read.
                    self._wait_until_connected()
            self._connection.send(commands)

    def receive(self) -> dict[int, StepResult]:
        """Return the results of the last commands, or raise the simulator's exception."""
        try:
            self._wait_until_connected()
            return self._connection.recv()
        except (EOFError, ConnectionError):
            self._wait_for_exit()
            raise WorkerLostError("it closed its connection.") from None

    def release(self, reusable: bool) -> None:
        if reusable:
            self.send(None)
            try:
                self._wait_for_exit()
            except WorkerLostError:
                reusable = False
        super().release(reusable)
        self._connection.close()
        self._worker_end.close()


class VectorSimulator:
    """Indexed simulators. Neither the worker count nor a worker failure changes a result.

    Args:
        make_simulator: Creates the simulator of an index when the index is first used.
        env_count: The number of indices.
        workers: The number of worker processes. With 0, simulators run in this process.
    """

    def __init__(
        self, make_simulator: Callable[[], Simulator], env_count: int, workers: int = 0
    ) -> None:
        reference = make_simulator()
        example = reference.reset(0)
        self.n_actions = reference.n_actions
        self.obs = np.zeros((env_count, *example.shape), example.dtype)
        """The current observations by index. A step overwrites them in place."""
        self.episodes: dict[int, tuple[int, list[int]]] = {}
        """By index, the seed and the actions so far: the command that replays the episode."""
        self._simulators: dict[int, Simulator] = defaultdict(make_simulator)
        self._commands: Mapping[int, StepCommand] = {}
        self._busy_workers: dict[int, _SimulatorWorker] = {}
        self._supervisors: list[Supervisor[_SimulatorWorker]] = []
        self._cleanup = ExitStack()
        if workers:
            # A mapped file is shared memory without the 64 MB limit of a container's /dev/shm.
            directory = tempfile.TemporaryDirectory(prefix="qdiag-", ignore_cleanup_errors=True)
            obs_path = Path(self._cleanup.enter_context(directory), "obs.npy")
            np.save(obs_path, self.obs)
            self.obs = _map_observations(obs_path)
            start_worker = functools.partial(_SimulatorWorker, make_simulator, obs_path)
            self._supervisors = [
                Supervisor(start_worker) for _ in range(limit_worker_count(workers))
            ]
            for supervisor in self._supervisors:  # So that all start in parallel.
                supervisor.get_worker()

    def step(self, commands: Mapping[int, StepCommand]) -> list[StepResult]:
        """Execute one command per simulator index, and return the results in the same order."""
        self.step_async(commands)
        return self.step_wait()

    def step_async(self, commands: Mapping[int, StepCommand]) -> None:
        """Start one command per simulator index. Do not read `obs` until `step_wait` returns."""
        for index, (seed, actions) in commands.items():
            if seed is not None:
                self.episodes[index] = (seed, [])
            self.episodes[index][1].extend(actions)
        self._commands = commands
        if self._supervisors:
            for worker_index, shard in self._split_by_worker(commands).items():
                worker = self._supervisors[worker_index].get_worker()
                self._busy_workers[worker_index] = worker
                worker.send(shard)

    def step_wait(self) -> list[StepResult]:
        """Return the results of the last `step_async`, in the order of its commands."""
        if not self._supervisors:
            return list(_execute_commands(self._simulators, self.obs, self._commands).values())
        results: dict[int, StepResult] = {}
        for worker_index in list(self._busy_workers):
            receive = functools.partial(self._receive_results, worker_index)
            results |= self._supervisors[worker_index].run(receive)
            del self._busy_workers[worker_index]
        return [results[index] for index in self._commands]

    def _receive_results(
        self, worker_index: int, worker: _SimulatorWorker
    ) -> dict[int, StepResult]:
        if worker is not self._busy_workers[worker_index]:
            # This worker replaces a failed one, so it replays the episodes from their seeds.
            worker.send(self._split_by_worker(self.episodes)[worker_index])
        return worker.receive()

    def _split_by_worker(
        self, commands: Mapping[int, StepCommand]
    ) -> dict[int, dict[int, StepCommand]]:
        shards: dict[int, dict[int, StepCommand]] = defaultdict(dict)
        for index, command in commands.items():
            shards[index % len(self._supervisors)][index] = command
        return shards

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            for supervisor in self._supervisors:
                supervisor.close(reusable=error_type is None and not self._busy_workers)
