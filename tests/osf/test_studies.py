"""The studies: their sweep files, running them in parts, and their stored results."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from cli.markdown import write_tables
from diagnostics import Estimate, Sweep
from diagnostics.sweep import api, training
from diagnostics.sweep.config import HELD_OUT_SEED
from diagnostics.sweep.planning import plan_sweep
from osf import load_stored_results, reproduce
from osf.studies import designs, running
from q_agents import load_agent
from rl_simulator import Runner
from robust_training import recipe

RESULTS = Path(__file__).parents[2] / "results"
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "data/sweep-0.1.0"
TOY_SWEEP = """
game = "CartPole-v1"
seeds = [0, 1]
measure = { episodes = 2 }
variants = { sa-dqn = {}, orp = {} }
"""


@pytest.fixture
def toy_study(tmp_path, monkeypatch):
    """Replaces the `seeds` study by a sweep without training or rollouts. Returns its file."""

    def make_agents(plan, _):
        return {
            ("CartPole-v1", variant.name, seed): replace(
                plan.games[0].initial_agents[seed],
                provenance={"bias": len(variant.name) / (1 + seed)},
            )
            for variant, seed, _ in plan.games[0].runs
        }

    def measure_agent(agent, *_):
        return {"bias": Estimate(agent.provenance["bias"])}

    path = tmp_path / "sweeps/seeds/BankHeist.toml"
    path.parent.mkdir(parents=True)
    path.write_text(TOY_SWEEP)
    monkeypatch.setattr(designs, "SWEEP_DIRECTORY", tmp_path / "sweeps")
    monkeypatch.setattr(api, "train_sweep", make_agents)
    monkeypatch.setattr(api, "estimate_work", lambda *_: SimpleNamespace(describe=str))
    monkeypatch.setattr(api, "_measure_agent", measure_agent)
    monkeypatch.setattr(Sweep, "save_figures", lambda *_: [])
    return path


def test_a_study_is_redrawn_from_its_stored_files(diag, monkeypatch):
    files = diag("reproduce", "Linear_MDP", "--json").json["files"]
    drawn = {path: path.read_bytes() for path in map(Path, files) if path.suffix in (".png", ".md")}
    for path in drawn:
        path.unlink()
    monkeypatch.setattr(designs, "solve_linear_mdps", None)
    diag("reproduce", "linear-mdp", "--redraw")
    assert len(drawn) == 2 and {path: path.read_bytes() for path in drawn} == drawn


def test_the_overview_plots_each_agents_certified_rate_and_concordance():
    stored = load_stored_results("counterfactuality", games=["MountainCar-v0"], out=RESULTS)
    results = {result.name: result for _, result in stored}
    plot = designs.STUDIES["counterfactuality"].plot
    (ax,) = plot(list(results.values())).axes
    markers, names = ax.get_legend_handles_labels()
    assert names == ["vanilla", "sa-dqn", "radial", "orp", "rank-distill"]
    assert [tuple(marker.get_xydata()[0]) for marker in markers] == [
        (scores["certified_rate"], values["rank_concordance"])
        for scores, values in zip(
            *(results[name].summary["agents"] for name in ("evaluation", "values")), strict=True
        )
    ]
    without_pairs = results["values"].estimates.model_copy(update={"pairs": []})
    old_values = replace(results["values"], estimates=without_pairs)
    assert plot([results["evaluation"], old_values]) is None


def test_a_study_measures_the_bundled_agents(diag, monkeypatch):
    monkeypatch.setattr(designs, "_MOUNTAIN_CAR_QUERIES", designs._MOUNTAIN_CAR_QUERIES[:1])
    files = diag("reproduce", "osf", "--game", "MountainCar-v0", "--workers", 1, "--json").json
    assert files["files"][0] == str(Path("results/osf/MountainCar-v0/query-1/explanation.json"))
    paths = (files["files"][0], RESULTS.parent / files["files"][0])
    actual, expected = (json.loads(Path(path).read_bytes())["agents"][0] for path in paths)
    assert actual["hold_steps"] == expected["hold_steps"]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("tradeoff", "Did you mean trade-off?"),
        ("seeds --game Pong", "Its games: BankHeist"),
        ("seeds --redraw", "run it first"),
        ("seeds --agent radail", "Did you mean radial?"),
        ("seeds --training-seed 3", "only 0, 1, 2"),
        ("trade-off --agent radial-eps-x0.2", "unknown BankHeist agent"),
        ("osf --agent vanilla", "only a sweep (seeds, rank-distill, exploration, trade-off)"),
        ("seeds --redraw --agent orp", "every stored agent"),
    ],
)
def test_bad_input(diag, args, expected):
    result = diag("reproduce", *args.split())
    assert result.status == 2 and expected in result.err


def test_studies_use_initial_states_that_selected_no_checkpoint():
    (agent,) = designs.load_study_agents("BankHeist", ["radial"])
    seeds = [agent.protocol.get_canonical_seed(HELD_OUT_SEED + k) for k in range(30)]
    assert seeds == list(range(60, 90))


@pytest.mark.parametrize(
    "path", sorted(designs.SWEEP_DIRECTORY.glob("*/*.toml")), ids=lambda p: p.parts[-2]
)
def test_a_sweep_file_describes_its_stored_result(path, tmp_path):
    plan = plan_sweep(path, tmp_path)
    (game,) = plan.games
    stored = Sweep.load(RESULTS / path.parent.name / path.stem / "sweep.json").estimates
    assert [game.settings] == stored.games
    assert (plan.config.measure.episodes, plan.config.measure.seed) == (
        stored.episodes,
        stored.seed,
    )
    assert [(run.variant.name, run.variant.control, run.training_seed) for run in game.runs] == [
        (run.variant, run.control, run.training_seed) for run in stored.runs
    ]


@pytest.mark.parametrize(
    ("study", "names", "seed"),
    [
        ("seeds", ["sa-dqn", "radial", "orp"], 1),
        ("trade-off", ["radial", "radial-eps-x5", "sa-dqn-kappa-x0.25", "sa-dqn-kappa-x4"], 0),
    ],
)
def test_the_stored_runs_are_reused(tmp_path, monkeypatch, local_runner, study, names, seed):
    shutil.copytree(RESULTS / "bases", tmp_path / "runs")
    monkeypatch.setattr("robust_training.parallel.execute_run", None)
    plan = plan_sweep(designs.SWEEP_DIRECTORY / study / "BankHeist.toml", tmp_path / "runs")
    part = replace(plan, games=[plan.games[0].select_runs(names, [seed])])
    agents = training.train_sweep(part, local_runner)
    assert {name for _, name, _ in agents} == {"base", "vanilla", *names}
    is_bundled = (
        agents["BankHeist", "radial", seed].sha256 == load_agent("radial", "BankHeist").sha256
    )
    assert is_bundled == (seed == 0)


def test_a_sweep_run_in_parts_equals_the_whole(diag, toy_study):
    command = ("reproduce", "seeds", "--workers", 1, "--json")
    whole = diag(*command, "--out", "whole").json["files"]
    for part in (
        "--agent SA_DQN",
        "--training-seed 1 --agent orp",
        "--training-seed 0 --agent orp",
    ):
        files = diag(*command, *part.split()).json["files"]
    contents = [Path(path).read_bytes() for path in files]
    assert len(files) == 3 and contents == [Path(path).read_bytes() for path in whole]

    toy_study.write_text(TOY_SWEEP.replace("episodes = 2", "episodes = 3"))
    result = diag(*command, "--training-seed", 0, "--agent", "vanilla")
    assert result.status == 2 and "episodes was 2, now 3" in result.err
    assert contents == [Path(path).read_bytes() for path in files]


def test_parts_that_end_together_keep_each_others_runs(tmp_path, monkeypatch, toy_study):
    barrier, lock = threading.Barrier(2, timeout=60), threading.Lock()

    def execute_and_wait(plan, runner):
        with lock:
            sweep = api.execute_sweep(plan, runner)
        barrier.wait()
        return sweep

    def run_part(seed):
        options = {"out": tmp_path, "runs": tmp_path / "runs", "runner": Runner(workers=1)}
        reproduce("seeds", agents=["vanilla"], training_seeds=[seed], **options)

    monkeypatch.setattr(running, "execute_sweep", execute_and_wait)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_part, range(2)))
    ((_, stored),) = load_stored_results("seeds", out=tmp_path)
    assert stored.rows["training_seed"].tolist() == [0, 1]


def test_a_sweep_of_format_1_opens_whole_and_redraws(diag):
    shutil.copytree(FORMAT_1_DIRECTORY, "results/seeds/BankHeist")
    stored = json.loads((FORMAT_1_DIRECTORY / "sweep.json").read_bytes())
    sweep = Sweep.load(FORMAT_1_DIRECTORY / "sweep.json")
    for actual, expected in zip(sweep.summary["agents"], stored["agents"], strict=True):
        assert {key: actual[key] for key in expected} == expected
    rows = pd.read_csv(FORMAT_1_DIRECTORY / "sweep.csv")
    pd.testing.assert_frame_equal(
        sweep.merge_runs(sweep, rows["agent"][:4]).rows[rows.columns], rows
    )

    files = diag("reproduce", "seeds", "--redraw", "--format", "tex", "--json").json["files"]
    assert [Path(path).name for path in files] == ["sweep.png", "sweep.tex", "sweep.md"]


@pytest.mark.parametrize("game", ["BankHeist", "Pong", "MountainCar-v0"])
def test_a_run_from_scratch_has_the_selection_and_decay_of_its_control(game):
    control = recipe.build_finetune_config(load_agent("vanilla", game), "vanilla")
    scratch = recipe.build_scratch_config(game, "sa-dqn", seed=0)
    for key in ("candidates", "candidate_episodes", "final_episodes", "l1_decay", "half"):
        assert getattr(scratch, key) == getattr(control, key)


@pytest.mark.parametrize("study", designs.STUDIES)
def test_the_published_pages_are_those_of_the_stored_results(study, tmp_path):
    stored = list(load_stored_results(study, out=RESULTS))
    assert stored
    for path, result in stored:
        actual = write_tables(result, tmp_path / "page.md").read_text(encoding="utf-8")
        expected = path.with_suffix(".md").read_text(encoding="utf-8")
        assert actual == expected, f"Run: diag reproduce {study} --redraw"
