from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rl_simulator import Protocol, VectorSimulator, make_simulator_factory
from robust_training import configure
from robust_training.collector import Collector
from robust_training.priorities import SumTree
from robust_training.replay import PrioritizedReplayBuffer, estimate_replay_bytes

FIRST_ENV = np.array([0])
CPU = torch.device("cpu")


def draw_quantiles(count):
    return torch.from_numpy((np.arange(count) + np.random.default_rng(0).random(count)) / count)


def draw_sample(replay, count, importance_exponent=1.0):
    """Return a stratified sample and its observations, as arrays."""
    sample = replay.sample(draw_quantiles(count), importance_exponent)
    obs, next_obs = map(replay.get_observations, (sample.indices, sample.next_indices))
    tensors = sample._asdict() | {"obs": obs, "next_obs": next_obs}
    return SimpleNamespace(**{name: tensor.numpy() for name, tensor in tensors.items()})


def fill_replay(steps, exponent=0.5):
    """Add (reward, terminal, reset) steps of one environment. State k has the observation k."""
    replay = PrioritizedReplayBuffer(
        64, 1, np.zeros(1), Protocol(game="Toy", gamma=0.5), 3, exponent, CPU
    )
    count = iter(range(1000))
    replay.add_observations(FIRST_ENV, np.array([[next(count)]], float), FIRST_ENV)
    for reward, terminal, restart in steps:
        replay.add_actions(FIRST_ENV, FIRST_ENV, np.array([reward]), np.array([terminal]))
        for _ in range(1 + restart):
            replay.add_observations(FIRST_ENV, np.array([[next(count)]], float), FIRST_ENV)
    return replay


def test_targets_at_a_lost_life_a_truncation_and_a_termination():
    replay = fill_replay(
        [(1, 0, 0), (2, 1, 0), (4, 0, 0), (8, 0, 1), (16, 0, 0), (32, 1, 1), (64, 0, 0)]
    )
    sample = draw_sample(replay, 100)
    actual = set(
        zip(sample.obs[:, 0], sample.returns, sample.discounts, sample.next_obs[:, 0], strict=True)
    )
    assert actual == {
        (0, 2, 0, 2),  # A lost life cuts the window and the bootstrap.
        (1, 2, 0, 2),
        (2, 8, 0.25, 4),  # A truncation bootstraps, from the true last state.
        (3, 8, 0.5, 4),
        (5, 32, 0, 7),  # Termination.
        (6, 32, 0, 7),
        (8, 64, 0.5, 9),  # The write position.
    }


@settings(max_examples=60)
@given(
    st.integers(1, 3), st.integers(1, 4), st.integers(1, 4), st.booleans(), st.integers(0, 10**6)
)
def test_samples_equal_a_naive_buffer_through_wrap_around(envs, stack, n_step, zeros, seed):
    fill = "zeros" if zeros else "repeat"
    protocol = Protocol.for_game("Pong", stack=stack, stack_fill=fill, gamma=0.5)
    replay = PrioritizedReplayBuffer(
        20 * envs, envs, np.zeros((stack, 1)), protocol, n_step, 0.5, CPU
    )
    random, count = np.random.default_rng(seed), iter(range(1, 10**6))
    states, ages, steps = [None] * envs, [0] * envs, {}

    def add_state(env, is_reset):
        frame = next(count)
        older = [0 if zeros else frame] * (stack - 1) if is_reset else states[env][1:]
        states[env], ages[env] = (*older, frame), 0 if is_reset else ages[env] + 1
        replay.add_observations(
            np.array([env]), np.array([states[env]], float), np.array([ages[env]])
        )

    for env in range(envs):
        add_state(env, is_reset=True)
    for env in list(range(envs)) * int(random.integers(1, 60)):
        previous_state, (action, reward), terminal = (
            states[env],
            random.integers(9, size=2),
            random.random() < 0.2,
        )
        replay.add_actions(*(np.array([x]) for x in (env, action, reward, terminal)))
        add_state(env, is_reset=False)
        steps[previous_state] = (action, reward, terminal, states[env])
        if random.random() < 0.3:
            add_state(env, is_reset=True)

    sample = draw_sample(replay, 200)
    assert replay.get_current_observations(envs)[:, :, 0].tolist() == [list(s) for s in states]
    columns = sample.obs, sample.actions, sample.returns, sample.discounts, sample.next_obs
    for obs, action, total, discount, next_obs in zip(*columns, strict=True):
        state, expected, weight = tuple(obs[:, 0]), 0.0, 1.0
        assert action == steps[state][0]
        for _ in range(n_step):
            if weight and state in steps:
                _, reward, terminal, state = steps[state]
                expected, weight = expected + weight * reward, weight * 0.5 * (not terminal)
        assert (total, discount, tuple(next_obs[:, 0])) == (expected, weight, state)


