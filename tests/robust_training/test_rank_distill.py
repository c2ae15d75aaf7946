"""The terms of rank-distill against hand-computed values, and its effect on a trained agent."""

import sys

import numpy as np
import pytest
import torch
from torch import tensor
from training_helpers import make_config

from diagnostics.sweep.planning import plan_sweep
from diagnostics.sweep.training import train_sweep
from q_agents import Architecture, Box, QNetwork, Relaxation, load_agent
from rl_simulator import InputError
from robust_training import (
    METHODS,
    Batch,
    build_control_config,
    build_scratch_config,
    configure,
    rank_distill,
    run,
    train,
)

TEACHER_Q = tensor([[3.0, 2.0, 0.0], [1.0, 5.0, 1.0]])


@pytest.fixture(scope="module")
def teacher():
    return load_agent("vanilla", "MountainCar-v0")


def test_the_gap_scale_is_the_mean_gap_to_the_non_greedy_actions():
    assert rank_distill.compute_gap_scale(TEACHER_Q) == pytest.approx((1 + 3 + 4 + 4) / 4)
    assert rank_distill.compute_gap_scale(tensor([[1.0, 1.5]])) == 0.5
    assert rank_distill.compute_gap_scale(torch.ones(2, 3)) > 0


def test_the_regret_loss_weights_each_violation_by_its_regret():
    # The scaled regrets are (0, 0.5, 1.5) and (2, 0, 2). The scaled leads must be 0.25.
    q = tensor([[0.0, 1.0, -4.0], [0.0, 0.0, 1.0]])
    loss = rank_distill.compute_regret_loss(q, TEACHER_Q, 2.0, margin=0.25)
    assert loss == pytest.approx((0.5 * 0.75 + 2 * 0.25 + 2 * 0.75) / 2)


def test_the_regret_loss_ignores_ties_and_limits_a_large_regret():
    q = tensor([[0.0, 9.0, 1.0]])
    assert rank_distill.compute_regret_loss(q, tensor([[5.0, 5.0, -95.0]]), 1.0, margin=0) == 2


def test_the_value_loss_targets_the_teachers_maximum():
    q = tensor([[0.0, 4.0, 0.0], [0.0, -1.0, 0.0]])  # The scaled errors are 0.5 and -3.
    loss = rank_distill.compute_value_loss(q, TEACHER_Q, tensor([1, 1]), 2.0)
    assert loss == pytest.approx((0.5**2 / 2 + 2.5) / 2)


def test_the_ranking_loss_ignores_only_the_top_gap():
    actions = tensor([0, 1])
    shifted_q = TEACHER_Q + tensor([[9.0, -2.0, -2.0], [-7.0, 0.0, -7.0]])
    assert rank_distill.compute_ranking_loss(shifted_q, TEACHER_Q, actions, 2.0) == 0
    swapped_q = tensor([[3.0, 0.0, 2.0], [1.0, 5.0, 1.0]])  # The scaled errors are -1, 1, 0 and 0.
    assert rank_distill.compute_ranking_loss(swapped_q, TEACHER_Q, actions, 2.0) == 0.5


def test_the_hinge_has_no_gradient_beyond_its_threshold():
    margins = tensor([[-1.0, 4.0], [3.0, 2.0]], requires_grad=True)
    loss = rank_distill.compute_margin_hinge(margins, 2.0, hinge=0.6)
    loss.backward()
    assert loss.item() == pytest.approx((0.5 - 0.6) / 2)
    assert margins.grad.tolist() == [[-0.25, 0], [0, 0]]


def compute_terms(config, slopes, student_biases, teacher_biases, eps):
    """Return the terms at x = 0.5 for networks Q = slopes * (2x - 1) + biases, with x in [0, 1]."""

    def build_network(biases):
        architecture = Architecture(hidden=(), dueling=False)
        network = QNetwork(architecture, (1,), len(slopes), np.zeros(1), np.ones(1))
        weights = {"layers.0.weight": tensor(slopes)[:, None], "layers.0.bias": tensor(biases)}
        network.load_state_dict(weights, strict=False)
        return network

    student, x = build_network(student_biases), tensor([[0.5]])
    function, replayed_actions = student.function(), tensor([len(slopes) - 1])
    batch = Batch(
        student, function, x, function(x), replayed_actions, torch.empty(0), torch.ones(1), eps,
        config, torch.Generator(), build_network(teacher_biases),
    )  # fmt: skip
    terms = METHODS["rank-distill"].loss(batch, **config.loss_kwargs)
    return {name: term.item() for name, term in terms.items()}


@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (100, 0), (0.01, 0), (1, -30)])
def test_the_loss_is_invariant_to_the_scale_and_offset_of_the_values(teacher, factor, offset):
    config = configure(method="rank-distill", init=teacher, kappa=0.5)
    slopes = [factor * slope for slope in (1.0, -1.0, 0.0)]
    student_biases = [factor * bias + offset for bias in (4.0, 3.0, 0.0)]
    teacher_biases = [factor * bias + offset for bias in (3.0, 2.0, 0.0)]
    # The gap scale is 2. The margin against action 1 is 1 - 2 * 2 * eps = 0.6.
    expected = {"regret": 0, "value": 0.1 * 0.5**2 / 2, "ranking": 0.25**2, "robust": -0.5 * 0.3}
    terms = compute_terms(config, slopes, student_biases, teacher_biases, eps=0.1)
    assert terms == pytest.approx(expected, rel=1e-4)


