"""Agents' Q-values on a reference set, and the summary entries that follow from them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from diagnostics.values.concordance import (
    ConcordanceComparison,
    compare_concordance,
    get_ranked_actions,
)
from diagnostics.values.reference_set import ReferenceSet
from diagnostics.values.summary import CostlyState, SourceConcordance, StatePool
from q_agents import Agent

COSTLY_STATE_COUNT = 3
_MAX_LISTED_FEATURES = 16
_MIN_CLUSTERS = 5


@dataclass(frozen=True, eq=False, repr=False)
class ScoredStates:
    """A reference set, and each agent's Q-values on it. The first agent is the baseline."""

    reference: ReferenceSet
    q_values: dict[str, np.ndarray]

    @classmethod
    def from_agents(cls, reference: ReferenceSet, agents: Sequence[Agent], device: str) -> Self:
        """Compute the Q-values of `agents` on `reference`."""
        return cls(reference, {a.name: reference.compute_q_values(a, device) for a in agents})

    @functools.cached_property
    def comparison(self) -> ConcordanceComparison:
        """The agents' rank concordances and their paired differences."""
        reference = self.reference
        return compare_concordance(
            self.q_values, reference.returns, reference.episode_ids, reference.sources
        )

    @property
    def action_names(self) -> list[str]:
        """The actions' names, or else their indices as text."""
        names = self.reference.action_names
        return list(map(str, range(self.reference.returns.shape[1]) if names is None else names))

    def get_agent_fields(self, agent: str) -> dict[str, Any]:
        """Return the fields of `AgentConcordanceSummary` for the agent with that name."""
        (entry,) = (entry for entry in self.comparison.agents if entry.agent == agent)
        cells = [
            SourceConcordance(source=source, rank_concordance=estimate)
            for source, estimate in entry.by_source.items()
        ]
        return {"rank_concordance": entry.concordance, "concordance_by_source": cells}

    def summarize_pool(self, **fields: Any) -> StatePool:
        """Return the pool's description, with the further `fields`."""
        return StatePool(
            agents=list(self.q_values),
            states=len(self.reference.returns),
            clusters=len(np.unique(self.reference.episode_ids)),
            action_names=self.action_names,
            **fields,
        )

    def list_notes(self) -> list[str]:
        """Return the sentences that qualify the concordances."""
        notes = []
        if self.reference.returns.shape[1] == 2:
            notes.append("With two actions, rank concordance includes the greedy action.")
        if any(entry.concordance.value is None for entry in self.comparison.agents):
            notes.append("Rank concordance is undefined where all compared returns are tied.")
        if (count := len(np.unique(self.reference.episode_ids))) < _MIN_CLUSTERS:
            notes.append(
                f"The states come from {count} independent episode{'s' * (count > 1)}, so the "
                f"rank concordance intervals are {'wide' if count > 1 else 'undefined'}."
            )
        return notes

    def find_worst_pairs(self, agent: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each state's costliest misordered pair: cost, preferred action, better action.

        The cost is 0 where the agent orders all compared actions correctly.
        """
        q_values, states = self.q_values[agent], np.arange(len(self.reference.returns))
        order = np.argsort(-q_values, axis=1, kind="stable")
        order = order[np.take_along_axis(get_ranked_actions(q_values), order, 1)]
        order = order.reshape(len(states), -1)
        returns = np.take_along_axis(self.reference.returns, order, 1)
        costs = returns - np.minimum.accumulate(returns, 1)
        better = costs.argmax(1)
        is_ranked_higher = np.arange(order.shape[1]) <= better[:, None]
        preferred = np.where(is_ranked_higher, returns, np.inf).argmin(1)
        return costs[states, better], order[states, preferred], order[states, better]

    def list_costliest_states(self) -> list[CostlyState]:
        """Return each agent's costliest states that have distinct observations."""
        reference, names, states = self.reference, self.action_names, []
        for agent, q_values in self.q_values.items():
            costs, preferred, better = self.find_worst_pairs(agent)
            indices: dict[bytes, int] = {}
            for index in np.argsort(-costs, kind="stable").tolist():
                if len(indices) < COSTLY_STATE_COUNT and costs[index] > 0:
                    indices.setdefault(reference.observations[index].tobytes(), index)
            for index in indices.values():
                observation = reference.observations[index]
                is_short = observation.size <= _MAX_LISTED_FEATURES
                states.append(
                    CostlyState(
                        agent=agent,
                        index=index,
                        source=None if reference.sources is None else reference.sources[index],
                        step=None if reference.steps is None else int(reference.steps[index]),
                        cost=costs[index],
                        preferred_action=names[preferred[index]],
                        better_action=names[better[index]],
                        features=np.ravel(observation).tolist() if is_short else None,
                        q_values=q_values[index].tolist(),
                        returns=reference.returns[index].tolist(),
                    )
                )
        return states
