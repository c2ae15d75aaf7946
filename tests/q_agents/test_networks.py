"""The layers of a `QNetwork`."""

import numpy as np
import pytest
import torch
from toys import make_random_agent

from q_agents import Architecture, load_agent, save_agent
from rl_simulator import InputError


def test_separate_streams_share_no_hidden_unit_and_survive_a_checkpoint(tmp_path):
    architecture = Architecture(hidden=(6,), separate_streams=True)
    agent = make_random_agent("CartPole-v1", architecture=architecture)
    loaded = load_agent(save_agent(agent, tmp_path / "agent.safetensors"))
    obs = torch.randn(32, 4)
    np.testing.assert_array_equal(loaded.q_values(obs.numpy()), agent.q_values(obs.numpy()))
    loaded.network(obs)[:, 0].sum().backward()
    gradient = loaded.network.layers[-1].weight.grad
    assert not gradient[:2, 3:].any() and not gradient[2, :3].any()
    assert gradient[:2, :3].any() and gradient[2, 3:].any()


def test_separate_streams_need_an_even_width():
    with pytest.raises(InputError, match="even last hidden size"):
        Architecture(hidden=(5,), separate_streams=True)


def test_a_convolutional_network_has_a_gradient_with_respect_to_float_images():
    network = make_random_agent("Pong").network
    images = torch.rand(2, *network.obs_shape, requires_grad=True)
    (gradient,) = torch.autograd.grad(network(images * 255).sum(), images)
    assert gradient.any()
