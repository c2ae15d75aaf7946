"""Runners with worker processes: equal results, failures and limits."""

import importlib
import os
import subprocess
import sys
import threading

import psutil
import pytest
from rollout_helpers import WorkerKillingTask, make_episode_work
from toys import make_random_agent

from diagnostics.substitution.policy import SubstitutionPolicy
from q_agents import wrap_agent
from q_agents.robustness.attacks import Attack
from q_agents.robustness.policies import AttackedPolicy
from rl_simulator import InputError, Runner, get_core_count, import_object, make_episode_seeds
from rl_simulator.parallel.local_worker import LocalWorker


def test_results_do_not_depend_on_the_worker_count(local_runner):
    agent = make_random_agent("Pong", max_steps=40)
    work = make_episode_work(agent, 30, SubstitutionPolicy(2, 0.3)) + make_episode_work(
        agent, 4, AttackedPolicy(Attack(0.01))
    )
    expected = local_runner.run(work)
    for _ in range(2):  # The second time, the worker is already running, so it gets jobs.
        assert Runner(workers=2).run(work) == expected


def test_a_killed_worker_is_replaced(tmp_path, local_runner):
    agent, marker_path = make_random_agent("CartPole-v1"), tmp_path / "killed"
    work = [(agent, WorkerKillingTask(os.getpid(), marker_path, seed)) for seed in range(200)]
    assert Runner(workers=2).run(work) == local_runner.run(make_episode_work(agent, 200))
    assert marker_path.exists()


def test_a_script_needs_no_main_guard_and_a_kill_leaves_no_worker(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""if True:
        import os
        from diagnostics import evaluate
        from q_agents import wrap_agent
        from rl_simulator import Runner
        parent = os.getpid()
        def q(obs):
            if os.getpid() != parent:
                print("worker", flush=True)
            return obs[:, 2:]
        evaluate(wrap_agent(q, "CartPole-v1"), episodes=100_000, runner=Runner(workers=2))""")
    with subprocess.Popen([sys.executable, script], stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert line == "worker\n" and children
    alive = psutil.wait_procs(children, timeout=15)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


def test_an_unpicklable_agent_is_an_input_error():
    lock = threading.Lock()
    agent = wrap_agent(lambda obs: lock and obs[:, 2:], "CartPole-v1")
    with pytest.raises(InputError, match=r"Runner\(workers=1\)"):
        Runner(workers=2).run(make_episode_work(agent, 4))


def test_too_many_episodes_are_refused():
    with pytest.raises(InputError, match="limit for one run is 300,000"):
        make_episode_seeds(10**12, 0)


def test_the_worker_count_is_capped():
    assert Runner(workers=500)._get_worker_factory(1000)[1] == max(get_core_count(), 2)


def test_a_reused_worker_has_the_current_import_path_and_directory(tmp_path, monkeypatch):
    worker = LocalWorker()
    pid = worker.call(os.getpid)
    worker.release(reusable=True)
    (tmp_path / "late_module.py").write_text("VALUE = 7\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    worker = LocalWorker()
    assert worker.call(os.getpid) == pid and worker.call(os.getcwd) == str(tmp_path)
    assert worker.call(import_object, "late_module:VALUE", "model") == 7
    worker.release(reusable=True)


def test_a_worker_runs_the_edited_version_of_a_reloaded_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for value in (1, 22):
        (tmp_path / "edited_module.py").write_text(f"def get_value():\n    return {value}\n")
        module = importlib.reload(importlib.import_module("edited_module"))
        worker = LocalWorker()
        assert worker.call(module.get_value) == value
        worker.release(reusable=True)
