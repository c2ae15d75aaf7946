"""The simulator of Gymnasium environments."""

import pytest
from rollout_helpers import make_game_simulator, step_randomly

from rl_simulator import InputError


def test_an_inexact_environment_copy_is_detected():
    assert not make_game_simulator("EzPickleRing-v0").restores_exactly
    assert make_game_simulator("NoisyRing-v0").restores_exactly


def test_an_irreproducible_environment_is_refused():
    sim = make_game_simulator("NondeterministicRing-v0")
    with pytest.raises(InputError, match="neither copied nor replayed"):
        for _ in range(30):
            sim.reset(0)
            step_randomly(sim, 3)
            sim.restore(sim.snapshot())


@pytest.mark.parametrize(
    ("game", "state", "message"),
    [
        ("MountainCar-v0", [0.0], "2 values, got 1"),
        ("MountainCar-v0", [0.0, 0.5], r"outside MountainCar-v0's range \[-0.07, 0.07\]"),
        ("Acrobot-v1", [0.0] * 6, "no vector state"),
        ("Pong", [0.0], "no vector state"),
    ],
)
def test_an_invalid_initial_state_is_an_input_error(game, state, message):
    with pytest.raises(InputError, match=message):
        make_game_simulator(game).reset(0, state)


def test_continuous_actions_are_refused():
    with pytest.raises(InputError, match="discrete actions"):
        make_game_simulator("Pendulum-v1")
