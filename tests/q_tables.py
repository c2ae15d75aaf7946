"""Q-tables with known ranking errors."""

import numpy as np


def swap_second_and_worst(q):
    """Return the (states, 3) table `q` with each state's two lowest values exchanged."""
    order = np.argsort(-q, axis=1)
    result = q.copy()
    np.put_along_axis(result, order[:, 1:], np.take_along_axis(q, order[:, :0:-1], 1), 1)
    return result
