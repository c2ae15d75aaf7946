import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import make_random_agent

from q_agents import (
    Agent,
    Architecture,
    Box,
    Certifier,
    QNetwork,
    Relaxation,
    import_auto_lirpa,
    run_pgd,
)
from q_agents.robustness.attacks import Attack
from q_agents.robustness.certificates import AdvantageBounds, Certificate
from rl_simulator import InputError, Protocol

REFERENCE_PATH = Path(__file__).parents[1] / "data" / "lirpa_bounds.npz"
requires_lirpa = pytest.mark.skipif(
    importlib.util.find_spec("auto_LiRPA") is None, reason="needs auto_LiRPA"
)
METHODS = ["ibp", "crown-ibp", pytest.param("crown", marks=requires_lirpa)]
PIXELS = np.array(0), np.array(255)


@pytest.fixture(scope="module")
def reference():
    """A random CNN with bounds computed by auto_LiRPA 0.7.1."""
    stored = {key: torch.from_numpy(value) for key, value in np.load(REFERENCE_PATH).items()}
    architecture = Architecture(conv=((4, 8, 4), (6, 4, 2), (6, 3, 1)), hidden=(24,), dueling=False)
    network = QNetwork(architecture, (1, 84, 84), 5, *PIXELS).requires_grad_(False)
    for layer, number in zip(network.layers, (0, 2, 4, 7, 9), strict=True):
        weight = stored[f"layer{number}_weight"]
        if number == 7:
            weight = weight.view(24, 6, 49).transpose(1, 2).flatten(1)
        layer.load_state_dict({"weight": weight, "bias": stored[f"layer{number}_bias"]})
    x = network.prepare(stored["pixels"])
    torch.testing.assert_close(network.function()(x), stored["q"], atol=1e-5, rtol=1e-5)
    return (
        stored,
        network.function(),
        Box.between(*network.get_perturbation_bounds(x, float(stored["eps"]))),
    )


def assert_matches_reference(stored, name, outputs, margins):
    is_other_action = torch.arange(5) != stored["best"][:, None]
    expected = (
        stored[f"{name}_q_lower"],
        stored[f"{name}_q_upper"],
        stored[f"{name}_margin_lower"][is_other_action],
    )
    torch.testing.assert_close((*outputs, margins.flatten()), expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("method", ["ibp", "crown-ibp"])
def test_bounds_equal_auto_lirpas(reference, method):
    stored, function, box = reference
    relaxation = Relaxation.of(function, box)
    outputs, margins = (
        relaxation.outputs(function.head, method),
        relaxation.margins(stored["best"], method),
    )
    assert_matches_reference(stored, method.replace("-", "_"), outputs, margins)


@pytest.mark.parametrize("method", METHODS)
def test_certified_bounds_are_slightly_wider_than_auto_lirpas(reference, method):
    stored, function, box = reference
    certifier, name = Certifier.from_box(function, box), method.replace("-", "_")
    lower, upper = certifier.bound_advantages(method)
    margins = certifier.bound_margins(stored["best"], method).flatten()
    expected_margins = stored[f"{name}_margin_lower"][torch.arange(5) != stored["best"][:, None]]
    expected_lower, expected_upper = stored[f"{name}_q_lower"], stored[f"{name}_q_upper"]
    for allowance in (expected_lower - lower, upper - expected_upper, expected_margins - margins):
        assert 0 < allowance.min() <= allowance.max() < 0.02 * (upper - lower).max()


def test_a_missing_auto_lirpa_gives_an_install_command_that_keeps_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "auto_LiRPA", None)
    with pytest.raises(InputError, match=r"needs auto_LiRPA.*--no-deps.*graphviz appdirs tqdm"):
        import_auto_lirpa()


@pytest.mark.parametrize("method", METHODS)
@given(
    conv=st.sampled_from([(), ((3, 4, 2),)]),
    hidden=st.lists(st.integers(1, 9), max_size=2),
    dueling=st.booleans(),
    eps=st.sampled_from([1e-7, 1e-5, 1e-3]),
    offset=st.sampled_from([0, 1e3, 1e6]),
    seed=st.integers(0, 10**6),
)
def test_certificates_hold_in_float32_without_tolerance(
    method, conv, hidden, dueling, eps, offset, seed
):
    """Large biases make the rounding error of the Q-values exceed their variation in the ball."""
    torch.manual_seed(seed)
    architecture = Architecture(conv=conv, hidden=hidden, dueling=dueling)
    network = QNetwork(architecture, (1, 8, 8), 3, *PIXELS).requires_grad_(False)
    network.layers[seed % len(network.layers)].bias += offset
    obs = np.random.default_rng(seed).integers(256, size=(4, 1, 8, 8), dtype=np.uint8)
    with Agent(network, Protocol(game="custom")).inference_mode("cpu") as q_function:
        best, margin = Certificate(eps, method)(q_function, obs, []).T
        _, lower, upper = AdvantageBounds(eps, method)(q_function, obs, []).transpose(1, 0, 2)
        low, high = network.get_perturbation_bounds(q_function.prepare(obs), eps)
        for _ in range(20):
            point = torch.where(torch.rand_like(low) < 0.5, low, high)
            q = q_function.function(point).double().numpy()
            differences = q[:, :, None] - q[:, None]
            assert (differences >= lower[:, :, None] - upper[:, None]).all()
            margins = differences[np.arange(4), best.astype(int)]
            assert (margins >= margin[:, None])[np.arange(3) != best[:, None]].all()


