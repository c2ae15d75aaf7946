"""`diag values` with reference sets and logs."""

import gymnasium
import numpy as np
from tabular_mdp import GAME, compute_q_values, make_agent

from q_agents import save_agent

AGENTS = ("--game", "MountainCar-v0", "--agent", "vanilla", "--agent", "radial")


def test_a_saved_reference_set_gives_the_same_pairs(diag):
    saved = diag("values", *AGENTS, "--states", 8, "--save-reference", "sets/car.npz", "--json")
    assert saved.json["files"][-1] == "sets/car.npz"
    scored = diag("values", *AGENTS, "--reference", "sets/car.npz", "--json")
    assert scored.json["pairs"] == saved.json["pairs"] != []
    conflict = diag("values", *AGENTS, "--reference", "sets/car.npz", "--states", 8)
    assert conflict.status == 2 and "cannot take --states" in conflict.err


def test_a_log_needs_no_environment(diag, monkeypatch):
    q_values, rng = compute_q_values(), np.random.default_rng(0)
    save_agent(make_agent(q_values), "table.safetensors")
    monkeypatch.delitem(gymnasium.registry, GAME)
    states, actions = rng.integers(24, size=400), rng.integers(4, size=400)
    log = {"observations": states, "rewards": q_values[states, actions] - 2}
    log |= {"terminations": np.ones(400), "truncations": np.zeros(400)}
    np.savez("log.npz", **log, actions=actions)
    np.savez("greedy.npz", **log, actions=q_values[states].argmax(1))
    result = diag("values", "--agent", "table.safetensors", "--dataset", "log.npz")
    assert result.status == 0 and "+2.000 [+2.000, +2.000]" in result.out
    refused = diag("values", "--agent", "table.safetensors", "--dataset", "greedy.npz")
    assert refused.status == 2 and "every logged action is the greedy one" in refused.err
