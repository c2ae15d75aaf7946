"""A run that exceeds the memory limit is refused before it allocates anything."""

import logging

import pytest
from toys import TINY_CNN, make_random_agent
from training_helpers import make_config

from rl_simulator import InputError
from robust_training import memory, train


def test_the_memory_estimate_is_logged_and_enforced(tmp_path, caplog, monkeypatch):
    with caplog.at_level(logging.INFO, "qdiag"):
        train(make_config(), tmp_path / "small")
    assert "Memory: up to" in caplog.text
    with pytest.raises(InputError, match=r"replay_size needs 7\d\d\d\d\.\d GB"):
        train(make_config("Pong", steps=10**10, replay_size=10**10), tmp_path / "large")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"network": {"hidden": [10**6, 10**6]}}, r"\[network\] needs"),
        ({"network": {"hidden": [10**6]}, "batch_size": 65_536}, "batch_size"),
        ({"steps": 10**8, "replay_size": 10**8}, r"replay_size needs 4\.1 GB.* is 2\.0 GB"),
    ],
)
@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [
        ("0::/pod/job", "pod/memory.max"),
        ("4:memory:/pod/job\n0::/", "memory/memory.limit_in_bytes"),
    ],
)
def test_the_container_memory_limit_applies(
    tmp_path, monkeypatch, membership, limit_file, settings, cause
):
    (tmp_path / limit_file).parent.mkdir()
    (tmp_path / limit_file).write_text("2000000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    with pytest.raises(InputError, match=cause):
        train(make_config(**settings), tmp_path / "run")


def test_the_parameter_count_matches_torch():
    network = make_random_agent("Pong").network
    count, _ = memory.count_network_elements(TINY_CNN, network.obs_shape, network.n_actions)
    assert count == sum(parameter.numel() for parameter in network.parameters())
