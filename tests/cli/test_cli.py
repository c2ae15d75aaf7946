"""Each command end to end: its JSON, its tables, and its errors."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from toys import make_random_agent

from q_agents import save_agent

MOUNTAIN_CAR_OPTIONS = ("--game", "MountainCar-v0", "--workers", 1)


def test_help_does_not_import_the_numerical_libraries():
    script = """if True:
        import atexit, sys
        from cli import main
        libraries = {"torch", "numpy", "gymnasium", "pandas"}
        atexit.register(lambda: print(libraries & set(sys.modules), file=sys.stderr))
        main(["substitution", "--help"])"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "--omega" in result.stdout and result.stderr == "set()\n"


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        (
            "evaluate --attack pgd --eps 1/255 --certify --episodes 2",
            "agent scores mean_score steps certified_rate",
        ),
        (
            "substitution --ranks all --omega 0,0.1 --episodes 3 --tau 0",
            "agent clean_score min_score verdict curves",
        ),
        ("values --states 4 --episodes 2", "agent bias action_gap kendall_tau twin_rate"),
        (
            "osf explain --state=-0.15,0 --delta 0.1,0.5",
            "agent action hold_steps stop_reason osf_state",
        ),
        ("osf compare --queries 4 --episodes 2", "agent mean_hold_steps true_loss"),
        (
            "osf simplify --delta 0.02,0.05 --episodes 2",
            "agent policy delta mean_score steps_per_switch",
        ),
    ],
    ids=lambda value: value.split(" -")[0][:12],
)
def test_each_command_prints_its_json_and_its_tables(diag, command, keys):
    args = (*command.split(), "--agent", "vanilla", "--agent", "radial", *MOUNTAIN_CAR_OPTIONS)
    summary = diag(*args, "--json").json
    entries = summary["rows" if "simplify" in command else "agents"]
    assert {entry["agent"] for entry in entries} == {"vanilla", "radial"}
    assert all(set(keys.split()) <= set(entry) for entry in entries)
    assert {Path(file).suffix for file in summary["files"] if Path(file).stat().st_size} == {
        ".json",
        ".csv",
        ".png",
    }
    text = diag(*args).out
    assert "Protocol: MountainCar-v0" in text and "nan" not in text.lower().split()


def test_substitution_on_a_bundled_atari_agent(diag):
    args = ("--omega", 0.5, "--episodes", 3, "--workers", 1, "--json")
    summary = diag("substitution", "--agent", "RADIAL", "--game", "bank_heist", *args).json
    ((agent,), (pair,)) = summary["agents"], summary["domination"]
    assert agent["clean_score"] > 1000 and [curve["rank"] for curve in agent["curves"]] == [
        2,
        "worst",
    ]
    assert pair["tau"] == pytest.approx(abs(agent["curves"][1]["auc"] - agent["curves"][0]["auc"]))
    with Path(summary["files"][1]).open() as file:
        assert sum(int(row["steps"]) for row in csv.DictReader(file)) == summary["steps"]


def test_environment_arguments_and_formats(diag):
    args = ("--env-kwarg", "goal_velocity=1", "--format", "svg,md", "--episodes", 1, "--json")
    summary = diag("evaluate", "--agent", "vanilla", *MOUNTAIN_CAR_OPTIONS, *args).json
    assert summary["agents"][0]["mean_score"] == -200  # The car cannot reach that velocity.
    assert [Path(path).suffix for path in summary["files"]] == [".json", ".csv", ".svg", ".md"]


def test_linear_mdp(diag):
    assert diag("linear-mdp", "--eps", "1/10", "--json").json[
        "overestimation_factor"
    ] == pytest.approx(80)
    assert "outside the theorem's range" in diag("linear-mdp", "--eps", 0.9).out


