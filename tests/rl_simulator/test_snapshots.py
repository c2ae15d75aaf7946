"""Snapshots, restores and forks."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rollout_helpers import make_game_simulator, record_steps, step_randomly

from rl_simulator.envs.atari import EXACT_GAMES, probe_game


def test_restore_sets_the_observation_and_the_screen():
    sim = make_game_simulator("BankHeist", stack=4)
    sim.reset(0)
    step_randomly(sim, 30)
    snapshot, obs, screen = sim.snapshot(), sim.obs.copy(), sim.render().copy()
    step_randomly(sim, 200, seed=1)
    assert not np.array_equal(sim.render(), screen)
    sim.restore(snapshot)
    assert np.array_equal(sim.obs, obs) and np.array_equal(sim.render(), screen)


@pytest.mark.parametrize("game", sorted(EXACT_GAMES))
def test_games_listed_as_exact_pass_the_probe(game):
    assert probe_game(game, 4)


@pytest.mark.parametrize("game", ["Qbert", "Tetris"])
def test_the_probe_finds_inexact_games(game):
    assert not probe_game(game, 4)


@pytest.mark.parametrize(
    "game", ["Pong", "Qbert", "Tetris", "Amidar", "EzPickleRing-v0", "NoisyRing-v0"]
)
@pytest.mark.parametrize("steps", [0, 15])
def test_restored_play_equals_uninterrupted_run_episode(game, steps):
    sim = make_game_simulator(game)
    sim.reset(3)
    step_randomly(sim, steps)
    snapshot = sim.snapshot()
    expected = step_randomly(sim, 25, seed=1)
    for target in (sim, make_game_simulator(game)):
        target.restore(snapshot)
        assert step_randomly(target, 25, seed=1) == expected


def test_qbert_is_never_restored_through_ale():
    """Thousands of such restores corrupt ALE's heap."""
    sim = make_game_simulator("Qbert")
    sim.reset(0)
    assert sim.snapshot().env_state is None


def test_snapshots_contain_the_sticky_action_and_its_generator():
    sim = make_game_simulator("Pong", sticky=0.25)
    left, right = sim.action_names.index("LEFT"), sim.action_names.index("RIGHT")
    diverged_count = 0
    for seed in range(100):
        sim.reset(seed)
        record_steps(sim, [left] * 2)
        snapshot = sim.snapshot()
        expected = record_steps(sim, [0, right, left, right])
        sim.restore(snapshot)
        assert record_steps(sim, [0, right, left, right]) == expected
        sim.restore(snapshot)
        sim.reseed(seed + 1000)
        diverged_count += record_steps(sim, [0, right, left, right]) != expected
    assert diverged_count > 20


@pytest.mark.parametrize("game", ["Breakout", "MountainCar-v0"])
def test_restored_branches_do_not_count_towards_the_time_limit(game):
    sim = make_game_simulator(game, max_steps=100)
    sim.reset(0)
    record_steps(sim, [0] * 10)
    snapshot = sim.snapshot()
    for _ in range(50):
        sim.restore(snapshot)
        record_steps(sim, [0] * 20)
        assert (sim.steps, sim.done_reason) == (30, None)
    record_steps(sim, [0] * 70)
    assert sim.done_reason == "cap"


def test_a_lost_life_continues_the_episode_and_can_be_restored():
    sim = make_game_simulator("Breakout")
    sim.reset(0)
    start, lives, rng, brick_areas = sim.snapshot(), [sim.lives], np.random.default_rng(3), []
    initial_brick_area = sim.render()[57:93].any(-1).sum()
    while not sim.done_reason:
        sim.step(int(rng.integers(4)))
        if sim.life_lost:
            assert sim.terminal and not sim.done_reason
            lives.append(sim.lives)
            brick_areas.append(sim.render()[57:93].any(-1).sum())
    assert lives == [5, 4, 3, 2, 1] and sim.done_reason == "game_over"
    assert brick_areas == sorted(brick_areas, reverse=True) and brick_areas[-1] < initial_brick_area
    with pytest.raises(RuntimeError, match="episode has terminated"):
        sim.step(0)
    sim.restore(start)
    sim.step(0)
    assert (sim.lives, sim.score, sim.done_reason) == (5, 0, None)


def test_copying_a_simulator_raises():
    for clone in (copy.deepcopy, copy.copy, pickle.dumps):
        with pytest.raises(TypeError, match="use snapshot"):
            clone(make_game_simulator("CartPole-v1"))


def test_a_snapshot_restores_in_another_process():
    sim = make_game_simulator("Pong", sticky=0.25)
    sim.reset(0)
    step_randomly(sim, 40)
    script = """if True:
        import pickle, sys
        from rl_simulator import make_simulator
        snapshot = pickle.load(sys.stdin.buffer)
        sim = make_simulator(snapshot.protocol)
        sim.restore(snapshot)
        sim.replay([2, 3] * 10)
        sys.stdout.buffer.write(sim.obs.tobytes())"""
    payload = pickle.dumps(sim.snapshot())
    child = subprocess.run(
        [sys.executable, "-c", script], input=payload, capture_output=True, check=True
    )
    sim.replay([2, 3] * 10)
    assert child.stdout == sim.obs.tobytes()


@given(st.integers(0, 2**32), st.lists(st.integers(0, 3), max_size=12), st.integers(0, 12))
def test_a_fork_continues_like_its_source(seed, actions, prefix_length):
    sim = make_game_simulator("FrozenLake-v1")
    sim.reset(seed)
    record_steps(sim, actions[:prefix_length])
    assert record_steps(sim.fork(), actions[prefix_length:]) == record_steps(
        sim, actions[prefix_length:]
    )
