"""A new diagnostic is one function, with or without an entry in the registry."""

import sys
from pathlib import Path

import pytest

from cli import registry

DIAGNOSTIC_SOURCE = '''
import pandas as pd
import qdiag

class AgentActions(qdiag.AgentSummary):
    action_count: qdiag.Estimate

class ActionSummary(qdiag.GameSummary):
    agents: list[AgentActions]

class Actions(qdiag.Result[ActionSummary]):
    name = "values"
    summary_type = ActionSummary

def count_actions(agents, *, seed=0, runner=None, scale: float = 1, negate=False):
    """Count each agent's actions."""
    qdiag.require(scale > 0, f"`scale` must be positive, got {scale:g}.")
    count = 3 * scale * (-1 if negate else 1)
    estimate = qdiag.Estimate(count, (count - 1, count + 1))
    records = [AgentActions.from_agent(agent, action_count=estimate) for agent in agents]
    summary = ActionSummary(game=agents[0].protocol.game, agents=records)
    return Actions(summary, pd.DataFrame({"count": [count]}))

def lacks_a_runner(agents): ...
def returns_nothing(agents, *, seed, runner): ...
def has_a_dict_parameter(agents, *, seed, runner, options: dict): ...
def reuses_a_shared_name(agents, *, seed, runner, device="cpu"): ...
'''
AGENT_OPTIONS = ("--agent", "radial", "--game", "MountainCar-v0", "--workers", 1)


@pytest.fixture(autouse=True)
def user_module(diag, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_checks.py").write_text(DIAGNOSTIC_SOURCE)
    yield
    sys.modules.pop("my_checks", None)


def test_a_user_diagnostic_gets_options_a_table_and_files(diag):
    command = ("my_checks:count_actions", *AGENT_OPTIONS, "--scale", "1/2")
    assert "-1.500 [-2.500, -0.500]" in diag(*command, "--negate").out
    summary = diag(*command, "--json").json
    assert summary["agents"][0]["action_count_ci"] == [0.5, 2.5]
    assert [Path(path).suffix for path in summary["files"]] == [".json", ".csv", ".png"]
    stored = sys.modules["my_checks"].Actions.load(summary["files"][0])
    assert stored.summary["agents"] == summary["agents"]


def test_a_registry_entry_is_listed_without_importing_it(diag, monkeypatch):
    entry = registry.Diagnostic("my_checks:count_actions", "Count the actions.")
    monkeypatch.setitem(registry.COMMANDS, "osf count", entry)
    monkeypatch.setattr("cli.app.app", registry.create_app())
    assert "Count the actions." in diag("osf", "--help").out and "my_checks" not in sys.modules
    assert "3.000 [2.000, 4.000]" in diag("osf", "count", *AGENT_OPTIONS).out


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("missing_module:check", "cannot find the diagnostic"),
        ("my_checks:count_actions --scale 0", "--scale must be positive, got 0"),
        ("my_checks:lacks_a_runner", "must have the signature"),
        ("my_checks:returns_nothing", "must return a qdiag.Result"),
        ("my_checks:has_a_dict_parameter", "the parameter options"),
        ("my_checks:reuses_a_shared_name", "name of a shared option"),
    ],
)
def test_an_unusable_diagnostic_is_reported_in_one_line(diag, command, expected):
    result = diag(*command.split(), *AGENT_OPTIONS)
    assert (result.status, result.err.count("\n")) == (2, 1) and expected in result.err
