"""Worker failures during `Runner.map_unordered`."""

import os
import signal

import loky
import psutil
import pytest

from rl_simulator import Runner
from rl_simulator.parallel.local_worker import LocalWorker
from rl_simulator.parallel.worker import WorkerLostError


def _fail_or_wait(directory, fail):
    if not fail:
        (directory / "scratch").write_text(str(os.getpid()))
        (directory / "scratch").rename(directory / "pid")
        signal.pause()
    while not (directory / "pid").exists():
        os.sched_yield()
    raise ValueError("injected")


def test_an_error_ends_the_other_calls(tmp_path):
    with pytest.raises(ValueError, match="injected"):
        list(Runner(workers=2).map_unordered(_fail_or_wait, [(tmp_path, False), (tmp_path, True)]))
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_call_that_always_kills_its_worker_raises():
    with pytest.raises(WorkerLostError, match="died 3 times"):
        list(Runner(workers=2).map_unordered(os._exit, [(1,), (1,)]))


def test_a_worker_whose_memory_grows_is_not_replaced():
    def allocate_memory():
        os.allocation = b"1" * 400_000_000
        loky.process_executor._MEMORY_LEAK_CHECK_DELAY = 0

    worker = LocalWorker()
    first = worker.call(os.getpid)
    worker.call(allocate_memory)
    later = [worker.call(os.getpid) for _ in range(2)]
    worker.release(reusable=False)
    assert later == [first] * 2
