"""Parallel runs equal serial ones."""

import os

import pytest
from training_helpers import assert_jobs_equal_serial_runs, make_config

from rl_simulator import InputError, Runner
from robust_training import DivergedError, TrainingJob, memory, train, train_many


def test_parallel_runs_equal_serial_ones_despite_a_killed_worker(tmp_path):
    assert_jobs_equal_serial_runs(Runner(workers=2), tmp_path)


def test_a_used_directory_is_refused_before_any_training(tmp_path, local_runner):
    train(make_config(), tmp_path / "used")
    with pytest.raises(InputError, match="other settings"):
        train_many(
            [
                TrainingJob(make_config(), tmp_path / "new"),
                TrainingJob(make_config(seed=1), tmp_path / "used"),
            ],
            local_runner,
        )
    assert not (tmp_path / "new" / "agent.safetensors").exists()


def test_two_jobs_cannot_share_a_directory(tmp_path, local_runner):
    with pytest.raises(InputError, match="same output directory"):
        train_many([TrainingJob(make_config(seed=seed), tmp_path) for seed in (0, 1)], local_runner)


def test_a_diverged_job_is_returned_on_request(tmp_path, local_runner):
    config = make_config(steps=60)
    jobs = [
        TrainingJob(config, tmp_path / "diverged", loss=lambda batch: batch.td_loss() / 0),
        TrainingJob(config, tmp_path / "finished"),
    ]
    error, run = train_many(jobs, local_runner, keep_diverged=True)
    assert isinstance(error, DivergedError) and run.path.exists()
    with pytest.raises(DivergedError):
        train_many(jobs, local_runner)


def test_runs_that_do_not_fit_in_memory_together_train_one_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 10**9)
    process_id = os.getpid()

    def require_this_process(batch):
        assert os.getpid() == process_id
        return batch.td_loss()

    config = make_config(steps=60)
    jobs = [TrainingJob(config, tmp_path / name, loss=require_this_process) for name in "ab"]
    assert all(run.path.exists() for run in train_many(jobs, Runner(workers=2)))
