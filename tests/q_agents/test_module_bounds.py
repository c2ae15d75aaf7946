"""Certificates for black-box modules, through auto_LiRPA."""

import importlib.util
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch_modules import Lambda, build_mlp

from q_agents import wrap_agent
from rl_simulator import InputError

GAME = "CartPole-v1"
requires_lirpa = pytest.mark.skipif(
    importlib.util.find_spec("auto_LiRPA") is None, reason="needs auto_LiRPA"
)


def test_without_auto_lirpa_the_error_gives_the_reason_and_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "auto_LiRPA", None)
    agent = wrap_agent(build_mlp(4, 5, 2, activation=nn.Tanh), GAME)
    assert not agent.supports_bounds and wrap_agent(build_mlp(4, 2), GAME).supports_bounds
    with pytest.raises(InputError, match=r"uses tanh.*needs auto_LiRPA.*pip install"):
        agent.require_bounds("certification")


@requires_lirpa
@pytest.mark.parametrize("activation", [nn.Tanh, nn.LeakyReLU])
def test_margin_bounds_are_sound_and_tight_for_a_small_radius(activation):
    torch.manual_seed(0)
    agent = wrap_agent(build_mlp(4, 8, 8, 2, activation=activation), GAME)
    obs = np.random.default_rng(0).uniform(-0.3, 0.3, (6, 4)).astype(np.float32)
    with agent.inference_mode("cpu") as q_function:
        x, best = q_function.prepare(obs), torch.zeros(6, dtype=torch.long)
        for eps in (1e-6, 0.05):
            lower, upper = agent.network.get_perturbation_bounds(x, eps)
            corners = torch.where(torch.rand(200, 6, 4) < 0.5, lower, upper)
            q = q_function.function(corners.flatten(0, 1)).view(200, 6, 2)
            sampled_minima = (q[..., 0] - q[..., 1]).amin(0)
            for method in ("ibp", "crown-ibp", "crown"):
                bounds = q_function.build_certifier(lower, upper).bound_margins(best, method)
                gaps = sampled_minima - bounds[:, 0]
                assert 0 < gaps.min() <= gaps.max() < 100 * eps


@requires_lirpa
def test_input_dependent_control_flow_is_not_certified():
    module = Lambda(lambda x, layer: layer(x if x.max() < 5 else -x), nn.Linear(4, 2))
    with pytest.raises(InputError, match="which auto_LiRPA cannot bound"):
        wrap_agent(module, GAME).require_bounds("certification")
