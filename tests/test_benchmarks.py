"""The benchmark's derivation of an even allocation's step count."""

import runpy
from pathlib import Path

import pandas as pd
import pytest

MODULE_PATH = Path(__file__).parents[1] / "benchmarks" / "even_allocation.py"
estimate_steps = runpy.run_path(str(MODULE_PATH))["estimate_even_allocation_steps"]


def make_rows(points):
    return pd.DataFrame(
        {"rank": rank, "omega": omega, "score": score, "steps": steps}
        for rank, omega, steps, scores in points
        for score in scores
    )


def test_an_even_allocation_needs_its_own_steps():
    rows = make_rows([("clean", 0, 30, [9, 11]), ("2", 1, 20, [0, 6]), ("worst", 1, 5, [0, 1])])
    assert estimate_steps(rows, 0.3) == pytest.approx(rows["steps"].sum())


def test_an_uneven_allocation_matches_a_hand_computation():
    rows = make_rows(
        [
            ("clean", 0, 100, [8, 12]),  # Weight 0.25, variance 8: 0.5 over 2 episodes.
            ("2", 0.5, 40, [0, 0, 6, 6]),  # Weight 0.5, variance 12: 3 over 4 episodes.
            ("2", 1, 30, [0, 4]),  # Weight 0.25, variance 8: 0.5 over 2 episodes.
            ("worst", 0.5, 20, [1, 1]),
            ("worst", 1, 10, [0, 0]),
        ]
    )
    episodes_per_point = (0.5 + 3 + 0.5) / (0.5 / 2 + 3 / 4 + 0.5 / 2)
    assert estimate_steps(rows, 0.25) == pytest.approx(episodes_per_point * 200)