def test_no_sample_mixes_two_episodes():
    config = configure("Counting-v0", envs=3, replay_size=90, max_hold=4)
    simulators = VectorSimulator(make_simulator_factory(config.protocol), 3)
    collector = Collector(simulators, config, np.random.default_rng(0), CPU)
    for _ in range(100):
        collector.start_step(collector.draw_random_actions(3, 0.5), np.zeros(3, int))
        collector.finish_step()
    sample = draw_sample(collector.replay, 500)
    assert (sample.obs[:, 0] == sample.next_obs[:, 0]).all()
    episode, step = sample.next_obs.T
    assert ((sample.discounts == 0) == ((episode % 2 == 1) & (step == 2))).all()
    assert (step == 4).any()


def test_greedy_environments_never_take_a_random_action():
    config = configure("CartPole-v1", envs=5, greedy_share=0.5)
    simulators = VectorSimulator(make_simulator_factory(config.protocol), 5)
    collector = Collector(simulators, config, np.random.default_rng(0), CPU)
    is_random = collector.draw_random_actions(5, exploration_rate=1) >= 0
    assert is_random.tolist() == [False, False, True, True, True]


def test_frequencies_and_weights_follow_the_priorities():
    replay = fill_replay([(0, 0, 0)] * 3)
    replay.update_priorities(torch.arange(3), torch.tensor([1.0, -4.0, 9.0]))
    sample = draw_sample(replay, 6000, 0.5)
    assert np.bincount(sample.indices) == pytest.approx([1000, 2000, 3000], abs=2)
    assert sample.weights == pytest.approx((sample.indices + 1.0) ** -0.5, rel=1e-4)


def test_a_new_step_gets_the_highest_priority_so_far():
    replay = fill_replay([(0, 0, 0)], exponent=1)
    replay.update_priorities(torch.tensor([0]), torch.tensor([50.0]))
    replay.add_actions(FIRST_ENV, FIRST_ENV, FIRST_ENV, FIRST_ENV)
    assert replay.get_state()["priorities"] == pytest.approx([50, 50])


@given(st.dictionaries(st.integers(0, 2999), st.floats(1e-9, 1e3), min_size=1))
def test_the_tree_draws_in_proportion(weights):
    tree, indices = SumTree(3000, CPU), torch.tensor(list(weights))
    tree.weights[indices] = torch.tensor(list(weights.values()), dtype=torch.float64)
    tree.refresh_sums(indices)
    counts = np.bincount(tree.sample(draw_quantiles(1000)), minlength=len(tree.weights))
    assert counts == pytest.approx((1000 * tree.weights / tree.weights.sum()).numpy(), abs=2)
    assert not counts[tree.weights == 0].any()
    # (N - 1 + u) / N can round to 1.
    extremes = tree.sample(torch.tensor([0, 1 - 2**-53, 1], dtype=torch.float64))
    assert tree.weights[extremes].all()


@pytest.mark.parametrize("dtype", [bool, np.uint16, np.int64, np.float16, np.float64])
def test_observations_of_any_dtype_survive_a_save(dtype):
    obs = (np.arange(6) % 2).reshape(1, 2, 3).astype(dtype)
    saved, loaded = (
        PrioritizedReplayBuffer(8, 1, obs[0], Protocol(game="Toy"), 1, 0.5, CPU) for _ in range(2)
    )
    saved.add_observations(FIRST_ENV, obs, FIRST_ENV)
    loaded.load_state(saved.get_state())
    np.testing.assert_array_equal(loaded.get_current_observations(1).numpy(), obs, strict=True)


def test_each_frame_is_stored_once_as_bytes():
    protocol, obs = Protocol.for_game("Pong", stack=4), np.zeros((4, 84, 84), np.uint8)
    replay = PrioritizedReplayBuffer(1000, 1, obs, protocol, 3, 0.5, CPU)
    for _ in range(1000):
        replay.add_observations(FIRST_ENV, obs[None], FIRST_ENV)
    used = sum(array.nbytes for array in replay.get_state().values())
    assert 7056 * 1000 < used <= estimate_replay_bytes(1000, obs, 4) < 7100 * 1000
