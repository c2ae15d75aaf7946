"""When cached results are reused, and how a bad cache is reported."""

import contextlib
import errno
import os
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import WrapperSpec
from rollout_helpers import make_episode_work
from toys import make_random_agent

from q_agents import wrap_agent
from rl_simulator import InputError, Policy, Runner, write_text


def run_with_cache(agent, episode_count, output_directory):
    """Return the results, the number of cached results, and whether any task ran."""
    reports = []
    results = Runner(1, out=output_directory, progress=lambda done, _: reports.append(done)).run(
        make_episode_work(agent, episode_count)
    )
    with sqlite3.connect(output_directory / "rows.sqlite") as db:
        return results, db.execute("SELECT count(*) FROM rows").fetchone()[0], bool(reports)


def get_scores(game, output_directory, policy=None):
    results = Runner(1, out=output_directory).run(
        make_episode_work(make_random_agent(game), 2, policy)
    )
    return [result["score"] for result in results]


def register_cartpole(monkeypatch, **changes):
    spec = replace(gymnasium.spec("CartPole-v1"), id="Edited-v0", **changes)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)


def test_results_are_reused_only_for_the_same_weights_and_protocol(tmp_path, local_runner):
    agent = make_random_agent("CartPole-v1")
    expected, stored_count, has_run = run_with_cache(agent, 5, tmp_path)
    assert (stored_count, has_run) == (5, True)
    assert run_with_cache(agent, 5, tmp_path) == (expected, 5, False)
    assert run_with_cache(agent, 8, tmp_path) == (
        local_runner.run(make_episode_work(agent, 8)),
        8,
        True,
    )
    assert run_with_cache(make_random_agent("CartPole-v1", seed=1), 5, tmp_path)[1] == 13
    assert run_with_cache(agent.with_protocol(max_steps=5), 5, tmp_path)[1] == 18


def test_results_of_a_black_box_function_are_never_reused(tmp_path):
    sign = [1]
    agent = wrap_agent(lambda obs: sign[0] * obs[:, 2:], "CartPole-v1")
    before = run_with_cache(agent, 5, tmp_path)[0]
    sign[0] = -1
    assert run_with_cache(agent, 5, tmp_path)[0] != before


def test_an_interruption_loses_no_finished_episode(tmp_path, local_runner):
    agent, finished_counts = make_random_agent("CartPole-v1"), []

    def raise_interrupt(done, total):
        if done:
            finished_counts.append(done)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Runner(1, out=tmp_path, progress=raise_interrupt).run(make_episode_work(agent, 500))
    assert run_with_cache(agent, 1, tmp_path)[1] >= finished_counts[0] > 0
    assert run_with_cache(agent, 500, tmp_path)[0] == local_runner.run(
        make_episode_work(agent, 500)
    )


def test_concurrent_runs_share_a_cache(tmp_path, local_runner):
    agents = [make_random_agent("CartPole-v1", seed) for seed in (0, 1)]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda agent: run_with_cache(agent, 300, tmp_path)[0], agents))
    assert results == [local_runner.run(make_episode_work(agent, 300)) for agent in agents]
    assert run_with_cache(agents[0], 300, tmp_path)[1:] == (600, False)


def test_a_full_disk_is_reported_and_corrupts_nothing(tmp_path, monkeypatch, local_runner):
    agent, connect = make_random_agent("CartPole-v1"), sqlite3.connect
    run_with_cache(agent, 5, tmp_path)

    def connect_with_page_limit(*args, **kwargs):
        db = connect(*args, **kwargs)
        db.execute("PRAGMA max_page_count = 4")
        return db

    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk is full"):
        patch.setattr(sqlite3, "connect", connect_with_page_limit)
        run_with_cache(agent, 400, tmp_path)
    assert run_with_cache(agent, 400, tmp_path)[0] == local_runner.run(
        make_episode_work(agent, 400)
    )


def test_a_data_file_read_inside_step_is_never_stale(tmp_path, monkeypatch):
    def make_env():
        return gymnasium.wrappers.TransformReward(
            CartPoleEnv(), lambda reward: reward * int((tmp_path / "scale").read_text())
        )

    register_cartpole(monkeypatch, entry_point=make_env)
    (tmp_path / "scale").write_text("1")
    scores = get_scores("Edited-v0", tmp_path)
    (tmp_path / "scale").write_text("10")
    assert get_scores("Edited-v0", tmp_path) == [10 * score for score in scores]


def test_spec_changes_invalidate_cached_results(tmp_path, monkeypatch):
    register_cartpole(monkeypatch)
    scores = get_scores("Edited-v0", tmp_path)
    clip = WrapperSpec("ClipReward", "gymnasium.wrappers:ClipReward", {"max_reward": 0.5})
    register_cartpole(monkeypatch, additional_wrappers=(clip,))
    assert get_scores("Edited-v0", tmp_path) == [score / 2 for score in scores]
    register_cartpole(monkeypatch, kwargs={"sutton_barto_reward": True})
    assert get_scores("Edited-v0", tmp_path) == [-1, -1]


def test_a_patched_stock_environment_is_recomputed(tmp_path, monkeypatch):
    get_scores("CartPole-v1", tmp_path)
    monkeypatch.setattr(CartPoleEnv, "step", lambda self, _: (self.state, 7.0, True, False, {}))
    assert get_scores("CartPole-v1", tmp_path) == [7, 7]


def test_a_user_policy_is_recomputed(tmp_path):
    @dataclass(frozen=True)
    class FixedLengthPolicy(Policy):
        def run_episode(self, sim, rng, counters):
            yield sim.obs
            sim.replay([0] * step_count)

    for step_count in (1, 2):
        assert get_scores("CartPole-v1", tmp_path, FixedLengthPolicy()) == [step_count] * 2


def test_a_change_to_qdiag_invalidates_cached_results(tmp_path, monkeypatch):
    agent = make_random_agent("CartPole-v1")
    run_with_cache(agent, 2, tmp_path)
    monkeypatch.setattr("rl_simulator.rollout.cache.fingerprint_qdiag", lambda: "edited")
    assert run_with_cache(agent, 2, tmp_path)[1:] == (4, True)


def test_a_corrupt_cache_gives_correct_results_or_an_input_error(tmp_path):
    work, path = make_episode_work(make_random_agent("CartPole-v1"), 60), tmp_path / "rows.sqlite"
    runner, rng = Runner(1, out=tmp_path), np.random.default_rng(0)
    expected, original = runner.run(work), path.read_bytes()
    variants = [original[:size] for size in (10, 100, 4096, 9000, len(original) - 100)]
    variants.append(original.replace(b'"score": ', b'"score":9'))
    for offset in rng.integers(len(original) - 64, size=12):
        variants.append(original[:offset] + rng.bytes(64) + original[offset + 64 :])
    for content in variants:
        path.write_bytes(content)
        try:
            assert runner.run(work) == expected
        except InputError as error:
            assert "rows.sqlite" in str(error)


def test_an_unwritable_output_directory_is_an_input_error(tmp_path, monkeypatch):
    def deny_access(**_):  # Permission bits do not stop root, which CI may run as.
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(tempfile, "TemporaryFile", deny_access)
    with pytest.raises(InputError, match="Read-only"):
        get_scores("CartPole-v1", tmp_path)
    with pytest.raises(InputError, match="Read-only"):
        write_text(tmp_path / "summary.json", "")


def test_a_foreign_database_is_an_input_error(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "rows.sqlite")) as database:
        database.execute("PRAGMA user_version = 1")
    with pytest.raises(InputError, match=r"rows\.sqlite"):
        get_scores("CartPole-v1", tmp_path)
