"""An interrupted run resumes bit-exactly, also from an earlier release's files."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from training_helpers import flatten_weights, lock_directory, make_config, train_until_interrupted

from q_agents import load_agent
from rl_simulator import InputError
from robust_training import configure, train
from robust_training.run_directory import RunDirectory

VERSION_0_1_RUNS = Path(__file__).parents[1] / "data" / "runs-0.1.0"


@pytest.mark.parametrize(
    ("game", "method", "solver"),
    [
        ("Pong", "vanilla", "ibp"),
        ("Pong", "sa-dqn", "crown-ibp"),
        ("Pong", "orp", "pgd"),
        ("CartPole-v1", "radial", "ibp"),
        ("CartPole-v1", "sa-dqn", "pgd"),
        ("CartPole-v1", "orp", "ibp"),
    ],
)
def test_resuming_after_sigint_is_bit_exact(tmp_path, game, method, solver):
    config = make_config(
        game, method, solver=solver, ramp_end=0.4, candidates=3, candidate_spacing=0.25
    )
    uninterrupted = train(config, tmp_path / "uninterrupted").agent
    train_until_interrupted(config, tmp_path / "resumed", interrupt_step=240)
    reported_steps = []
    resumed = train(
        config, tmp_path / "resumed", progress=lambda step, *_: reported_steps.append(step)
    ).agent
    assert reported_steps[0] == 243 and torch.equal(
        flatten_weights(resumed), flatten_weights(uninterrupted)
    )
    assert not (tmp_path / "resumed" / "resume.npz").exists()


def test_a_run_from_before_a_setting_existed_resumes_at_its_default(tmp_path):
    config = make_config()
    train_until_interrupted(config, tmp_path, interrupt_step=1)
    directory, settings = RunDirectory(tmp_path), json.loads((tmp_path / "run.json").read_text())
    state = directory.load_state()
    del settings["centring"], settings["candidate_episodes"], state["trainer"]["means"]
    directory.save_state(state)
    (tmp_path / "run.json").write_text(json.dumps(settings))
    with pytest.raises(InputError, match="centring was False, now True"):
        train(config.replace(centring=True), tmp_path)
    resumed, uninterrupted = (
        train(config, out).agent for out in (tmp_path, tmp_path / "uninterrupted")
    )
    assert torch.equal(flatten_weights(resumed), flatten_weights(uninterrupted))


def test_stored_settings_override_the_recipe(tmp_path):
    config = make_config(
        "Pong", protocol={"crop_top": None, "max_steps": 50}, seed=3, centring=False
    )
    train_until_interrupted(config, tmp_path, interrupt_step=1)
    with pytest.raises(InputError, match=r"protocol.crop_top was None, now 31\).*`config="):
        train(config.replace(protocol=config.protocol.replace(crop_top=31)), tmp_path)
    with pytest.raises(InputError, match=r"protocol.rows was None, now \[0, 44\]"):
        train(config.replace(protocol=config.protocol.replace(rows="0:44")), tmp_path)
    assert configure(file=tmp_path / "run.json") == config
    for text in ("", "[]", '{"steps": 5}', '{"format": 1, "init": null, "protocol": 3}'):
        (tmp_path / "other.json").write_text(text)
        with pytest.raises(InputError, match="Other settings are TOML"):
            configure("Pong", file=tmp_path / "other.json")


def test_a_stored_run_without_a_crop_ignores_the_crop_of_the_recipe(tmp_path):
    config = make_config("Freeway", protocol={"columns": None})
    with lock_directory(tmp_path, config):
        assert "columns" not in (tmp_path / "run.json").read_text()
    assert configure("Freeway").protocol.columns
    assert configure(file=tmp_path / "run.json") == config


@pytest.mark.parametrize("name", ["orp", "user-loss"])
def test_a_run_stored_by_version_0_1_resumes(tmp_path, name):
    runs = shutil.copytree(VERSION_0_1_RUNS, tmp_path / "runs")
    base = train(configure(file=runs / "base/run.json"), runs / "base")
    assert base.path.read_bytes() == (VERSION_0_1_RUNS / "base/agent.safetensors").read_bytes()
    config, steps = configure(file=runs / name / "run.json", init=base.agent), []
    run = train(config, runs / name, init=base.agent, progress=lambda step, *_: steps.append(step))
    expected = load_agent(runs / f"{name}-finished")
    assert steps[0] == 62
    assert torch.allclose(flatten_weights(run.agent), flatten_weights(expected), atol=1e-5)


def test_a_finished_run_without_the_digest_of_its_loss_is_not_reused(tmp_path):
    run = shutil.copytree(VERSION_0_1_RUNS / "user-loss-finished", tmp_path / "run")
    base = load_agent(VERSION_0_1_RUNS / "base")
    with pytest.raises(InputError, match="no digest of its loss"):
        train(configure(file=run / "run.json", init=base), run, init=base)
