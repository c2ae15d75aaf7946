"""Ordering actions by Q-value."""

import numpy as np


def rank_actions(q_values: np.ndarray) -> list[int]:
    """Return the actions in decreasing order of `q_values`. Ties go to the lower index."""
    return np.argsort(-q_values, kind="stable").tolist()
