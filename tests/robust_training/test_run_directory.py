"""A run's files are written atomically, under a lock, and never overwritten."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from training_helpers import lock_directory, make_config, train_until_interrupted

from rl_simulator import InputError
from robust_training import train
from robust_training.run_directory import RunDirectory


def test_a_kill_during_a_save_keeps_the_previous_state(tmp_path):
    directory = RunDirectory(tmp_path)
    directory.save_state({"step": 1, "weights": np.ones(3)})
    script = """if True:
        import os, sys, numpy
        from robust_training.run_directory import RunDirectory
        numpy.savez = lambda path, **_: (path.write_bytes(b"half"), os._exit(9))
        RunDirectory(sys.argv[1]).save_state({"step": 2})"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 9
    assert directory.load_state()["step"] == 1


def test_a_finished_run_is_never_overwritten(tmp_path):
    before = train(make_config(), tmp_path).path.read_bytes()
    assert train(make_config(), tmp_path).path.read_bytes() == before
    with pytest.raises(
        InputError, match=r"a finished run with other settings \(seed was 0, now 1\)"
    ):
        train(make_config(seed=1), tmp_path)
    assert (tmp_path / "agent.safetensors").read_bytes() == before


def test_two_runs_cannot_share_a_directory(tmp_path):
    with lock_directory(tmp_path, make_config()), pytest.raises(InputError, match="another run"):
        train(make_config(), tmp_path)


def test_a_finished_run_waits_for_another_reader(tmp_path):
    first = train(make_config(), tmp_path)
    with ThreadPoolExecutor() as pool, lock_directory(tmp_path, make_config()):
        second = pool.submit(train, make_config(), tmp_path)
        wait([second], timeout=0.5)
    assert second.result().agent.fingerprint() == first.agent.fingerprint()


@pytest.mark.parametrize("file_name", ["run.json", "resume.npz"])
@pytest.mark.parametrize("fraction", [0, 0.5])
def test_a_truncated_file_is_reported_and_left_unchanged(tmp_path, file_name, fraction):
    train_until_interrupted(make_config(), tmp_path)
    path = tmp_path / file_name
    content = path.read_bytes()[: int(path.stat().st_size * fraction)]
    path.write_bytes(content)
    with pytest.raises(InputError, match=file_name):
        train(make_config(), tmp_path)
    assert path.read_bytes() == content


def test_an_unwritable_output_directory_is_an_input_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write to"):
        train(make_config(), tmp_path / "file" / "run")
    finished = train(make_config(steps=30), tmp_path / "finished")
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permission bits do not apply to root.
    with pytest.raises(InputError, match="read-only"):
        train(make_config(), tmp_path / "new")
    assert train(make_config(steps=30), tmp_path / "finished").path == finished.path


def test_a_tilde_is_expanded_and_workers_are_capped(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "run.toml").write_text("seed = 7")
    run = train(make_config(file="~/run.toml", steps=30, final_episodes=1), "~/run", workers=500)
    assert (run.path.parent, run.agent.provenance["seed"]) == (tmp_path / "run", 7)
    assert run.agent.provenance["threads"] <= max(os.cpu_count(), 2)
