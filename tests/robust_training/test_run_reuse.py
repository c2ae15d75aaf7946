"""A stored run is reused or resumed only if everything that it depends on is unchanged."""

import functools
import json
import subprocess
import sys
import threading

import gymnasium
import pytest
import torch
from toys import make_random_agent
from training_helpers import flatten_weights, make_config, scale_td_loss, train_until_interrupted

from q_agents import load_agent
from rl_simulator import InputError
from robust_training import TrainingJob, configure, train, train_many

LOSS_SOURCE = """
def get_scale():
    return {scale}

def compute_loss(batch):
    return get_scale() * batch.td_loss()
"""


class ScaledLoss:
    def __init__(self, scale):
        self.scale = scale

    def __call__(self, batch):
        return self.scale * batch.td_loss()


def compile_loss(scale):
    namespace = {"__name__": "__main__"}
    exec(LOSS_SOURCE.format(scale=scale), namespace)
    return namespace["compute_loss"]


def make_scaled_env(scale):
    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformReward(env, lambda reward: scale * reward)


@pytest.mark.parametrize(
    ("argument", "create", "message"),
    [
        ("loss", compile_loss, "its loss, .* has changed"),
        ("loss", ScaledLoss, "its loss, .* has changed"),
        ("loss", lambda scale: functools.partial(scale_td_loss, scale=scale), "its loss"),
        ("env", lambda scale: functools.partial(make_scaled_env, scale), "its environment"),
        ("init", lambda seed: make_random_agent("CartPole-v1", seed), "init was"),
    ],
)
def test_a_changed_dependency_is_refused(tmp_path, local_runner, argument, create, message):
    config = make_config(steps=120, init=create(1) if argument == "init" else None)
    train_until_interrupted(config, tmp_path, **{argument: create(1)})
    with pytest.raises(InputError, match=f"unfinished run.*{message}"):
        train(config, tmp_path, **{argument: create(2)})
    stored = train(config, tmp_path, **{argument: create(1)}).path.read_bytes()
    with pytest.raises(InputError, match=f"a finished run.*{message}"):
        train_many([TrainingJob(config, tmp_path, **{argument: create(2)})], local_runner)
    (run,) = train_many([TrainingJob(config, tmp_path, **{argument: create(1)})], local_runner)
    assert run.path.read_bytes() == stored


def test_a_loss_without_a_fingerprint_trains_but_is_not_reused(tmp_path, local_runner):
    lock = threading.Lock()

    def compute_loss(batch):
        with lock:
            return batch.td_loss()

    train_many([TrainingJob(make_config(steps=60), tmp_path, loss=compute_loss)], local_runner)
    with pytest.raises(InputError, match="its loss cannot be checked"):
        train(make_config(steps=60), tmp_path, loss=compute_loss)


def test_an_unchanged_loss_resumes_in_a_new_process(tmp_path, monkeypatch):
    (tmp_path / "resumable_loss.py").write_text(LOSS_SOURCE.format(scale=2))
    monkeypatch.syspath_prepend(tmp_path)
    config = make_config(method="resumable_loss:compute_loss", steps=120)
    train_until_interrupted(config, tmp_path / "run")
    script = "from robust_training import *; train(configure(file='run/run.json'), 'run')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = train(config, tmp_path / "uninterrupted").agent
    assert torch.equal(flatten_weights(load_agent(tmp_path / "run")), flatten_weights(expected))


def test_loss_kwargs_are_recorded_and_checked_on_resume(tmp_path):
    train_until_interrupted(make_config(loss_kwargs={"scale": 2}), tmp_path, loss=scale_td_loss)
    assert json.loads((tmp_path / "run.json").read_text())["loss_kwargs"] == {"scale": 2}
    with pytest.raises(InputError, match=r"loss_kwargs\.scale was 2, now 3"):
        train(make_config(loss_kwargs={"scale": 3}), tmp_path, loss=scale_td_loss)
    resumed = train(configure(file=tmp_path / "run.json"), tmp_path).agent
    expected = train(make_config(), tmp_path / "expected", loss=ScaledLoss(2)).agent
    assert torch.equal(flatten_weights(resumed), flatten_weights(expected))
    assert resumed.provenance["settings"]["loss_kwargs"] == {"scale": 2}
