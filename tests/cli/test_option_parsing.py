"""Numbers, paths and repeated options as users type them."""

import inspect
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cli.app import app
from rl_simulator import InputError, Protocol
from rl_simulator.utils.parsing import FloatLiteral, format_number, parse_integer, parse_numbers

AGENT_OPTIONS = ("--agent", "vanilla", "--game", "MountainCar-v0", "--workers", 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("2M", 2_000_000), ("1.1M", 1_100_000), ("50k", 50_000), ("1_000", 1000), ("1e1", 10)],
)
def test_integer_notations(text, expected):
    assert parse_integer(text) == expected


@pytest.mark.parametrize("text", ["100.000", "1,000", "1.000.000", "2.5", "1,5M", "1e99999", ""])
def test_invalid_integers_are_refused(text):
    with pytest.raises(InputError):
        parse_integer(text)


@given(st.integers(-(2**70), 2**70))
def test_integers_round_trip_exactly(value):
    assert parse_integer(str(value)) == parse_integer(f"{value:_}") == value


@pytest.mark.parametrize(
    "text", ["0,01", "0,5", "1,5", "0,1,0,5", "0,1 0,5", "0,1;0,5", "0,5/255", "2,5e-3", "0.1,0,05"]
)
def test_decimal_commas_are_refused(text):
    with pytest.raises(InputError, match="ambiguous"):
        parse_numbers(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0,0.1,0.5,1", [0, 0.1, 0.5, 1]),
        ("0,1/255,3/255", [0, 1 / 255, 3 / 255]),
        ("1/255,3/255", [1 / 255, 3 / 255]),
        ("0,1e-3", [0, 0.001]),
        ("1,2,4", [1, 2, 4]),
        ("0, 1", [0, 1]),
        ("[0,1]", [0, 1]),
    ],
)
def test_unambiguous_lists(text, expected):
    assert parse_numbers(text) == expected


def test_config_values_are_parsed_by_field_type():
    def load_protocol(text):
        return Protocol.for_game("CartPole-v1", **tomllib.loads(text, parse_float=FloatLiteral))

    protocol = load_protocol('gamma = "9/10"\nmax_steps = 1e3\nstall_steps = "2k"')
    assert (protocol.gamma, protocol.max_steps, protocol.stall_steps) == (0.9, 1000, 2000)
    assert load_protocol("gamma = 1.000").gamma == 1
    with pytest.raises(InputError, match=r"max_steps.*ambiguous"):
        load_protocol("max_steps = 100.000")
    with pytest.raises(InputError, match=r"rows.*ambiguous"):
        Protocol.for_game("Pong", rows=[FloatLiteral("1.000"), 80])
    assert Protocol.for_game("Pong", rows=["1e1", 80]).rows == (10, 80)


@pytest.mark.parametrize(
    ("value", "style", "expected"),
    [
        (0.01, ".1f", "0.01"),
        (-0.00123, "+.2f", "-0.0012"),
        (3e-7, ".1f", "3e-07"),
        (-1e-17, ".1f", "0.0"),
        (3, ".0f", "3"),
        (1234.56, ",.1f", "1,234.6"),
        (0.003, ".0%", "0.3%"),
        (0.9996, ".1%", "99.96%"),
    ],
)
def test_formatting_keeps_significant_digits(value, style, expected):
    assert format_number(value, style) == expected


def test_every_option_of_every_command_sees_all_its_occurrences():
    (osf_group,) = app.registered_groups
    for command in (*app.registered_commands, *osf_group.typer_instance.registered_commands):
        for name, parameter in inspect.signature(command.callback).parameters.items():
            assert name in ("study", "file") or parameter.annotation.__origin__ in (
                bool,
                list[str] | None,
            )


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("evaluate --certify --eps 0,01", "ambiguous"),
        ("osf explain --delta 0,05", "ambiguous"),
        ("substitution --min-score -1,000", "ambiguous"),
        ("evaluate --protocol gamma=0,9", "ambiguous"),
        ("evaluate --protocol max_steps=1.000", "ambiguous"),
        ("evaluate --episodes 2 --episodes 3", "one value, got 2 and 3"),
        ("evaluate --game CartPole-v1", "one value"),
        ("values --eps 0.1 --eps 0.2", "one value"),
        ("osf explain --state=0,0 --state=0.1,0", "one value"),
        ("evaluate --gamma 0.9 --protocol gamma=0.8", "one value"),
        ("evaluate --protocol max-steps=5 --protocol max_steps=6", "one value"),
    ],
)
def test_ambiguous_options_are_refused(diag, args, expected):
    result = diag(*args.split(), *AGENT_OPTIONS)
    assert (result.status, result.err.count("\n")) == (2, 1) and expected in result.err


def test_repeated_list_options_accumulate(diag, monkeypatch, tmp_path):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    args = (
        "substitution --omega 0.1 --omega 0.5,1 --ranks 2 --ranks worst --episodes 2e0 "
        "--episodes 2 --gamma 0.9 --protocol gamma=9/10,max_steps=2e2 --out=~/results --json"
    )
    (agent,) = diag(*args.split(), *AGENT_OPTIONS).json["agents"]
    assert [curve["rank"] for curve in agent["curves"]] == [2, "worst"]
    assert agent["curves"][0]["omega"] == [0, 0.1, 0.5, 1] and agent["protocol"]["gamma"] == 0.9
    assert Path("home/results/substitution.json").exists()
