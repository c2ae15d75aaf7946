"""Digests of user code and environments."""

import functools
import importlib
import subprocess
import sys
import threading

import numpy as np
from toys import Ring

from rl_simulator import Protocol, fingerprint_code, fingerprint_environment


def test_fingerprints_cover_closures_arguments_and_large_arrays():
    def make_loss(weights):
        return lambda batch, scale=1: scale * weights @ batch

    weights = np.zeros(5000)
    edited = np.where(np.arange(5000) == 2500, 1.0, 0.0)
    losses = [make_loss(weights), make_loss(edited), lambda batch: batch, lambda batch: -batch]
    losses += [functools.partial(losses[0], scale=scale) for scale in (1, 2)]
    digests = [fingerprint_code(loss) for loss in losses]
    assert None not in digests and len(set(digests)) == len(losses)
    assert fingerprint_code(make_loss(weights.copy())) == digests[0]
    assert fingerprint_code(make_loss(threading.Lock())) is None


def test_fingerprints_cover_lazy_transitive_imports_and_repeat_across_processes(
    tmp_path, monkeypatch
):
    (tmp_path / "lazy_loss.py").write_text(
        "def loss(x):\n    import lazy_helper\n    return x in {'a', 'b', 'c'}\n"
    )
    (tmp_path / "lazy_helper.py").write_text("from lazy_constants import SCALE\n")
    (tmp_path / "lazy_constants.py").write_text("SCALE = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    loss = importlib.import_module("lazy_loss").loss
    digest = fingerprint_code(loss)
    script = "import lazy_loss, rl_simulator; print(rl_simulator.fingerprint_code(lazy_loss.loss))"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.strip() == digest
    (tmp_path / "lazy_constants.py").write_text("SCALE = 2\n")
    assert fingerprint_code(loss) not in (digest, None)


def test_an_environment_fingerprint_covers_the_files_that_it_names(tmp_path):
    def make_env():
        env = Ring()
        env.data_path = tmp_path / "data.csv"
        return env

    digests = []
    for content in ("1", "1", "2"):
        (tmp_path / "data.csv").write_text(content)
        digests.append(fingerprint_environment(Protocol(game="custom", max_steps=5), make_env))
    assert None not in digests and digests[0] == digests[1] != digests[2]
