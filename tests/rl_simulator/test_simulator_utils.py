"""Parsing numbers, comparing settings and importing objects."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import Ring

from rl_simulator import (
    InputError,
    find_differences,
    format_changes,
    format_eps,
    import_object,
    parse_number,
    parse_numbers,
)


def test_numbers_parse_in_common_notations():
    assert parse_numbers("[0, 1 / 255 0.5,\N{MINUS SIGN}2,]") == [0, 1 / 255, 0.5, -2]
    assert [format_eps(eps) for eps in (0, 3 / 255, 0.01, 0.2)] == ["0", "3/255", "0.01", "0.2"]
    for text in ("1/0", "nan", "0,5", ""):
        with pytest.raises(InputError, match="not a number"):
            parse_number(text)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)))
def test_formatted_numbers_round_trip(values):
    assert parse_numbers(str(values)) == values


def test_nested_and_missing_settings_are_differences():
    stored = {"steps": 1, "seed": 0, "protocol": {"sticky": 0.0, "stack": 4}, "init": None}
    current = {"steps": 2, "seed": 0, "protocol": {"sticky": 0.25, "stack": 4}}
    expected = {"steps": (1, 2), "protocol.sticky": (0.0, 0.25), "init": (None, None)}
    assert find_differences(stored, current) == expected
    assert format_changes({"steps": 1}, {"steps": 2}) == "steps was 1, now 2"
    assert not format_changes(stored, stored)


def test_an_object_is_imported_by_its_path():
    assert import_object("toys:Ring.reset", "model") is Ring.reset


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("toys", "expected module:name"),
        ("toys.py:Ring", "expected module:name"),
        ("./toys:Ring", "expected module:name"),
        ("no_such_module:f", "No module named"),
        ("toys:missing", "no attribute 'missing'"),
    ],
)
def test_a_bad_import_path_is_an_input_error(path, message):
    with pytest.raises(InputError, match=f"cannot find the loss .*{message}"):
        import_object(path, "loss")
