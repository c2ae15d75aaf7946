"""Paired rank concordance: how well Q-values order the non-greedy actions of shared states.

For Monte Carlo returns G, and all pairs a < b of an agent's non-greedy actions in each state:

    C = Σ sign(Q(s,a) - Q(s,b)) · (G(s,a) - G(s,b)) / Σ |G(s,a) - G(s,b)|

C is 1 for the true order, 0 at chance level, and -1 for the reverse order.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from diagnostics.statistics import Bootstrap, Estimate
from diagnostics.values.summary import ConcordancePair, Verdict
from rl_simulator import require

DEGRADATION_MARGIN = 0.1
"""The largest decrease in concordance that still counts as a preserved ranking."""
_DEFAULT_SOURCE = "reference"


@dataclass(frozen=True)
class AgentConcordance:
    """One agent's concordance. An estimate is undefined if all of its action pairs are tied."""

    agent: str
    concordance: Estimate
    """The unweighted mean of the defined entries of `by_source`."""
    by_source: dict[str, Estimate]
    """The agent's row of the cross table: its concordance on each source agent's states."""


@dataclass(frozen=True)
class ConcordanceComparison:
    """The concordance of each agent, and its difference from the first agent."""

    agents: list[AgentConcordance]
    pairs: list[ConcordancePair]


def compute_concordance_terms(
    q_values: np.ndarray, returns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each state's numerator and denominator of C, for arrays of shape (states, actions).

    Half of denominator minus numerator is the return that the state's misordered pairs lose.
    """
    is_ranked = get_ranked_actions(q_values)
    numerators, denominators = np.zeros((2, len(q_values)))
    for action in range(1, q_values.shape[1]):
        is_pair = is_ranked[:, :action] & is_ranked[:, [action]]
        return_gaps = (returns[:, :action] - returns[:, [action]]) * is_pair
        numerators += (np.sign(q_values[:, :action] - q_values[:, [action]]) * return_gaps).sum(1)
        denominators += np.abs(return_gaps).sum(1)
    return numerators, denominators


def get_ranked_actions(q_values: np.ndarray) -> np.ndarray:
    """Return a mask of the actions that C compares: the non-greedy ones, or both of two."""
    action_count = q_values.shape[1]
    return (np.arange(action_count) != q_values.argmax(1)[:, None]) | (action_count == 2)


def compute_concordance(
    q_values: np.ndarray, returns: np.ndarray, sources: np.ndarray | None = None
) -> float | None:
    """Return one agent's C as `compare_concordance` estimates it, without an interval."""
    terms = compute_concordance_terms(q_values, returns)
    masks = _get_source_masks(sources, len(returns)).values()
    sums = np.array([[term[mask].sum() for mask in masks] for term in terms])
    with np.errstate(invalid="ignore"):
        concordance = float(_average_cells(sums[0] / sums[1]))
    return None if np.isnan(concordance) else concordance


def _get_source_masks(sources: ArrayLike | None, state_count: int) -> dict[str, np.ndarray]:
    names = np.full(state_count, _DEFAULT_SOURCE) if sources is None else np.asarray(sources, str)
    return {name: names == name for name in dict.fromkeys(names.tolist())}


def _average_cells(cells: np.ndarray) -> np.ndarray:
    """Return the mean of the defined values along the last axis."""
    return np.asarray(np.nansum(cells, -1) / np.isfinite(cells).sum(-1))


def classify_difference(difference: Estimate) -> Verdict:
    """Return the verdict on a paired difference, an agent's concordance minus its baseline's."""
    if difference.value is None:
        return "inconclusive"
    if difference.sign() < 0 and difference.value < -DEGRADATION_MARGIN:
        return "degraded"
    return "preserved" if difference.sign(-DEGRADATION_MARGIN) > 0 else "inconclusive"


def compare_concordance(
    q_values: Mapping[str, ArrayLike],
    returns: ArrayLike,
    episode_ids: ArrayLike,
    sources: ArrayLike | None = None,
) -> ConcordanceComparison:
    """Score every agent on the same states and returns, with 95% confidence intervals.

    Args:
        q_values: Each agent's Q-values, of shape (states, actions). The first is the baseline.
        returns: The Monte Carlo return of each state and action.
        episode_ids: Each state's resampling cluster. Dependent episodes, such as repeats of one
            trajectory or two agents' episodes from one seed, must share an id.
        sources: The name of the agent that visited each state. C is normalised within each
            source and then averaged, so that one source's large returns cannot dominate.
    """
    returns, episode_ids = np.asarray(returns, float), np.asarray(episode_ids)
    predictions = {name: np.asarray(values, float) for name, values in q_values.items()}
    _validate_arrays(predictions, returns, episode_ids, sources)

    masks = _get_source_masks(sources, len(returns))
    terms = np.array([compute_concordance_terms(q, returns) for q in predictions.values()])
    # The axes of `table` are state, agent, term and source.
    table = np.einsum("atn,ns->nats", terms, np.column_stack([*masks.values()]))
    bootstrap = Bootstrap(table.reshape(len(table), -1), episode_ids)

    def compute_cells(means: np.ndarray, agent: int) -> np.ndarray:
        own = means.reshape(*means.shape[:-1], *table.shape[1:])[..., agent, :, :]
        return np.asarray(own[..., 0, :] / own[..., 1, :])

    def compute_cell(means: np.ndarray, agent: int, source: int) -> np.ndarray:
        return compute_cells(means, agent)[..., source]

    def compute_average(means: np.ndarray, agent: int) -> np.ndarray:
        return _average_cells(compute_cells(means, agent))

    def compute_difference(means: np.ndarray, agent: int) -> np.ndarray:
        return np.asarray(compute_average(means, agent) - compute_average(means, 0))

    agents: list[AgentConcordance] = []
    pairs = []
    for index, name in enumerate(predictions):
        by_source = {
            source: bootstrap.estimate(
                functools.partial(compute_cell, agent=index, source=source_index), (-1, 1)
            )
            for source_index, source in enumerate(masks)
        }
        average = bootstrap.estimate(functools.partial(compute_average, agent=index), (-1, 1))
        agents.append(AgentConcordance(name, average, by_source))
        if index:
            change = bootstrap.estimate(functools.partial(compute_difference, agent=index), (-2, 2))
            pairs.append(
                ConcordancePair(
                    agent=name,
                    baseline=agents[0].agent,
                    rank_concordance_difference=change,
                    verdict=classify_difference(change),
                )
            )
    return ConcordanceComparison(agents, pairs)


def _validate_arrays(
    q_values: dict[str, np.ndarray],
    returns: np.ndarray,
    episode_ids: np.ndarray,
    sources: ArrayLike | None,
) -> None:
    require(q_values, "q_values must hold at least one agent.")
    require(
        returns.ndim == 2 and len(returns) > 0 and returns.shape[1] > 1,
        f"returns must have shape (states >= 1, actions >= 2), got {returns.shape}.",
    )
    require(np.isfinite(returns).all(), "returns must be finite.")
    for name, values in q_values.items():
        require(
            values.shape == returns.shape,
            f"q_values of {name} must have the shape of returns, {returns.shape}, "
            f"got {values.shape}.",
        )
        require(np.isfinite(values).all(), f"q_values of {name} must be finite.")
    for name, labels in (("episode_ids", episode_ids), ("sources", sources)):
        require(
            labels is None or np.shape(labels) == (len(returns),),
            f"{name} must have shape ({len(returns)},), got {np.shape(labels)}.",  # type: ignore[arg-type]
        )
