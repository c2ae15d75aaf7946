"""Simulators in worker processes, which write their observations to shared memory."""

import tempfile

import numpy as np
import pytest

from rl_simulator import Protocol, VectorSimulator, make_simulator_factory
from rl_simulator.utils.errors import InputError

FACTORY = make_simulator_factory(Protocol.for_game("CartPole-v1"))


def test_workers_equal_separate_simulators_and_leave_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    references = [FACTORY() for _ in range(3)]
    with VectorSimulator(FACTORY, 3, workers=2) as simulators:
        simulators.step({index: (10 + index, ()) for index in range(3)})
        results = simulators.step({2: (None, (1,) * 30), 1: (None, (0,))})
        for index, reference in enumerate(references):
            reference.reset(10 + index)
        references[1].step(0)
        while not references[2].done_reason:
            references[2].step(1)
        np.testing.assert_array_equal(simulators.obs, [reference.obs for reference in references])
    assert [result.final_score for result in results] == [references[2].score, None]
    assert not list(tmp_path.glob("qdiag-*"))


def test_an_exception_in_a_worker_reaches_the_caller():
    with pytest.raises(InputError, match="action"), VectorSimulator(FACTORY, 1, workers=1) as sims:
        sims.step({0: (0, (7,))})
