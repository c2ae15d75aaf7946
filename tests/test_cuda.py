"""The GPU against the CPU. These are skipped where torch finds no GPU."""

import numpy as np
import pytest
import torch
from training_helpers import flatten_weights, train_until_interrupted

from diagnostics import check_values, evaluate, substitution_curves
from diagnostics.robustness.rank_changes import RankChanges
from osf import explain
from q_agents import load_agent, use_ieee_float32
from q_agents.robustness.attacks import Attack
from q_agents.robustness.certificates import AdvantageBounds, Certificate
from rl_simulator import Runner
from robust_training import METHODS, configure, train
from robust_training.plan import plan_run
from robust_training.trainer import open_trainer

GPU = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def compute_weight_change(agent, config, device):
    """Return the change of the weights in a run from `agent`, and the run's mean loss."""
    with open_trainer(plan_run(config, agent, None, None), device, core_count=2) as trainer:
        while trainer.steps < config.steps:
            trainer.run_iteration()
        trainer.raise_if_diverged()
    mean_loss = trainer.learner.running_means.read_means()["loss"]
    return flatten_weights(trainer.agent) - flatten_weights(agent), mean_loss


@pytest.mark.parametrize(
    ("game", "method", "solver"),
    [*(("BankHeist", method, "ibp") for method in METHODS), ("Pong", "sa-dqn", "crown-ibp")],
)
def test_gpu_updates_equal_cpu_updates(game, method, solver):
    """ε rises from zero and the target network is updated, on the same random numbers."""
    agent = load_agent("vanilla", game)
    # With random actions, uniform replay and no subsample, both devices learn from the same data.
    same_data = {"explore_start": 1, "explore_end": 1, "priority_exponent": 0, "robust_batch": None}
    short = {"steps": 160, "envs": 4, "batch_size": 16, "target_period": 32, "ramp_start": 0.35}
    config = configure(
        method=method, init=agent, solver=solver, precision="float32", **same_data, **short
    )
    with use_ieee_float32():
        cpu, cpu_loss = compute_weight_change(agent, config, "cpu")
        gpu, gpu_loss = compute_weight_change(agent, config, GPU)
    assert (gpu - cpu).norm() < 0.02 * cpu.norm()
    assert gpu_loss == pytest.approx(cpu_loss, rel=0.01)


@pytest.mark.parametrize(
    ("method", "solver"),
    [*((method, "ibp") for method in METHODS), ("sa-dqn", "crown-ibp"), ("orp", "pgd")],
)
def test_a_bfloat16_update_does_not_synchronise(method, solver):
    settings = {"steps": 400, "envs": 4, "ramp_start": 0, "ramp_end": 1, "l1_decay": 0.01}
    agent = load_agent("vanilla", "Pong")
    config = configure(method=method, init=agent, solver=solver, **settings)
    with open_trainer(plan_run(config, agent, None, None), GPU) as trainer:
        while not trainer.updates:
            trainer.run_iteration()
        torch.cuda.set_sync_debug_mode("error")
        try:
            trainer.learner.update(trainer.draw_update_inputs(), lambda: None)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        trainer.raise_if_diverged()


@pytest.mark.parametrize(("method", "solver"), [("radial", "ibp"), ("orp", "pgd")])
def test_an_interrupted_run_resumes(tmp_path, method, solver):
    settings = {"steps": 800, "solver": solver, "centring": True, "final_episodes": 1}
    config = configure("CartPole-v1", method, **settings)
    train_until_interrupted(config, tmp_path / "resumed", 400, device=GPU)
    runs = [train(config, tmp_path / name, device=GPU) for name in ("resumed", "uninterrupted")]
    torch.testing.assert_close(*(flatten_weights(run.agent) for run in runs), atol=1e-4, rtol=0)


def test_a_run_moves_between_devices(tmp_path):
    config = configure("CartPole-v1", "radial", steps=800, final_episodes=1)
    train_until_interrupted(config, tmp_path, 320)
    train_until_interrupted(config, tmp_path, 560, device=GPU)
    steps = []
    train(config, tmp_path, progress=lambda step, *_: steps.append(step))
    assert steps[0] == 560 + config.envs


@pytest.mark.parametrize(
    ("operation", "tolerance"),
    [
        *(
            (kind(1 / 255, b), 1e-3)
            for kind in (Certificate, AdvantageBounds)
            for b in ("ibp", "crown-ibp")
        ),
        *((Attack(1 / 255, kind), 0.01) for kind in ("pgd", "pgd-strong", "noise")),
        (RankChanges(1 / 255), 0),
    ],
    ids=str,
)
def test_attacks_and_bounds_agree(operation, tolerance):
    agent = load_agent("radial", "BankHeist")
    obs = np.array([agent.reference_simulator.reset(seed) for seed in (3, 20)])
    outputs = []
    for device in ("cpu", GPU):
        with agent.inference_mode(device) as q_function:
            outputs.append(operation(q_function, obs, [0, 1]).astype(float))
    np.testing.assert_allclose(*outputs, atol=tolerance)


@pytest.mark.parametrize(
    ("diagnostic", "options"),
    [
        (evaluate, {"episodes": 3, "certify": True}),
        (substitution_curves, {"episodes": 3, "omega": [0.2]}),
        (check_values, {"episodes": 2}),
        (explain, {"state": (-0.15, 0), "counterfactuals": 500}),
    ],
)
def test_diagnostics_agree(diagnostic, options):
    agent = load_agent("radial", "MountainCar-v0")
    cpu, gpu = (
        diagnostic(agent, runner=Runner(1, device), **options).rows.select_dtypes("number")
        for device in ("cpu", GPU)
    )
    np.testing.assert_allclose(cpu.astype(float), gpu.astype(float), atol=1e-3)