def test_with_two_actions_the_regret_term_restores_the_teachers_action(teacher):
    config = configure(method="rank-distill", init=teacher, kappa=0.5)
    terms = compute_terms(config, [1.0, -1.0], [2.0, 3.0], [2.0, 0.0], eps=0.1)
    expected = {"regret": 4 * 0.75, "value": 0.1 * 0.5**2 / 2, "ranking": 0, "robust": -0.5 * 0.3}
    assert terms == pytest.approx(expected)


def collect_greedy_observations(agent, seeds):
    simulator, observations = agent.reference_simulator, []
    with agent.inference_mode("cpu") as q_function:
        for seed in seeds:
            simulator.reset(seed)
            for _ in range(80):  # No episode reaches the goal sooner.
                observations.append(simulator.obs.copy())
                simulator.step(int(q_function(simulator.obs[None]).argmax()))
    return torch.from_numpy(np.stack(observations))


@torch.no_grad()
def compute_q_and_certified_rate(network, observations, eps):
    x, function = network.prepare(observations), network.function()
    q, box = function(x), Box.between(*network.get_perturbation_bounds(x, eps))
    margins = Relaxation.of(function, box).margins(q.argmax(1), "ibp")
    return q, (margins.amin(1) > 0).float().mean()


def test_training_raises_the_certified_rate_and_keeps_the_teachers_ranking(teacher, tmp_path):
    settings = {"steps": 6000, "learning_starts": 1000, "batch_size": 64, "learning_rate": 1e-3}
    config = configure(method="rank-distill", init=teacher, final_episodes=2, **settings)
    student = train(config, tmp_path, init=teacher).agent
    observations = collect_greedy_observations(teacher, range(1050, 1055))
    (teacher_q, initial_rate), (q, final_rate) = (
        compute_q_and_certified_rate(agent.network, observations, config.eps)
        for agent in (teacher, student)
    )
    # Rank concordance on the student's non-greedy pair, with the teacher's values as the returns.
    _, second, worst = teacher_q.gather(1, q.argsort(1, descending=True)).unbind(1)
    concordance = (second - worst).sum() / (second - worst).abs().sum()
    assert final_rate > initial_rate + 0.25
    assert concordance > 0.9
    assert student.provenance["score"] > -120


def test_a_sweep_distils_its_control(tmp_path, monkeypatch, local_runner):
    monkeypatch.setattr(sys, "path", list(sys.path))
    settings = {"steps": 200, "learning_starts": 40, "batch_size": 16, "samples_per_step": 1}
    settings |= {"final_episodes": 1, "candidates": 1}
    source = {
        "game": "MountainCar-v0",
        "seeds": [3],
        "base": {"init": "vanilla"},
        "finetune": settings,
        "variants": {"rank-distill": {}},
    }
    outcomes = train_sweep(plan_sweep(source, tmp_path), local_runner)
    control, student = (outcomes["MountainCar-v0", name, 3] for name in ("vanilla", "rank-distill"))
    assert len(outcomes) == 2 and student.provenance["init_sha256"] == control.sha256
    assert (control.provenance["seed"], student.provenance["seed"]) == (4, 5)


def test_a_sweep_of_bundled_agents_trains_no_base(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    variants = {"rank-distill": {}, "strong": {"method": "rank-distill", "kappa": 2}}
    source = {"game": "MountainCar-v0", "seeds": [0], "use_bundled": True, "variants": variants}
    (game,) = plan_sweep(source, tmp_path).games
    assert [(v.name, v.control, v.teacher, v.is_bundled) for v in game.variants] == [
        ("vanilla", None, None, True),
        ("rank-distill", "vanilla", "vanilla", True),
        ("strong", "vanilla", "vanilla", False),
    ]
    assert not game.base_runs


def test_the_recipe_distils_its_vanilla_agent_in_a_two_action_game(diag, monkeypatch):
    monkeypatch.setattr(run, "configure", lambda game, method, **_: make_config(game, method))
    monkeypatch.setattr(
        run, "build_finetune_config", lambda base, method: make_config(method=method, init=base)
    )
    diag("train", "--recipe", "--game", "CartPole-v1", "--method", "Rank_Distill", "--out", "runs")
    provenance = load_agent("runs/rank-distill").provenance
    assert provenance["method"] == "rank-distill"
    assert provenance["init_sha256"] == load_agent("runs/vanilla").sha256


def test_the_control_samples_and_explores_alike(teacher):
    control = build_control_config(configure(method="rank-distill", init=teacher))
    assert (control.priority_exponent, control.explore_end, control.loss_kwargs) == (0, 0.05, {})


def test_training_from_scratch_is_refused(teacher, tmp_path):
    with pytest.raises(InputError, match="set `init`"):
        configure("CartPole-v1", "rank-distill")
    with pytest.raises(InputError, match="set `init`"):
        build_scratch_config("CartPole-v1", "rank-distill", seed=0)
    with pytest.raises(InputError, match="set `init`"):
        train(make_config(), tmp_path / "run", loss=METHODS["rank-distill"])
    with pytest.raises(InputError, match="pass init"):
        train(configure(method="rank-distill", init=teacher), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "pgd"}, "is ibp, not pgd"),
        ({"loss_kwargs": {"regret_weight": -1}}, "finite number >= 0, got -1"),
        ({"loss_kwargs": {"regret_weight": "3%"}}, "finite number >= 0, got '3%'"),
    ],
)
def test_invalid_settings_are_refused(teacher, settings, message):
    with pytest.raises(InputError, match=message):
        configure(method="rank-distill", init=teacher, **settings)
