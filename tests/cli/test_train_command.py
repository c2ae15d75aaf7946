"""`diag train`: the control command and the reference set."""

import csv
import json
import shlex
from pathlib import Path

import numpy as np

from rl_simulator import find_differences

FINE_TUNE = "train --game MountainCar-v0 --init vanilla --steps 160 --episodes 1 --json".split()


def test_the_printed_command_trains_the_control(diag):
    Path("run.toml").write_text(
        "[loss_kwargs]\nscale = 2\n[finetune]\nlearning_rate = 0.002\nbatch_size = 64"
    )
    directory = "it's $(touch x); a run"
    options = ("--method", "training_helpers:scale_td_loss", "--config", "run.toml", "--seed", 5)
    summary = diag(*FINE_TUNE, *options, "--protocol", "max_steps=50", "--out", directory).json
    program, *arguments = shlex.split(summary["control_command"])
    control = diag(*arguments, "--json").json
    assert program == "diag" and "control_command" not in control
    settings = [
        json.loads(Path(p, "run.json").read_text()) for p in (directory, f"{directory}-control")
    ]
    assert set(find_differences(*settings)) == {"method", "loss_kwargs.scale", "code.loss"}


def test_a_reference_set_adds_rank_concordance_to_the_curve(diag):
    from q_agents import load_agent

    obs = np.random.default_rng(0).uniform([-1.2, -0.07], [0.5, 0.07], (20, 2)).astype(np.float32)
    returns = load_agent("vanilla", "MountainCar-v0").q_values(obs)
    np.savez("reference.npz", observations=obs, returns=returns, episode_ids=np.arange(20))
    options = ("--method", "radial", "--reference", "reference.npz", "--format", "svg")
    result = diag(*FINE_TUNE[:-1], *options)
    assert "Rank concordance" in Path("runs/MountainCar-v0/radial/curve.svg").read_text("utf-8")
    assert "--reference reference.npz" in result.out
    rows = list(csv.DictReader(Path("runs/MountainCar-v0/radial/curve.csv").read_text().split()))
    assert float(rows[0]["rank_concordance"]) == 1  # Before the first update.
    assert rows[-1]["rank_concordance"]


def test_the_recipe_takes_environment_arguments(diag, monkeypatch):
    from robust_training import run

    def train_briefly(config, *args, train=run.train, **options):
        return train(config.replace(steps=64, candidates=1, final_episodes=1), *args, **options)

    monkeypatch.setattr(run, "train", train_briefly)
    diag("train", "--recipe", "--game", "FrozenLake-v1", "--env-kwarg", "is_slippery=False")
    for name in ("base", "vanilla"):
        settings = json.loads(Path("runs/FrozenLake-v1", name, "run.json").read_text())
        assert settings["protocol"]["env_kwargs"] == {"is_slippery": False}
