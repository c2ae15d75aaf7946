"""Whole sweeps at a small size: training, measuring, resuming and extending."""

import hashlib
import sys
import tomllib
from pathlib import Path

import cloudpickle
import pytest
from toys import compute_ring_q_values, make_random_agent, make_table_agent

import robust_training.parallel
from diagnostics import run_sweep
from diagnostics.sweep import api
from diagnostics.sweep.grid import merge_settings
from q_agents import load_agent, save_agent
from rl_simulator import InputError
from robust_training import build_finetune_config, configure, train

SMALL_RUN = {
    "steps": 32,
    "envs": 2,
    "samples_per_step": 1,
    "batch_size": 4,
    "candidates": 1,
    "final_episodes": 1,
}
MEASURE = {"episodes": 2, "states": 4, "omega": [1], "min_score": -100}
RING_SWEEP = {
    "game": "Ring-v0",
    "seeds": [0, 1],
    "base": SMALL_RUN | {"network": {"hidden": [8]}, "protocol": {"gamma": 0.1, "max_steps": 4}},
    "finetune": SMALL_RUN,
    "variants": {"radial": {}},
    "measure": MEASURE,
}
SWEEP_FILE = """
game = "toys:Ring-v0"
seeds = [0]
base = { init = "agent.safetensors" }
finetune = { steps = 32, envs = 2, batch_size = 64, candidates = 1, final_episodes = 1 }
measure = { episodes = 2, states = 4, omega = [1], min_score = -100 }

[variants.mine]
method = "sweep_losses:scaled_loss"
loss_kwargs = { weight = [0.5] }
"""
LOSS_SOURCE = """
def scale(loss, weight):
    return weight * loss

def scaled_loss(batch, weight):
    return scale(batch.td_loss(), weight)
"""


@pytest.fixture(autouse=True)
def isolate_imports_and_shorten_trials(monkeypatch):
    monkeypatch.setattr("robust_training.throughput._TRIAL_SECONDS", 0.001)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("sweep_losses", None)


@pytest.fixture
def trained_paths(monkeypatch):
    """The directories of the runs that this process trains, as `<game>/<variant>`."""
    paths, execute_run = [], robust_training.parallel.execute_run

    def record_run(plan, directory, *args, **options):
        paths.append(f"{directory.parent.name}/{directory.name}")
        return execute_run(plan, directory, *args, **options)

    monkeypatch.setattr(robust_training.parallel, "execute_run", record_run)
    return paths


def nan_loss(batch):
    return batch.td_loss() * float("nan")


def test_a_sweep_equals_the_same_steps_by_hand(tmp_path, local_runner):
    sweep = run_sweep(RING_SWEEP | {"seeds": [1]}, tmp_path / "runs", runner=local_runner)
    base = train(configure("Ring-v0", seed=1, **RING_SWEEP["base"]), tmp_path / "base").agent
    agents = [
        train(build_finetune_config(base, method, **SMALL_RUN), tmp_path / method, init=base).agent
        for method in ("vanilla", "radial")
    ]
    for run, agent in zip(sweep.estimates.runs, agents, strict=True):
        assert load_agent(run.path).fingerprint() == agent.fingerprint()
        assert run.sha256 == hashlib.sha256(Path(run.path).read_bytes()).hexdigest()


def test_a_planted_ranking_and_bias_are_measured(tmp_path, local_runner, monkeypatch):
    q_values = compute_ring_q_values()
    inverted = (
        2 * q_values.max(1, keepdims=True)
        - q_values
        - 100 * (q_values < q_values.max(1, keepdims=True))
    )
    outcomes = {}
    for seed in (0, 1):
        outcomes["Ring-v0", "vanilla", seed] = make_table_agent(q_values + seed)
        outcomes["Ring-v0", "radial", seed] = make_table_agent(inverted + 3 * seed)
    monkeypatch.setattr(api, "train_sweep", lambda *_: outcomes)
    control, variant = run_sweep(RING_SWEEP, tmp_path, runner=local_runner).estimates.agents
    assert (control.rank_concordance.value, variant.rank_concordance.value) == (1, -1)
    assert variant.rank_concordance_difference.value == -2
    assert (variant.bias.value, variant.bias_change.value) == pytest.approx((1.5, 1), abs=1e-3)
    assert variant.clean_score_change.value == 0


