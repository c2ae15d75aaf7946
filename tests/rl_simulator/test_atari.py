"""The simulator of Atari games."""

import numpy as np
import pytest
from ale_py import ALEInterface, roms
from rollout_helpers import make_game_simulator, record_steps, step_randomly

from rl_simulator import Protocol, make_simulator


@pytest.mark.parametrize("transpose", [False, True])
def test_rows_and_columns_select_a_region_of_the_frame(transpose):
    whole = make_game_simulator("Freeway", stack=2, transpose=transpose)
    part = make_game_simulator(
        "Freeway", stack=2, transpose=transpose, rows="32:76", columns=(2, 54)
    )
    for sim in (whole, part):
        sim.reset(0)
        step_randomly(sim, 30)
    assert part.obs_shape == (2, 44, 52)
    assert np.array_equal(part.obs, whole.obs[:, 32:76, 2:54])


@pytest.mark.parametrize("game", ["BankHeist", "RoadRunner", "Freeway", "Pong", "Amidar", "Qbert"])
def test_a_reset_depends_on_the_seed_alone(game):
    def run_episode(sim, seed):
        return [sim.reset(seed).tobytes(), *step_randomly(sim, 60)]

    used = make_game_simulator(game)
    other = run_episode(used, 7)
    assert (
        run_episode(used, 0)
        == run_episode(make_game_simulator(game), 0)
        == run_episode(used, 30)
        != other
    )


def test_termination_during_an_unobserved_step_ends_the_episode():
    sim = make_game_simulator("Breakout", fire_on_reset=True, restart_on_life=True)
    sim.reset(0)
    ale = sim.ale

    class TerminatesAfterLifeLoss:
        def __getattr__(self, name):
            return getattr(ale, name)

        def game_over(self):
            return ale.lives() < 5

    sim.ale = TerminatesAfterLifeLoss()
    while not sim.life_lost:
        sim.step(0)
    assert sim.done_reason == "game_over"


@pytest.mark.parametrize("changes", [{}, {"sticky": 0.25}, {"pixels": "resize-grey", "stack": 4}])
def test_a_step_is_four_frames(changes):
    sim = make_game_simulator("ALE/Pong-v5", **changes)
    sim.reset(11)
    assert sim.ale.getEpisodeFrameNumber() == 12
    sim.step(0)
    assert sim.ale.getEpisodeFrameNumber() == 16


@pytest.mark.parametrize("game", ["Breakout", "BankHeist"])
def test_no_op_actions_reach_the_no_reward_timeout(game):
    sim = make_game_simulator(game)
    sim.reset(0)
    while not sim.done_reason:
        sim.step(0)
    assert (sim.done_reason, sim.steps) == ("stall", sim.protocol.stall_steps)


def test_the_score_is_raw_points_over_all_lives():
    sim = make_game_simulator("Seaquest")
    sim.reset(4)
    actions = np.random.default_rng(0).integers(18, size=2000)
    record_steps(sim, actions)
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0)
    ale.loadROM(str(roms.get_rom_path("seaquest")))
    ale.reset_game()
    expected = sum(ale.act(int(a)) for a in [0] * 5 + list(actions.repeat(4)))
    assert sim.done_reason == "game_over" and sim.score == expected >= 20


def test_reset_is_unaffected_by_an_earlier_restore():
    protocol = Protocol.for_game("BankHeist")
    first, second = make_simulator(protocol), make_simulator(protocol)
    first.reset(0)
    first.replay([3] * 60)
    second.restore(first.snapshot())
    assert np.array_equal(second.reset(1), first.reset(1))
    assert np.array_equal(second.ale.getRAM(), first.ale.getRAM())
