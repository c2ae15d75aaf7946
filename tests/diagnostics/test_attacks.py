"""Built-in attacks against closed forms, and users' own attacks."""

import functools
import importlib
import pickle
import random
import sys
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from toys import make_random_agent, make_table_agent

from diagnostics import evaluate
from q_agents import wrap_agent
from q_agents.robustness.attacks import Attack
from q_agents.robustness.user_attacks import UserAttack
from rl_simulator import InputError, Runner

Q_TABLE = np.array([[1.0, 0.9, 0.5], [0, 3, -3], [-3, -3, 3], [0, 0, 0]])
ATTACK_SOURCE = """
def attack(q_function, obs, lower, upper):
    return {}
"""


def run_user_fgsm(q_function, obs, lower, upper):
    obs.requires_grad_()
    q_values = q_function(obs)
    F.cross_entropy(q_values, q_values.argmax(1)).backward()
    return torch.where(obs.grad > 0, upper, torch.where(obs.grad < 0, lower, obs))


def sample_uniformly(q_function, obs, lower, upper):
    fractions = torch.rand_like(obs) + np.random.rand() + random.random()
    return torch.lerp(lower, upper, fractions % 1)


def compute_attacked_q_values(agent, attack, obs):
    with agent.inference_mode("cpu") as q_function:
        return attack(q_function, obs, list(range(len(obs))))[:, 1]


@pytest.fixture(scope="module")
def mountain_car_agent():
    return make_random_agent("MountainCar-v0", max_steps=15)


@pytest.mark.parametrize(
    ("kind", "expected_input"), [("fgsm", [0.8, 0.2, 0.2, 0]), ("pgd-worst", [0.8, 0, 0.2, 0])]
)
def test_attacks_reach_the_hand_computed_corner(kind, expected_input):
    """In state 0, input 1 favors the second-best action, and input 2 the worst."""
    obs = np.eye(4, dtype=np.float32)[:1]
    actual = compute_attacked_q_values(make_table_agent(Q_TABLE), Attack(0.2, kind), obs)
    assert actual[0] == pytest.approx(expected_input @ Q_TABLE, abs=1e-6)


@pytest.mark.parametrize("game", ["Pong", "MountainCar-v0"])
def test_a_users_fgsm_equals_the_built_in_one(game):
    agent = make_random_agent(game)
    obs = agent.reference_simulator.reset(0)[None]
    actual, expected = (
        compute_attacked_q_values(agent, Attack(0.02, kind), obs)
        for kind in (UserAttack("fgsm", run_user_fgsm), "fgsm")
    )
    assert actual == pytest.approx(expected, abs=1e-5)
    assert not np.allclose(actual, agent.q_values(obs), atol=1e-4)


def test_an_attack_gets_frames_in_pixel_units():
    agent, calls = make_random_agent("Pong"), []
    shape = agent.reference_simulator.reset(0)[None].shape
    obs = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)

    def record_arguments(q_function, *tensors):
        calls.append([tensor.numpy().copy() for tensor in tensors])
        return tensors[0].numpy()

    compute_attacked_q_values(agent, Attack(2 / 255, UserAttack("a", record_arguments)), obs)
    for actual, offset in zip(calls[0], (0, -2, 2), strict=True):
        assert np.allclose(actual, np.clip(obs.astype(float) + offset, 0, 255))


def test_a_random_attack_is_repeatable_for_any_batch_and_worker_count(mountain_car_agent):
    def run_attack(workers, episodes):
        options = {"eps": 0.3, "episodes": episodes, "runner": Runner(workers)}
        rows = evaluate(mountain_car_agent, attacks=sample_uniformly, **options).rows
        return rows.loc[rows["test"] == "sample_uniformly", "trace"].tolist()

    states = random.getstate(), np.random.get_state()[1].copy(), torch.get_rng_state()
    expected = run_attack(1, 6)
    assert len(set(expected)) == 6
    assert run_attack(1, 2) == expected[:2] and run_attack(2, 6) == expected
    assert states[0] == random.getstate() and (states[1] == np.random.get_state()[1]).all()
    assert states[2].equal(torch.get_rng_state())


def test_an_attack_with_its_own_generator_gets_a_warning(mountain_car_agent, local_runner, caplog):
    def attack(q_function, obs, lower, upper):
        return torch.lerp(lower, upper, np.random.default_rng().random())

    evaluate(mountain_car_agent, attacks=attack, episodes=1, runner=local_runner)
    assert "not repeatable" in caplog.text


def test_an_edited_attack_is_not_served_from_the_cache(diag, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    options = "--game MountainCar-v0 --agent vanilla --eps 0.5 --episodes 2 --out out --workers 1"
    flipped_rates = []
    for expression in ("obs", "lower"):
        (tmp_path / "edited_attack.py").write_text(ATTACK_SOURCE.format(expression))
        result = diag("evaluate", "--attack", "edited_attack:attack", "--json", *options.split())
        del sys.modules["edited_attack"]
        assert result.json["agents"][0]["test"] == "edited_attack:attack"
        flipped_rates.append(result.json["agents"][0]["flipped_rate"])
    assert flipped_rates[0] == 0 < flipped_rates[1]


def test_a_worker_needs_no_copy_of_the_attacks_module(tmp_path, monkeypatch):
    (tmp_path / "moved_attack.py").write_text(ATTACK_SOURCE.format("upper"))
    monkeypatch.syspath_prepend(tmp_path)
    payload = pickle.dumps(UserAttack("moved", importlib.import_module("moved_attack").attack))
    (tmp_path / "moved_attack.py").unlink()
    del sys.modules["moved_attack"]
    assert pickle.loads(payload).function(*range(4)) == 3
    assert pickle.loads(payload) is pickle.loads(payload)


def test_attacks_get_unique_names_and_run_on_a_numpy_agent(local_runner):
    def noise(q_function, obs, lower, upper, fraction):
        return torch.lerp(lower, upper, fraction).numpy()

    agent = wrap_agent(lambda obs: np.tanh(obs[:, 2:]), "CartPole-v1")
    attacks = [*(functools.partial(noise, fraction=f) for f in (0.0, 1.0)), "noise"]
    result = evaluate(agent, attacks=attacks, episodes=1, runner=local_runner)
    assert result.table["test"].tolist() == ["clean", "noise-2", "noise-3", "noise"]


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        (lambda q, obs, lower, upper: upper + 1e-4, "ε-ball"),
        (lambda q, obs, lower, upper: upper.add_(1), "ε-ball"),
        (lambda q, obs, lower, upper: obs - 0.1, "allows 0 to 0.1"),
        (lambda q, obs, lower, upper: obs * torch.nan, "NaN"),
        (lambda q, obs, lower, upper: obs[0], r"shape \(4,\); expected \(1, 4\)"),
        (lambda q, obs, lower, upper: None, "returned NoneType"),
        (lambda obs: obs, r"function of \(q_function, obs, lower, upper\)"),
        (lambda q, obs, lower, upper, lock=threading.Lock(): obs, "cannot be sent"),  # noqa: B008
        ("math:pi", "must be a function"),
        ("no_such_module:attack", "cannot find the attack"),
    ],
)
def test_an_invalid_attack_raises_input_error(attack, message):
    with pytest.raises(InputError, match=message):
        evaluate(make_table_agent(Q_TABLE), attacks=attack, eps=0.1, episodes=1)
