"""Saving, writing by hand, validating and scoring reference sets."""

from dataclasses import replace

import numpy as np
import pytest
from tabular_mdp import STATE_COUNT, compute_q_values, make_agent, swap_second_and_worst

from diagnostics import ReferenceSet, check_values, make_reference_metrics, score_reference
from diagnostics.values import array_files
from q_agents import load_agent
from rl_simulator import InputError, Simulator

EXACT = compute_q_values()
REVERSED = swap_second_and_worst(EXACT, range(STATE_COUNT))
ARRAYS = {
    "observations": np.eye(len(EXACT))[:STATE_COUNT],
    "returns": EXACT[:STATE_COUNT],
    "episode_ids": np.arange(STATE_COUNT) % 8,
}


@pytest.fixture(scope="module")
def saved(local_runner, tmp_path_factory):
    path = tmp_path_factory.mktemp("reference") / "set.npz"
    agents = [load_agent(name, "MountainCar-v0") for name in ("vanilla", "radial")]
    return agents, path, check_values(agents, states=15, save_reference=path, runner=local_runner)


def test_a_saved_set_reproduces_the_scores_without_a_step(saved, monkeypatch):
    agents, path, values = saved
    monkeypatch.delattr(Simulator, "step")
    actual, expected = score_reference(agents, path).estimates, values.estimates
    assert (actual.pairs, actual.costliest_states) == (expected.pairs, expected.costliest_states)
    assert [agent.relation for agent in actual.agents] == ["source", "source"]
    assert not any("descendant" in note for note in actual.notes)
    metrics = make_reference_metrics(path)(agents[1])
    assert metrics == {"rank_concordance": pytest.approx(expected.agents[1].rank_concordance.value)}
    with np.load(path) as file:
        assert [file[name].shape for name in ARRAYS] == [(30, 2), (30, 3), (30,)]


def test_the_relation_to_the_source_agents_is_reported(saved):
    (vanilla, _), path, _ = saved
    sibling = load_agent("sa-dqn", "MountainCar-v0")
    agents = [
        replace(sibling, name="child", provenance={"settings": {}, "init": vanilla.provenance}),
        replace(sibling, name="by-digest", provenance={"init_sha256": vanilla.sha256}),
        sibling,
        replace(sibling, name="other", provenance={"settings": {"seed": 7}, "init": None}),
    ]
    actual = score_reference(agents, path).estimates
    relations = [agent.relation for agent in actual.agents]
    assert relations == ["descendant", "descendant", "same-base", "unrelated"]
    assert "agents: sa-dqn." in actual.notes[0] and "agents: other." in actual.notes[1]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"observations": np.arange(STATE_COUNT)},
        {"observations": ARRAYS["observations"].astype(bool)[:, None]},
        {"episode_ids": [[f"run{index % 8}"] for index in range(STATE_COUNT)]},
        {"returns": ARRAYS["returns"].astype(np.float32), "unused": [{"pickled": 1}]},
    ],
)
def test_a_users_file_needs_only_three_arrays(tmp_path, changes):
    np.savez(tmp_path / "own.npz", **ARRAYS | changes)
    actual = score_reference([make_agent(EXACT), make_agent(REVERSED)], tmp_path / "own.npz")
    assert actual.table["rank_concordance"].tolist() == pytest.approx([1, -1])
    assert actual.estimates.pairs[0].verdict == "degraded"
    assert "Not known to be a descendant" in actual.estimates.notes[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"returns": EXACT[:STATE_COUNT, :3]}, "'returns' has 3 actions, and the agent 4"),
        ({"returns": EXACT[:STATE_COUNT, 0]}, r"shape \(states, actions\)"),
        ({"returns": np.nan * EXACT[:STATE_COUNT]}, "'returns' holds NaN"),
        ({"observations": np.zeros((STATE_COUNT, 5))}, r"shape \(5,\), but table takes \(28,\)"),
        ({"observations": ARRAYS["observations"][1:]}, "'returns' has 24 states"),
        ({"observations": 255 * ARRAYS["observations"]}, "outside the observation bounds"),
        ({"observations": np.arange(STATE_COUNT) + 9}, "indices from 0 to 27"),
        ({"episode_ids": [0, 1]}, r"'episode_ids' must have shape \(24,\)"),
        ({"episode_ids": np.array([{}] * STATE_COUNT)}, "Python objects"),
        ({"episode_ids": None, "episode_id": [0]}, "no array 'episode_ids'.*episode_id"),
    ],
)
def test_a_wrong_array_is_named(tmp_path, changes, message):
    arrays = {name: array for name, array in (ARRAYS | changes).items() if array is not None}
    np.savez(tmp_path / "own.npz", **arrays)
    with pytest.raises(InputError, match=message):
        score_reference(make_agent(EXACT), tmp_path / "own.npz")


def test_frames_must_be_raw_pixels():
    agent = load_agent("vanilla", "BankHeist")
    frames = np.random.default_rng(0).integers(256, size=(4, 1, 84, 84), dtype=np.uint8)

    def score(observations):
        arrays = {"returns": np.arange(24).reshape(4, 6), "episode_ids": range(4)}
        return ReferenceSet.load({"observations": observations, **arrays}).score(agent)

    assert score(frames) == score(frames[:, 0].astype(float))
    with pytest.raises(InputError, match="raw pixels"):
        score(frames / 255)


def test_another_protocol_is_named(saved):
    (vanilla, _), path, _ = saved
    with pytest.raises(InputError, match=r"gamma \(0.98 in the set, 0.5 in the agent\)"):
        score_reference(vanilla.with_protocol(gamma=0.5), path)
    with pytest.raises(InputError, match=r"game \(MountainCar-v0 in the set, Layered-v0"):
        score_reference(make_agent(EXACT), path)


def test_unreadable_and_oversized_files_are_refused(saved, tmp_path, monkeypatch):
    content = saved[1].read_bytes()
    for name, data in {"empty": b"", "truncated": content[:300], "text": b"a,b\n"}.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(InputError, match=r"not an \.npz file"):
            ReferenceSet.load(tmp_path / name)
    with pytest.raises(InputError, match="no such file"):
        ReferenceSet.load(tmp_path / "missing.npz")
    monkeypatch.setattr(array_files, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="the limit is"):
        ReferenceSet.load(saved[1])
