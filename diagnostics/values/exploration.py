"""Checks that a log's exploration supports an estimate of the return by rank."""

import numpy as np
import pandas as pd
import scipy

from rl_simulator import require

MIN_STEPS_PER_RANK = 20
_SIGNIFICANCE = 1e-4
_MIN_RELATIVE_DEVIATION = 0.1
_REMEDY = (
    "Log epsilon-greedy episodes of this agent with a constant epsilon, or add the array "
    "'action_probabilities', the behaviour policy's probability of each logged action."
)


def require_coverage(rank_indices: np.ndarray, weights: np.ndarray, action_count: int) -> None:
    """Raise `InputError` unless enough steps took the action of each rank.

    `rank_indices` counts from 0. Unequal `weights` reduce the effective number of steps.
    """
    require(
        rank_indices.any(),
        "every logged action is the greedy one, so the other actions' returns are unknown. "
        "Log episodes with random actions, such as epsilon-greedy with epsilon = 0.1.",
    )
    totals, squares = (np.bincount(rank_indices, w, action_count) for w in (weights, weights**2))
    counts = np.round(totals**2 / np.maximum(squares, 1e-300))
    require(
        counts.min() >= MIN_STEPS_PER_RANK,
        f"the action of rank {counts.argmin() + 1} has {counts.min():.0f} "
        f"{'effective ' * bool(np.ptp(weights))}logged steps, and each rank needs "
        f"{MIN_STEPS_PER_RANK}. Log more episodes, or explore more.",
    )


def require_epsilon_greedy(
    rank_indices: np.ndarray, q_values: np.ndarray, step_indices: np.ndarray
) -> None:
    """Raise `InputError` if the logged actions contradict an ε-greedy policy of `q_values`.

    Under that policy, exploration is independent of the state and the past, and uniform over the
    ranks. Otherwise a rank's steps would come from other states than the greedy steps.
    """
    is_exploring = rank_indices > 0
    prefix = "the actions are not epsilon-greedy for this agent:"
    counts = np.bincount(rank_indices, minlength=q_values.shape[1])[1:]
    if len(counts) > 1:
        require(
            not _is_uneven(counts / counts.mean(), scipy.stats.chisquare(counts).pvalue),
            f"{prefix} rank {counts.argmax() + 2} was taken {counts.max()} times and rank "
            f"{counts.argmin() + 2} {counts.min()} times. {_REMEDY}",
        )
    second, best = np.sort(q_values, axis=1)[:, -2:].T
    groupings = {
        "the action gap": _split_into_quartiles(best - second),
        "max Q": _split_into_quartiles(best),
        "the greedy action": q_values.argmax(1),
        "the step within the episode": _split_into_quartiles(step_indices),
        "the position in the log": _split_into_quartiles(np.arange(len(best))),
        "whether the previous action was greedy": np.roll(is_exploring, 1),
    }
    for name, groups in groupings.items():
        table = pd.Series(is_exploring).groupby(groups).agg(["sum", "size"])
        # The chi-squared approximation needs enough expected counts in every cell.
        table = table[table["size"] * min(is_exploring.mean(), 1 - is_exploring.mean()) >= 10]
        rates = (table["sum"] / table["size"]).to_numpy()
        if len(table) > 1 and np.ptp(rates):
            cells = [table["sum"], table["size"] - table["sum"]]
            require(
                not _is_uneven(rates / rates.mean(), scipy.stats.chi2_contingency(cells).pvalue),
                f"{prefix} the rate of non-greedy actions varies with {name}, from "
                f"{rates.min():.1%} to {rates.max():.1%}. {_REMEDY}",
            )


def require_consistent_probabilities(
    rank_indices: np.ndarray, weights: np.ndarray, action_count: int
) -> None:
    """Raise `InputError` unless each rank's inverse probability `weights` add up to all steps.

    They do so in expectation if the probabilities are right and every action can be taken.
    """
    totals, squares = (np.bincount(rank_indices, w, action_count) for w in (weights, weights**2))
    ratios = totals / len(weights)
    p_values = 2 * scipy.stats.norm.sf(np.abs(totals - len(weights)) / np.sqrt(squares))
    for index, (ratio, p_value) in enumerate(zip(ratios, p_values, strict=True)):
        require(
            not _is_uneven(ratio, p_value * action_count),
            f"the inverse 'action_probabilities' of rank {index + 1} sum to {ratio:.0%} of the "
            "step count, not 100%. Either they are not the logged actions' probabilities, or the "
            "behaviour policy never takes some actions in some states.",
        )


def _is_uneven(ratios: np.ndarray, p_value: float) -> bool:
    """Return whether `ratios` differ from 1 both significantly and substantially."""
    return bool(p_value < _SIGNIFICANCE and np.abs(ratios - 1).max() > _MIN_RELATIVE_DEVIATION)


def _split_into_quartiles(values: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values)
