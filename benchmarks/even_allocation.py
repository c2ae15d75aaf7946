"""The steps that equal episode counts per point need to match a substitution run's precision."""

import numpy as np
import pandas as pd


def estimate_even_allocation_steps(rows: pd.DataFrame, area_difference: float) -> float:
    """Return the steps at which an even allocation has the same variance as `rows`.

    To first order, the variance of the area difference is proportional to Σ (w·s)²/n over the
    points, where s is a point's standard deviation of scores, n its episode count, and w its
    trapezoid weight. The clean score divides both curves, so its w is the area difference.

    Args:
        rows: One agent's episodes at two ranks, with the columns `rank`, `omega`, `score` and
            `steps`. The clean episodes have `omega` 0.
        area_difference: The run's AUC_worst - AUC_2.
    """
    points = rows.groupby(["rank", "omega"]).agg(
        variance=("score", "var"), count=("score", "size"), length=("steps", "mean")
    )
    rates = np.unique(rows["omega"])
    weights = dict(zip(rates, np.trapezoid(np.eye(len(rates)), rates), strict=True))
    weights[0] = area_difference
    terms = points.index.get_level_values("omega").map(weights) ** 2 * points["variance"]
    episodes_per_point = terms.sum() / (terms / points["count"]).sum()
    return float(episodes_per_point * points["length"].sum())