def test_train_then_evaluate_a_custom_environment(diag, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_environment.py").write_text(
        "import gymnasium\nprint('hello')\n"
        "gymnasium.register('Mine-v0', 'toys:Ring', max_episode_steps=9)"
    )
    game = ("--game", "my_environment:Mine-v0")
    trained = diag(
        "train", *game, "--method", "orp", "--steps", "2e2", "--eps", "1/255", "--json"
    ).json
    assert trained["steps"] == 200 and trained["steps_per_second"] > 0
    assert (
        diag("evaluate", "--agent", "runs/Mine-v0/orp", *game, "--json").json["agents"][0]["steps"]
        == 270
    )
    assert (
        diag("train", "--init", trained["path"], "--steps", 100, "--json").json["total_steps"]
        == 300
    )
    repeated = diag("train", *game, "--method", "orp", "--steps", 300)
    assert repeated.status == 2 and "steps was 200, now 300" in repeated.err


def test_markup_and_formulas_in_an_agent_name_are_literal(diag):
    name = "=[bold]$x^$"
    save_agent(make_random_agent("CartPole-v1"), f"{name}.safetensors")
    result = diag(
        "substitution",
        "--agent",
        f"{name}.safetensors",
        "--omega",
        1,
        "--episodes",
        2,
        "--out",
        "o",
    )
    assert f"{name} on CartPole-v1" in result.out and "second-best is the worst" in result.out
    assert Path("o/substitution.csv").read_text().splitlines()[1].startswith(f"'{name},")
    assert json.loads(Path("o/substitution.json").read_text())["agents"][0]["agent"] == name


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("substitution --agent radial --game BankHiest", "Did you mean BankHeist?"),
        ("substitution --agent radail --game BankHeist", "Did you mean radial?"),
        ("substitution --agent radial", "--game, one of: BankHeist"),
        (
            "substitution --agent radial --game Krull",
            "diag train --recipe --game Krull --method radial",
        ),
        ("substitution --agent radial --game BankHeist --ranks 7", "Use 2 to 6"),
        ("substitution --agent radial --game BankHeist --omega 0.1,50", "Did you mean 0.5?"),
        ("substitution --agent radial --game BankHeist --omega 0,-0.1", "from 0 to 1"),
        ("substitution --agent radial --game BankHeist --episodes many", "--episodes"),
        ("substitution --agent radial --game BankHeist --workers 0", "at least 1"),
        ("evaluate --agent radial --game BankHeist --device gpu", "Use cpu, cuda"),
        ("evaluate --agent radial --game BankHeist --protocol stack=4", "under this protocol"),
        ("evaluate --agent radial --game BankHeist --protocol sticky", "KEY=VALUE"),
        ("evaluate --agent radial --game nowhere:Env-v0", "cannot import 'nowhere'"),
        ("osf explain --agent radial --game MountainCar-v0 --state=1,2,3", "2 values, got 3"),
        ("train --game Pendulum-v1", "discrete actions"),
        ("train --game Pong --method radail", "Did you mean radial?"),
        ("train --game Pong --recipe --steps 5", "--recipe fixes"),
        ("train --game Pong --config missing.toml", "cannot read missing.toml"),
        ("evaluate --agent radial --game MountainCar-v0 --format pgn", "Did you mean png?"),
        ("evaluate --agent radial --game MountainCar-v0 --env-kwarg goal=1", "goal"),
        ("sweep missing.toml", "cannot read missing.toml"),
        ("linear-mdp --eps 0", "above 0"),
        ("substitutoin", "substitution"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(diag, args, expected):
    result = diag(*args.split())
    assert (result.status, result.out, result.err.count("\n")) == (
        2,
        "",
        1,
    ) and expected in result.err
    assert not list(Path().iterdir())


def test_a_hold_of_zero_steps_is_explained(diag):
    args = (
        "osf",
        "explain",
        "--agent",
        "vanilla",
        *MOUNTAIN_CAR_OPTIONS,
        "--state=-0.390252,-0.034947",
        "--delta",
    )
    assert "the OSF state is the query itself" in diag(*args, "0.1").out
    assert "the query itself" not in diag(*args, "0.5").out
