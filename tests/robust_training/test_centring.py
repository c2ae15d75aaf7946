import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from toys import TINY_CNN

from q_agents import Architecture, QNetwork
from robust_training.centring import compute_input_means, use_centred_parameters


def test_a_step_equals_one_on_a_layer_written_with_a_centred_input():
    torch.manual_seed(0)
    plain = Architecture(hidden=(), dueling=False)
    network = QNetwork(plain, (3,), 2, np.full(3, -1.0), np.full(3, 1.0))
    obs, targets = torch.rand(8, 3), torch.randn(8, 2)
    reference, mean = copy.deepcopy(network.layers[0]), obs.mean(0)
    reference.bias.data += reference.weight.data @ mean
    actual_optimizer, reference_optimizer = (
        torch.optim.Adam(module.parameters(), 0.1) for module in (network, reference)
    )
    for _ in range(3):
        for optimizer, q in (
            (actual_optimizer, network(obs)),
            (reference_optimizer, reference(obs - mean)),
        ):
            optimizer.zero_grad()
            F.mse_loss(q, targets).backward()
        reference_optimizer.step()
        with torch.no_grad(), use_centred_parameters(network, compute_input_means(network, obs)):
            actual_optimizer.step()
    assert torch.allclose(network(obs), reference(obs - mean), atol=1e-5)


def test_a_convolution_is_centred_by_frame_and_a_dense_layer_by_feature():
    torch.manual_seed(0)
    architecture = TINY_CNN.replace(background=51, contrast=2.0)
    network = QNetwork(architecture, (2, 84, 84), 3, np.array(0), np.array(255))
    obs = torch.full((4, 2, 84, 84), 51, dtype=torch.uint8)
    obs[:, 1] = 102
    means = compute_input_means(network, obs)
    assert means[0].tolist() == pytest.approx([0.0] * 64 + [0.4] * 64, abs=1e-5)
    # Every state is the same, so each layer's mean input gives the next one's.
    for layer, mean, next_mean in zip(network.layers, means, means[1:], strict=False):
        output = (layer.weight.flatten(1) @ mean + layer.bias).relu()
        assert output.mean().item() == pytest.approx(next_mean.mean().item(), abs=1e-5)
