"""How an agent is related to the agents whose states a reference set holds."""

import hashlib
import json
from collections.abc import Sequence

from pydantic import BaseModel

from diagnostics.values.summary import Relation
from q_agents import Agent


class Lineage(BaseModel, frozen=True):
    """Digests that identify an agent, and the agents that it was fine-tuned from."""

    own: list[str]
    ancestors: list[str]


def get_lineage(agent: Agent) -> Lineage:
    """Return the lineage that the agent's provenance records."""
    own = [agent.sha256]
    ancestors: list[str | None] = []
    provenance = agent.provenance
    while isinstance(provenance, dict):
        # Only a training run's record is unique to one agent. An importer's record is not.
        if "settings" in provenance:
            text = json.dumps(provenance, sort_keys=True, default=str)
            digests = own if provenance is agent.provenance else ancestors
            digests.append(hashlib.sha256(text.encode()).hexdigest())
        ancestors.append(provenance.get("init_sha256"))
        provenance = provenance.get("init")  # type: ignore[assignment]
    return Lineage(own=[*filter(None, own)], ancestors=[*filter(None, ancestors)])


def classify_relation(agent: Agent, sources: Sequence[Lineage]) -> Relation:
    """Return the agent's closest relation to any of `sources`."""
    lineage = get_lineage(agent)
    source_digests = {digest for source in sources for digest in source.own}
    if not (source_digests and lineage.own):
        return "unknown"
    if source_digests.intersection(lineage.own):
        return "source"
    if source_digests.intersection(lineage.ancestors):
        return "descendant"
    source_ancestors = {digest for source in sources for digest in source.ancestors}
    shares_base = source_ancestors.intersection(lineage.own + lineage.ancestors)
    return "same-base" if shares_base else "unrelated"
