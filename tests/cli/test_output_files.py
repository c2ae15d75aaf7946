"""No command loses another result, and output problems are reported before the work starts."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from q_agents import load_agent, save_agent
from rl_simulator import Runner

AGENT_OPTIONS = ("--agent", "vanilla", "--game", "MountainCar-v0", "--workers", 1)


def run_evaluate(diag, *args):
    """Return the path of the summary that `diag evaluate` writes."""
    return Path(diag("evaluate", "--workers", 1, "--json", *args).json["files"][0])


def test_other_agents_and_protocols_are_kept(diag):
    for method in ("vanilla", "radial"):
        save_agent(load_agent(method, "MountainCar-v0"), f"{method}/model.safetensors")
    runs = [("vanilla", 200), ("radial", 200), ("radial", 150), ("radial", 200)]
    paths = [
        run_evaluate(
            diag,
            f"--agent={name}/model.safetensors",
            f"--protocol=max_steps={limit}",
            "--episodes=1",
        )
        for name, limit in runs
    ]
    assert len(set(paths)) == 3 and paths[3] == paths[1]
    for path, (name, max_steps) in zip(paths, runs, strict=True):
        (agent,) = json.loads(path.read_text())["agents"]
        weights = Path(name, "model.safetensors")
        assert agent["sha256"] == hashlib.sha256(weights.read_bytes()).hexdigest()
        assert Path(agent["path"]).resolve() == weights.resolve()
        assert agent["protocol"]["max_steps"] == max_steps


def test_one_file_under_another_input_scale_is_kept(diag):
    layers = torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2)
    torch.save(torch.nn.Sequential(*layers).state_dict(), "weights.pt")
    options = ("--agent=weights.pt", "--game=CartPole-v1", "--episodes=1")
    paths = [run_evaluate(diag, *options, f"--input-scale={scale}") for scale in (1, 2, 1)]
    assert paths[0] == paths[2] != paths[1]
    assert json.loads(paths[1].read_text())["agents"][0]["load_options"] == {"input_scale": 2}


def test_a_plain_evaluation_keeps_a_certified_one(diag):
    options = (*AGENT_OPTIONS, "--out", "results")
    certified = run_evaluate(diag, *options, "--certify", "--episodes", 1)
    content = certified.read_bytes()
    assert run_evaluate(diag, *options, "--episodes", 1).name == "evaluation_2.json"
    assert certified.read_bytes() == content
    assert run_evaluate(diag, *options, "--certify", "--episodes", 2) == certified
    assert json.loads(certified.read_text())["episodes"] == 2


def test_a_file_that_qdiag_did_not_write_is_kept(diag):
    Path("evaluation.csv").write_text("mine")
    assert run_evaluate(diag, *AGENT_OPTIONS, "--out=.", "--episodes=1").stem == "evaluation_2"
    assert Path("evaluation.csv").read_text() == "mine"


def test_explain_deletes_only_its_own_stale_figures(diag):
    args = ("osf", "explain", *AGENT_OPTIONS, "--out", ".", "--horizon", 5)
    assert diag(*args, "--auto", 3).status == 0 and Path("explanation-2.png").exists()
    Path("explanation-3.png").write_text("modified by the user")
    Path("explanation-4.png").write_text("created by the user")
    assert diag(*args, "--step", 5).status == 0
    actual = {path.stem for path in Path().glob("*.png")}
    assert actual == {"explanation", "explanation-3", "explanation-4"}


@pytest.mark.parametrize(
    "args",
    [
        ("evaluate", *AGENT_OPTIONS),
        ("train", "--game", "CartPole-v1"),
        ("linear-mdp",),
        ("reproduce", "linear-mdp"),
    ],
)
def test_a_read_only_output_directory_is_refused_first(diag, monkeypatch, args):
    directory = Path("/proc")  # Permission bits do not restrict root.
    if not directory.is_dir():
        pytest.skip("requires /proc as a read-only directory")
    monkeypatch.setattr(Runner, "run", lambda *_: pytest.fail("the work started"))
    result = diag(*args, "--out", directory / "results")
    assert (result.status, result.err.count("\n")) == (2, 1) and "cannot write" in result.err


def test_output_is_utf8_under_a_legacy_code_page(tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    for args, status, expected in ((["agents"], 0, "ε"), (["Ω"], 2, "Ω")):
        command = [sys.executable, "-m", "qdiag", *args]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        assert result.returncode == status and expected in (result.stdout + result.stderr).decode()


def test_an_atari_command_exits_without_a_leak_report(tmp_path):
    args = "evaluate --agent=vanilla --game=Pong --episodes=1 --protocol=max_steps=5 --workers=1"
    command = [sys.executable, "-m", "qdiag", *args.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert result.returncode == 0 and b"leaked" not in result.stderr


def test_the_audit_command_writes_its_page_and_summary(diag):
    summary = diag("audit", *AGENT_OPTIONS, "--episodes", 2, "--json").json
    (agent,) = summary["agents"]
    page, summary_path, *_ = map(Path, summary["files"])
    assert page == Path(summary["report"]) == Path("diag-out/MountainCar-v0-vanilla/audit.html")
    assert len(agent["verdicts"]) == 4 and agent["sha256"] in page.read_text(encoding="utf-8")
    assert json.loads(summary_path.read_text())["agents"] == [agent]
