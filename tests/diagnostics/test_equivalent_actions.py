import numpy as np
import pytest

from diagnostics.action_equivalence import make_action_equivalence_test
from rl_simulator import Protocol, make_simulator


def test_pong_noop_and_fire_are_equivalent_and_its_moves_are_not():
    sim = make_simulator(Protocol.for_game("Pong"))
    sim.reset(0)
    sim.replay([0] * 30)
    are_equivalent = make_action_equivalence_test(sim, 0)
    assert are_equivalent(0, 1) and are_equivalent(2, 4)
    assert (
        not (are_equivalent(0, 2) or are_equivalent(0, 3) or are_equivalent(2, 3))
        and sim.steps == 30
    )


@pytest.mark.parametrize("sticky", [0, 0.25])
def test_equivalence_matches_an_exhaustive_lookahead(sticky):
    sim, reference = (
        make_simulator(Protocol.for_game("BankHeist", sticky=sticky)) for _ in range(2)
    )
    sim.reset(0)
    rng, expected = np.random.default_rng(0), []

    def compute_effect(action, best, draw):
        reference.restore(sim.snapshot())
        reference.reseed(draw)
        return [(reference.step(a), reference.obs.tobytes()) for a in (action, best, best, best)]

    for best, first, second in rng.integers(
        sim.n_actions, size=(30 if sticky else 200, 3)
    ).tolist():
        draws = range(8 if sticky else 1)
        expected.append(
            all(compute_effect(first, best, d) == compute_effect(second, best, d) for d in draws)
        )
        assert make_action_equivalence_test(sim, best)(first, second) == expected[-1]
        sim.step(first)
    assert any(expected) and not all(expected)
