"""Inference under the user's global torch settings."""

import contextlib
from unittest.mock import patch

import numpy as np
import pytest
import torch

from q_agents import load_agent, wrap_agent
from q_agents.precision import use_default_dtype
from q_agents.robustness.attacks import Attack
from q_agents.robustness.certificates import Certificate

BACKENDS = torch.backends
OPERATIONS = [BACKENDS.cuda.matmul, BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv]


@contextlib.contextmanager
def use_precision(backend, precision):
    backend.fp32_precision = precision
    try:
        yield
    finally:
        backend.fp32_precision = "none"


@contextlib.contextmanager
def use_medium_matmul_precision():
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
        BACKENDS.cuda.matmul.fp32_precision = BACKENDS.mkldnn.matmul.fp32_precision = "none"


SETTINGS = {
    "generic": lambda: use_precision(BACKENDS, "tf32"),
    "cudnn": lambda: use_precision(BACKENDS.cudnn, "ieee"),
    "cuda-matmul": lambda: use_precision(BACKENDS.cuda.matmul, "tf32"),
    "mkldnn-matmul": lambda: use_precision(BACKENDS.mkldnn.matmul, "bf16"),
    "mkldnn-conv": lambda: use_precision(BACKENDS.mkldnn.conv, "bf16"),
    "medium": use_medium_matmul_precision,
    "autocast": lambda: torch.autocast("cpu"),
    "float64": lambda: use_default_dtype(torch.float64),
    "bfloat16": lambda: use_default_dtype(torch.bfloat16),
    "inference-mode": torch.inference_mode,
}


def get_settings():
    precisions = [backend.fp32_precision for backend in (*OPERATIONS, BACKENDS.cudnn.conv)]
    return precisions, torch.is_autocast_enabled("cpu"), torch.get_default_dtype()


def compute_outputs():
    agent, obs = load_agent("radial", "MountainCar-v0"), np.float32([[-0.5, 0.01], [0.1, -0.03]])
    with agent.inference_mode("cpu") as q_function:
        assert get_settings() == (["ieee"] * 4, False, torch.float32)
        outputs = [op(q_function, obs, [0, 1]) for op in (Attack(0.01), Certificate(0.01))]
    return [agent.q_values(obs), agent.differentiable, agent.fingerprint(), *outputs]


@pytest.mark.parametrize("name", SETTINGS)
def test_a_global_setting_changes_no_result_and_is_restored(name):
    expected, default_settings = compute_outputs(), get_settings()
    with SETTINGS[name]():
        user_settings = get_settings()
        np.testing.assert_equal(compute_outputs(), expected)
        assert get_settings() == user_settings
    assert get_settings() == default_settings


def test_tracing_works_under_a_precision_setting_and_restores_it():
    default_settings = get_settings()
    with use_precision(BACKENDS, "ieee"):
        assert wrap_agent(torch.nn.Linear(4, 2), "CartPole-v1").network.architecture.hidden == ()
    assert get_settings() == default_settings


def test_settings_are_restored_after_an_error():
    agent, expected = load_agent("radial", "MountainCar-v0"), get_settings()
    with patch.object(agent.network, "function", side_effect=KeyError), pytest.raises(KeyError):
        agent.q_values(np.zeros((1, 2), np.float32))
    assert get_settings() == expected


def test_a_network_built_under_a_float64_default_is_wrapped():
    obs = np.float32([[0.1, 0.2, 0.0, -0.1]])
    with use_default_dtype(torch.float64):
        network = torch.nn.Sequential(torch.nn.Linear(4, 2))
        expected = network(torch.from_numpy(obs).double()).detach()
        for q in (network, lambda x: network(x)):
            actual = wrap_agent(q, "CartPole-v1").q_values(obs)
            np.testing.assert_allclose(actual, expected, atol=1e-6)
