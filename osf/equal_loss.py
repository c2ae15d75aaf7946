"""Hold lengths at an equal mean true loss, which do not depend on the scale of the Q-values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.optimize

from diagnostics.statistics import Bootstrap, Estimate


class EqualLossHolds(NamedTuple):
    """The mean hold of each agent at the mean true loss `loss`."""

    loss: float | None
    hold_steps: Sequence[Estimate]
    differences: Sequence[Estimate]
    """Each agent's `hold_steps` minus the first agent's, paired by query."""


def interpolate_hold_at_loss(holds: np.ndarray, losses: np.ndarray, target_loss: float) -> float:
    """Return the mean hold at which the isotonic fit of `losses` first reaches `target_loss`.

    `holds` and `losses` are means at increasing δ, of shape (deltas,). The curve starts at the
    origin. If it stays below `target_loss`, the result is the longest hold.
    """
    fitted_losses = np.append(0, scipy.optimize.isotonic_regression(losses).x)
    holds = np.append(0, holds)
    if fitted_losses[-1] < target_loss:
        return float(holds[-1])
    upper = int(np.argmax(fitted_losses >= target_loss))
    segment = slice(upper - 1, upper + 1)
    return float(np.interp(target_loss, fitted_losses[segment], holds[segment]))


def estimate_holds_at_equal_loss(rows: pd.DataFrame, clusters: np.ndarray) -> EqualLossHolds:
    """Compare holds at half of the largest mean loss that every agent's δ sweep reaches.

    Args:
        rows: The rows of a `Comparison`, ordered by agent, query and δ.
        clusters: The resampling unit of each query.
    """
    agent_count = rows["agent"].nunique()
    table = rows.pivot(
        index="query", columns=["agent", "delta"], values=["hold_steps", "true_loss"]
    )
    bootstrap = Bootstrap(table, clusters)
    shape = (2, agent_count, -1)
    _, mean_losses = bootstrap.means.reshape(shape)
    loss = float(min(scipy.optimize.isotonic_regression(x).x[-1] for x in mean_losses)) / 2
    if loss <= 0:
        undefined = [Estimate(None)] * agent_count
        return EqualLossHolds(None, undefined, undefined)

    def interpolate_holds(means: np.ndarray) -> list[float]:
        curves = zip(*means.reshape(shape), strict=True)
        return [interpolate_hold_at_loss(holds, losses, loss) for holds, losses in curves]

    bootstrap.transform_means(interpolate_holds)
    hold_steps = [bootstrap.estimate_column(index, (0, np.inf)) for index in range(agent_count)]
    bootstrap.transform_means(lambda holds: holds - holds[0])
    differences = [bootstrap.estimate_column(index) for index in range(agent_count)]
    return EqualLossHolds(loss, hold_steps, differences)
