"""Resolving the names of games."""

import pytest

from rl_simulator import InputError, resolve_game


@pytest.mark.parametrize(
    "spelling",
    ["BankHeist", "bank_heist", " bank heist ", "ALE/BankHeist-v5", "BankHeistNoFrameskip-v4"],
)
def test_common_spellings_resolve_to_one_game(spelling):
    assert resolve_game(spelling) == "BankHeist"


@pytest.mark.parametrize(
    ("spelling", "game"),
    [("Ms. Pac-Man", "MsPacman"), ("Q*bert", "Qbert"), ("mountaincar", "MountainCar-v0")],
)
def test_titles_and_unversioned_ids_resolve(spelling, game):
    assert resolve_game(spelling) == game


def test_a_misspelt_game_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean BankHeist"):
        resolve_game("BankHiest")
