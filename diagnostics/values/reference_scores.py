"""Scoring agents on a stored reference set, without rollouts."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from diagnostics.values.array_files import ArraySource, compute_file_digest
from diagnostics.values.concordance import compute_concordance_terms
from diagnostics.values.concordance_result import ConcordanceResult
from diagnostics.values.lineage import classify_relation
from diagnostics.values.reference_set import ReferenceSet
from diagnostics.values.scoring import ScoredStates
from diagnostics.values.summary import AgentReferenceScore, ReferenceSummary, Relation
from q_agents import Agent, to_agent_list
from rl_simulator import require_same_protocol

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RELATION_NOTES: dict[Relation, str] = {
    "same-base": "Not a descendant of the reference set's agents: {}. A shared base agent keeps "
    "the states familiar, but the set holds none that only the scored agent visits.",
    "unrelated": "Not a descendant of the reference set's agents: {}. The states may be out of "
    "distribution, which lowers rank concordance. Compare without a reference set to be fair.",
    "unknown": "Not known to be a descendant of the agents behind the reference set: {}. The "
    "states may be out of distribution, which lowers rank concordance.",
}


class ReferenceScores(ConcordanceResult[ReferenceSummary]):
    """The result of `score_reference`, with one row per agent and state."""

    name = "values-reference"
    summary_type = ReferenceSummary

    def plot(self) -> "Figure":
        from diagnostics.values.plots import plot_reference_scores

        return plot_reference_scores(self.estimates)


def score_reference(
    agents: Agent | Sequence[Agent], reference: ArraySource | ReferenceSet, *, device: str = "cpu"
) -> ReferenceScores:
    """Measure rank concordance on stored states and returns. No environment step is taken.

    Args:
        agents: One agent, or several with one protocol and the baseline first.
        reference: A `ReferenceSet`, or an `.npz` file or mapping with `observations`
            (states, ...), `returns` (states, actions) and `episode_ids` (states,).
        device: Where the Q-values are computed.
    """
    agents, reference_set = to_agent_list(agents), _to_reference_set(reference)
    scored = ScoredStates.from_agents(reference_set, agents, device)
    require_same_protocol([agent.protocol for agent in agents])
    lineages = reference_set.metadata.lineages if reference_set.metadata else []
    entries = [
        AgentReferenceScore.from_agent(
            agent,
            relation=classify_relation(agent, lineages),
            **scored.get_agent_fields(agent.name),
        )
        for agent in agents
    ]
    notes = [
        note.format(names)
        for relation, note in _RELATION_NOTES.items()
        if (names := ", ".join(entry.agent for entry in entries if entry.relation == relation))
    ]
    summary = ReferenceSummary(
        game=agents[0].protocol.game,
        pairs=scored.comparison.pairs,
        pools=[scored.summarize_pool()],
        costliest_states=scored.list_costliest_states(),
        notes=notes + scored.list_notes(),
        reference=str(reference) if isinstance(reference, str | Path) else None,
        data_sha256=compute_file_digest(reference),
        agents=entries,
    )
    rows = pd.concat([_build_rows(scored, agent.name) for agent in agents], ignore_index=True)
    return ReferenceScores(summary, rows, [scored])


def make_reference_metrics(
    reference: ArraySource | ReferenceSet,
) -> Callable[[Agent], dict[str, float | None]]:
    """Return a function for `train(metrics=...)` that gives an agent's `rank_concordance`.

    The reference set is read once. The function raises `InputError` if it does not fit the agent.
    """
    reference_set = _to_reference_set(reference)
    return lambda agent: {"rank_concordance": reference_set.score(agent)}


def _to_reference_set(reference: ArraySource | ReferenceSet) -> ReferenceSet:
    return reference if isinstance(reference, ReferenceSet) else ReferenceSet.load(reference)


def _build_rows(scored: ScoredStates, agent: str) -> pd.DataFrame:
    reference = scored.reference
    numerators, denominators = compute_concordance_terms(scored.q_values[agent], reference.returns)
    return pd.DataFrame(
        {
            "agent": agent,
            "index": range(len(numerators)),
            "source": reference.sources,
            "episode_id": reference.episode_ids,
            "numerator": numerators,
            "denominator": denominators,
            "cost": scored.find_worst_pairs(agent)[0],
        }
    )
