"""The single-observation Q-function, against torch."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from q_agents import Architecture, QNetwork, load_agent
from q_agents.unbatched import UnbatchedQFunction
from rl_simulator import InputError

CONVOLUTIONS = st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(1, 2), st.integers(0, 2))


def make_network(obs_shape, **architecture):
    torch.manual_seed(0)
    network = QNetwork(Architecture(**architecture), obs_shape, 5, np.array(0), np.array(255))
    return network.requires_grad_(False)


@given(
    st.tuples(st.integers(1, 3), st.sampled_from([24, 25]), st.sampled_from([22, 28])),
    st.lists(CONVOLUTIONS, max_size=3),
    st.lists(st.integers(1, 9), max_size=2),
    st.booleans(),
)
def test_q_values_equal_those_of_torch(obs_shape, convolutions, hidden, dueling):
    conv, padding = [layer[:3] for layer in convolutions], [layer[3] for layer in convolutions]
    network = make_network(obs_shape, conv=conv, padding=padding, hidden=hidden, dueling=dueling)
    obs = np.random.default_rng(0).integers(256, size=(3, *obs_shape), dtype=np.uint8)
    actual = list(map(UnbatchedQFunction(network, "agent"), obs))
    assert actual[0].dtype == np.float32
    np.testing.assert_allclose(actual, network(torch.from_numpy(obs)), atol=1e-5)


@pytest.mark.parametrize("game", ["BankHeist", "Freeway"])
def test_a_trained_network_gives_the_same_bits_in_any_order(game):
    agent = load_agent("radial", game)
    sim = agent.reference_simulator
    obs = np.array([sim.reset(0), *(sim.replay([1] * 5) or sim.obs for _ in range(12))])
    forward = list(map(agent.make_unbatched_q_function("cpu"), obs))
    backward = list(map(agent.make_unbatched_q_function("cpu"), obs[::-1]))
    assert np.array_equal(forward, backward[::-1])
    np.testing.assert_allclose(forward, agent.q_values(obs), atol=1e-4)


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 24), st.integers(0, 21)), max_size=6))
def test_an_update_of_single_pixels_equals_a_full_computation(pixels):
    network = make_network((2, 25, 22), conv=[(9, 4, 2), (3, 3, 2)], padding=[1, 2], hidden=[40, 7])
    obs = np.random.default_rng(0).integers(256, size=(2, 25, 22), dtype=np.uint8)
    q_function = UnbatchedQFunction(network, "agent")
    q_function(obs)
    for pixel in pixels:
        obs[pixel] ^= 128
        assert np.array_equal(q_function(obs), UnbatchedQFunction(network, "agent")(obs))


def test_equal_head_rows_tie_exactly_and_nan_is_an_input_error():
    network = make_network((128,), hidden=(250,), dueling=False)
    head = network.layers[-1]
    head.weight[:], head.bias[:] = head.weight[0].clone(), 0
    obs = np.arange(128, dtype=np.uint8)
    assert len(set(UnbatchedQFunction(network, "agent")(obs))) == 1
    head.bias[2] = np.nan
    with pytest.raises(InputError, match="not finite"):
        UnbatchedQFunction(network, "agent")(obs)


def test_a_wide_mlp_takes_mostly_zero_bytes():
    network, obs = make_network((128,), hidden=(1024,)), np.zeros(128, np.uint8)
    obs[::8] = 200
    expected = network(torch.from_numpy(obs)[None])[0]
    np.testing.assert_allclose(UnbatchedQFunction(network, "agent")(obs), expected, atol=1e-5)