def test_only_new_and_interrupted_runs_are_trained(tmp_path, local_runner, trained_paths):
    def raise_interrupt(done, total):
        if len(trained_paths) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        runner = type(local_runner)(workers=1, progress=raise_interrupt)
        run_sweep(RING_SWEEP | {"seeds": [0]}, tmp_path, runner=runner)
    assert trained_paths == ["Ring-v0/base", "Ring-v0/vanilla"]
    first = run_sweep(RING_SWEEP | {"seeds": [0]}, tmp_path, runner=local_runner)
    assert trained_paths[2:] == ["Ring-v0/radial"]

    extended = merge_settings(RING_SWEEP, {"variants": {"nan": {"method": nan_loss}}})
    second = run_sweep(extended, tmp_path, runner=local_runner)
    new_paths = ["Ring-v0/nan", *(f"Ring-v0-seed1/{name}" for name in ("vanilla", "radial", "nan"))]
    assert trained_paths[3:] == ["Ring-v0-seed1/base", *new_paths]
    assert second.estimates.runs[:2] == first.estimates.runs
    assert [agent.divergences for agent in second.estimates.agents] == [0, 0, 2]

    changed = merge_settings(RING_SWEEP, {"variants": {"radial": {"kappa": 0.25}}})
    with pytest.raises(InputError, match=r"kappa was .*, now 0\.25"):
        run_sweep(changed | {"seeds": [0, 1, 2]}, tmp_path, runner=local_runner)
    assert len(trained_paths) == 8


def test_a_faulty_loss_is_refused_before_the_base_is_trained(tmp_path, local_runner):
    variants = {"mine": {"method": lambda batch: batch.q}}
    with pytest.raises(InputError, match="must be a scalar"):
        run_sweep(RING_SWEEP | {"variants": variants}, tmp_path / "runs", runner=local_runner)
    assert not (tmp_path / "runs").exists()


def test_the_command_finds_the_agent_and_the_loss_beside_the_file(diag, trained_paths):
    save_agent(make_random_agent("Ring-v0", gamma=0.1, max_steps=4), "project/agent.safetensors")
    Path("project/sweep_losses.py").write_text(LOSS_SOURCE)
    Path("project/study.toml").write_text(SWEEP_FILE)
    command = ("sweep", "project/study.toml", "--workers", 1)
    assert "Estimated time" in diag(*command, "--dry-run").out and not Path("diag-out").exists()

    result = diag(*command, "--format", "pdf", "--json")
    assert result.err.startswith("Plan: 2 runs")
    assert [run["variant"] for run in result.json["runs"]] == ["vanilla", "mine-weight=0.5"]
    assert {Path(path).name for path in result.json["files"]} == {
        *(f"sweep.{suffix}" for suffix in ("json", "csv", "pdf", "md", "tex")),
        "sweep-measures.pdf",
    }
    trained = load_agent(result.json["runs"][1]["path"])
    assert trained.provenance["settings"]["loss_kwargs"] == {"weight": 0.5}

    pickled_loss = cloudpickle.dumps(sys.modules["sweep_losses"].scaled_loss)
    assert b"td_loss" in pickled_loss  # A worker needs no copy of the module.

    # Another loss in the same module leaves the finished runs valid.
    del sys.modules["sweep_losses"]
    Path("project/sweep_losses.py").write_text(f"def other(b): return b.td_loss()\n{LOSS_SOURCE}")
    Path("project/study.toml").write_text(f"{SWEEP_FILE}[variants.b]\nmethod='sweep_losses:other'")
    assert "Δ concordance" in diag(*command).out and trained_paths[2:] == ["Ring-v0/b"]

    # The larger sweep replaced the first result, and the smaller one does not replace it in turn.
    Path("project/study.toml").write_text(SWEEP_FILE)
    assert Path(diag(*command, "--json").json["files"][0]).name == "sweep_2.json"


def test_the_paper_sweep_runs_at_a_small_size(tmp_path, local_runner):
    path = Path(__file__).parents[2] / "examples/counterfactuality_paper.toml"
    small_run = {"steps": 16, "envs": 1, "batch_size": 2, "samples_per_step": 0.5}
    small_run |= {"candidates": 1, "candidate_episodes": 1, "final_episodes": 1}
    changes = {
        "game": "Freeway",
        "seeds": [0],
        "base": small_run | {"protocol": {"max_steps": 4}},
        "finetune": small_run,
        "measure": {"episodes": 1, "states": 1, "omega": [1], "protocol": {"gamma": 0.01}},
    }
    config = merge_settings(tomllib.loads(path.read_text(encoding="utf-8")), changes)
    runs = run_sweep(config, tmp_path, runner=local_runner).estimates.runs
    assert [run.variant for run in runs if run.control] == ["sa-dqn", "radial", "orp"]
    assert all(run.certified_rate.value is not None for run in runs)
    assert load_agent(runs[-1].path).network.architecture.conv[0] == (32, 8, 4)
