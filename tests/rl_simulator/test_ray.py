"""A real cluster of two nodes on loopback.

A starting Ray node queries cloud metadata addresses, even with its usage statistics off.
So this runs only where nothing but loopback exists:

    unshare --net --map-root-user sh -c 'ip link set lo up && pytest tests/rl_simulator/test_ray.py'
"""

import os
from pathlib import Path

import psutil
import pytest
from rollout_helpers import WorkerKillingTask, make_episode_work
from toys import make_random_agent
from training_helpers import assert_jobs_equal_serial_runs

from diagnostics import run_sweep
from diagnostics.substitution.policy import SubstitutionPolicy
from rl_simulator import Runner
from rl_simulator.parallel.ray_worker import connect_ray

if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
    pytest.skip("run it in a network namespace, as its docstring shows", allow_module_level=True)
ray = pytest.importorskip("ray", reason="Ray is an extra: pip install '.[ray]'")


@pytest.fixture(scope="module")
def cluster():
    from ray.cluster_utils import Cluster

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        nodes = Cluster()
        for _ in range(2):
            nodes.add_node(
                num_cpus=1,
                node_ip_address="127.0.0.1",
                include_dashboard=False,
                object_store_memory=10**8,
            )
        try:
            yield Runner(ray=nodes.address)
        finally:
            ray.shutdown()
            nodes.shutdown()


def test_results_equal_local_ones_also_when_a_worker_is_killed(cluster, local_runner, tmp_path):
    pong, cartpole = make_random_agent("Pong", max_steps=60), make_random_agent("CartPole-v1")
    work, marker_path = make_episode_work(pong, 8, SubstitutionPolicy(2, 0.3)), tmp_path / "killed"
    killing_work = [
        (cartpole, WorkerKillingTask(os.getpid(), marker_path, seed)) for seed in range(8)
    ]
    assert cluster.run(work + killing_work) == local_runner.run(
        work + make_episode_work(cartpole, 8)
    )
    assert marker_path.exists() and len(ray.nodes()) == 2


def test_training_runs_equal_local_ones_also_when_a_worker_is_killed(cluster, tmp_path):
    assert_jobs_equal_serial_runs(cluster, tmp_path)


def test_a_sweep_equals_the_local_one(cluster, local_runner, tmp_path):
    sweep = {
        "game": "MountainCar-v0",
        "seeds": [0, 1],
        "base": {"init": "vanilla"},
        "finetune": {"steps": 64, "candidates": 1, "final_episodes": 1},
        "variants": {"radial": {}},
        "measure": {"episodes": 2, "states": 4, "omega": [1]},
    }
    actual = run_sweep(sweep, tmp_path / "cluster", runner=cluster)
    expected = run_sweep(sweep, tmp_path / "local", runner=local_runner)
    assert len(actual.summary["runs"]) == 4
    assert actual.summary["variants"] == expected.summary["variants"]


def test_a_local_cluster_selects_loopback_after_an_earlier_import(monkeypatch):
    hosts = []
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "1")
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr("ray._private.worker._global_node", None)
    monkeypatch.setattr("ray._private.services.node_ip_address_from_perspective", lambda _: "LAN")
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", lambda *_, **__: hosts.append(ray.util.get_node_ip_address()))
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 1})
    connect_ray("local")
    assert hosts == ["127.0.0.1"] and os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
