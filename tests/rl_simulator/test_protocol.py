"""Validating, serializing and comparing protocols."""

import pytest

from rl_simulator import InputError, Protocol, find_differences, require_same_protocol


def test_different_protocols_are_refused_with_the_field_names():
    default = Protocol.for_game("Pong")
    with pytest.raises(InputError, match=r"stack \(1 and 4\), sticky \(0.0 and 0.25\)"):
        require_same_protocol([default, default.replace(sticky=0.25, stack=4)])


@pytest.mark.parametrize(
    ("game", "changes", "message"),
    [
        ("Pong", {"stiky": 0.25}, "unknown key 'stiky'. Did you mean sticky"),
        ("Pong", {"sticky": 2}, "'sticky'"),
        ("Pong", {"rows": "40:30"}, "rows: expected START:STOP"),
        ("Pong", {"columns": [0, 85]}, "columns: .* <= 84"),
        ("Pong", {"rows": "40"}, "as in 32:76"),
        ("Pong", {"rows": 40}, "'rows'"),
        ("CartPole-v1", {"rows": "0:2"}, "'rows' is for Atari"),
        ("CartPole-v1", {"frame_skip": 4}, "'frame_skip' is for Atari"),
    ],
)
def test_bad_fields_are_named(game, changes, message):
    with pytest.raises(InputError, match=message):
        Protocol.for_game(game, **changes)


def test_a_frame_region_is_serialized_only_when_set():
    default = Protocol.for_game("Pong")
    cropped = default.replace(rows="32 : 76")
    assert "rows" not in default.model_dump_json()
    assert Protocol.model_validate_json(cropped.model_dump_json()).rows == (32, 76)
    assert find_differences(default, cropped) == {"rows": (None, (32, 76))}
    assert find_differences(cropped, default) == {"rows": ((32, 76), None)}


def test_a_stored_protocol_cannot_name_a_module_to_import():
    with pytest.raises(InputError, match="'game'"):
        Protocol(game="antigravity:Env-v0")


def test_the_minimum_score_depends_on_the_time_limit():
    assert Protocol.for_game("MountainCar-v0", max_steps=500).min_score == -500
    assert Protocol.for_game("Pong").min_score == -21
    assert Protocol.for_game("Pitfall").min_score is None
