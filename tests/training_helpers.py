"""Small training runs, and the losses that several test modules share."""

import os
import signal
import tempfile
from pathlib import Path

import pytest
import torch
from toys import TINY_CNN

from robust_training import TrainingJob, configure, train, train_many
from robust_training.plan import plan_run
from robust_training.run_directory import RunDirectory

SHORT_RUN = {"steps": 400, "batch_size": 16, "samples_per_step": 2, "envs": 3, "final_episodes": 2}


def make_config(game="CartPole-v1", method="vanilla", **settings):
    """Return the settings of a run that takes a fraction of a second and wraps its replay."""
    defaults = SHORT_RUN | {"target_period": 50, "replay_size": 150}
    if game == "Pong":
        protocol = {"max_steps": 50, "sticky": 0.25}
        defaults |= {"network": TINY_CNN.model_dump(), "protocol": protocol, "centring": True}
    return configure(game, method, **(defaults | settings))


def flatten_weights(agent):
    return torch.cat([weight.detach().cpu().flatten() for weight in agent.network.parameters()])


def lock_directory(directory, config):
    dependencies = plan_run(config, None, None, None).dependencies
    return RunDirectory(directory).lock_for_run(config, dependencies)


def train_until_interrupted(config, directory, interrupt_step=60, **options):
    def send_interrupt(step, *_):
        if step >= interrupt_step:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(config, directory, progress=send_interrupt, **options)


def scale_td_loss(batch, scale):
    return scale * batch.td_loss()


def kill_first_process(batch):
    """The vanilla loss. The first process to reach it for a seed is killed."""
    marker = Path(tempfile.gettempdir(), f"qdiag-test-{batch.config.seed}")
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return batch.td_loss()


def assert_jobs_equal_serial_runs(runner, directory):
    seed = int.from_bytes(os.urandom(6))  # Names the marker; any seed must give equal weights.
    marker = Path(tempfile.gettempdir(), f"qdiag-test-{seed}")
    base = train(make_config(), directory / "base").agent
    jobs = [
        TrainingJob(
            make_config(method="training_helpers:kill_first_process", seed=seed), directory / "a"
        ),
        TrainingJob(make_config(method="radial", init=base), directory / "b", base),
    ]
    runs = train_many(jobs, runner)
    marker.unlink()
    serial_runs = (
        train(make_config(seed=seed), directory / "c"),
        train(jobs[1].config, directory / "d", init=base),
    )
    assert [run.agent.fingerprint() for run in runs] == [
        run.agent.fingerprint() for run in serial_runs
    ]
    assert runs[1].curve.read_text().startswith("step,")
    written = runs[0].path.stat().st_mtime_ns
    assert train_many(jobs, runner)[0].path.stat().st_mtime_ns == written
