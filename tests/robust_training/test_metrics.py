"""TensorBoard logging and the metrics callback."""

import csv
import shutil
import sys

import pytest
import torch
from toys import make_random_agent
from training_helpers import flatten_weights, make_config, train_until_interrupted

from rl_simulator import InputError
from robust_training import train
from robust_training.metrics import compute_certified_fraction
from robust_training.plan import plan_run
from robust_training.trainer import open_trainer


def read_scalars(run_directory):
    """Return each tag's (step, value) pairs, as TensorBoard reads them."""
    module = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    events = module.EventAccumulator(str(run_directory / "tensorboard")).Reload()
    return {
        tag: [(event.step, event.value) for event in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


def zero_weights(agent):
    """A callback that modifies its argument, which must be a copy."""
    norm = flatten_weights(agent).norm().item()
    for parameter in agent.network.parameters():
        parameter.zero_()
    return {"weight_norm": norm, "undefined": None}


def test_events_equal_the_curve_after_a_resume_and_leave_the_weights_unchanged(tmp_path):
    pytest.importorskip("tensorboard")
    config = make_config(method="sa-dqn", steps=120, robust_batch=4)
    directory, options = tmp_path / "run", {"tensorboard": True, "metrics": zero_weights}
    train_until_interrupted(config, directory, 45, **options)
    shutil.copy(directory / "resume.npz", tmp_path)
    train_until_interrupted(config, directory, 90, **options)
    shutil.copy(tmp_path / "resume.npz", directory)  # As after a kill: steps logged, but not saved.
    run = train(config, directory, **options)

    scalars, rows = read_scalars(directory), list(csv.DictReader(run.curve.read_text().split()))
    assert [step for step, _ in scalars["eps"]] == list(range(3, 121, 3))
    tags = {"loss": "loss/total", "loss_td": "loss/td", "loss_robust": "loss/robust"}
    for column in (*tags, "score", "mean_q", "eps", "certified_fraction", "weight_norm"):
        expected = {int(row["step"]): float(row[column]) for row in rows if row[column]}
        assert expected and dict(scalars[tags.get(column, column)]) == pytest.approx(expected)
    assert "undefined" not in scalars
    assert scalars["weight_norm"][-1][1] == pytest.approx(flatten_weights(run.agent).norm().item())
    unlogged = train(config, tmp_path / "unlogged").agent
    assert torch.equal(flatten_weights(run.agent), flatten_weights(unlogged))


@pytest.mark.parametrize(("eps", "expected"), [(1e-7, 1), (1, 0)])
def test_the_certified_fraction_uses_the_final_radius(eps, expected):
    init = make_random_agent("MountainCar-v0")
    config = make_config("MountainCar-v0", "radial", init=init, eps=eps, ramp_start=0.5)
    with open_trainer(plan_run(config, init, None, None)) as trainer:
        trainer.run_iteration()
        assert trainer.eps == 0 and compute_certified_fraction(trainer) == expected


def test_a_missing_tensorboard_is_reported_before_training(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    with pytest.raises(InputError, match=r"qdiag\[tensorboard\]"):
        train(make_config(), tmp_path, tensorboard=True)
    assert not list(tmp_path.iterdir())


def test_a_metric_cannot_replace_a_built_in_column(tmp_path):
    with pytest.raises(InputError, match="'score'"):
        train(make_config(), tmp_path, metrics=lambda agent: {"score": 1})