@pytest.mark.parametrize("method", METHODS)
def test_a_margin_that_float32_rounds_to_a_tie_is_not_certified(method):
    architecture = Architecture(hidden=(), dueling=False)
    network = QNetwork(architecture, (1,), 2, np.array(-1), np.array(1))
    weights = {"weight": torch.tensor([[0.0], [0.01]]), "bias": torch.tensor([1000.0, 1000.0])}
    network.layers[0].load_state_dict(weights)
    obs, eps = np.float32([[0.5]]), 0.2495
    with Agent(network, Protocol(game="custom")).inference_mode("cpu") as q_function:
        assert q_function(np.float32([[0.5], [0.002]])).argmax(1).tolist() == [1, 0]
        assert Certificate(eps, method)(q_function, obs, [])[0, 1] <= 0
        assert Certificate(0.1, method)(q_function, obs, [])[0, 1] > 0
        _, lower, upper = AdvantageBounds(eps, method)(q_function, obs, [])[0]
    assert upper[0] >= lower[1]


CONVS = [(), ((3, 8, 4),), ((3, 5, 3), (2, 3, 2)), ((2, 4, 2), (3, 3, 1))]


@given(
    st.sampled_from(CONVS),
    st.lists(st.integers(1, 9), max_size=2),
    st.booleans(),
    st.sampled_from([0, 1 / 255, 0.1]),
    st.sampled_from(["ibp", "crown-ibp"]),
    st.integers(0, 10**6),
)
def test_bounds_contain_sampled_and_attacked_points(conv, hidden, dueling, eps, method, seed):
    torch.manual_seed(seed)
    architecture = Architecture(conv=conv, hidden=hidden, dueling=dueling, background=seed % 99)
    network = QNetwork(architecture, (2, 20, 24), 3, *PIXELS).requires_grad_(False)
    x, function = (
        network.prepare(torch.randint(256, (4, 2, 20, 24), dtype=torch.uint8)),
        network.function(),
    )
    low, high = network.get_perturbation_bounds(x, eps)
    relaxation, best = Relaxation.of(function, Box.between(low, high)), function(x).argmax(1)
    (lower, upper), margins = (
        relaxation.outputs(function.head, method),
        relaxation.margins(best, method),
    )
    direction = torch.randn(3)
    points = [torch.lerp(low, high, torch.rand_like(x).round()) for _ in range(3)]
    points.append(run_pgd(lambda z: function(z) @ direction, x, low, high, 255 * eps / 2, 5))
    for point in points:
        assert (
            (point >= 0).all()
            and (point <= 255).all()
            and (point - x).abs().max() < 255 * eps + 1e-4
        )
        q = function(point)
        assert (q >= lower - 1e-5).all() and (q <= upper + 1e-5).all()
        actual_margins = (q.gather(1, best[:, None]) - q)[torch.arange(3) != best[:, None]]
        assert (actual_margins >= margins.flatten() - 1e-5).all()
    if eps == 0:
        torch.testing.assert_close(lower, upper, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("game", "eps"), [("MountainCar-v0", 0.002), ("Breakout", 2e-6)])
@pytest.mark.parametrize("bounds", ["ibp", "crown-ibp"])
def test_a_certified_state_is_never_flipped(game, eps, bounds):
    agent = make_random_agent(game)
    sim, rng, states = agent.reference_simulator, np.random.default_rng(0), []
    sim.reset(0)
    while not sim.done_reason and len(states) < 60:
        states.append(sim.obs)
        sim.step(int(rng.integers(sim.n_actions)))
    obs, seeds = np.array(states), list(range(len(states)))
    with agent.inference_mode("cpu") as q_function:
        certified = Certificate(eps, bounds)(q_function, obs, seeds)[:, 1] > 0
        pgd_actions, strong_pgd_actions = (
            Attack(eps, kind)(q_function, obs, seeds).argmax(2) for kind in ("pgd", "pgd-strong")
        )
    flipped = strong_pgd_actions[:, 0] != strong_pgd_actions[:, 1]
    assert certified.any() and flipped.any() and not (certified & flipped).any()
    assert flipped[pgd_actions[:, 0] != pgd_actions[:, 1]].all()
