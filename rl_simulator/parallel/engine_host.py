"""The rollout engine of a worker process."""

import atexit

import cloudpickle

from rl_simulator.rollout.engine import Engine, Job, Progress
from rl_simulator.utils.imports import freeze_imports

_engine: Engine | None = None


def start_engine(pickled_agents: bytes, device: str) -> None:
    """Replace this process's engine with one for the agents that the parent process pickled."""
    global _engine
    with freeze_imports():
        _engine = Engine(cloudpickle.loads(pickled_agents), device)


def advance_engine(jobs: list[Job], has_more_jobs: bool) -> Progress:
    """Call `Engine.advance` on this process's engine."""
    assert _engine is not None
    return _engine.advance(jobs, has_more_jobs)


@atexit.register
def _delete_engine() -> None:
    """Free the simulators, since ALE's bindings report leaked instances at exit."""
    global _engine
    _engine = None
