"""The bundled agents, with their scores and provenance."""

from pathlib import Path
from typing import Any

from diagnostics import statistics
from diagnostics.statistics import Estimate
from diagnostics.summary import SummaryModel
from q_agents import Agent, load_bundled_agents
from q_agents.catalog import load_held_out_scores
from rl_simulator import Protocol, resolve_game


class BundledAgent(SummaryModel):
    """One bundled agent. Both scores were measured with the weights as shipped."""

    name: str
    game: str
    held_out_score: Estimate
    """The greedy score on episodes that are independent of checkpoint selection."""
    held_out_episodes: int
    held_out_sticky: float | None
    score: Estimate
    """The greedy score under the training protocol, which can repeat selection episodes."""
    steps: int
    """Agent steps, including those of the base agent."""
    path: str
    sha256: str | None
    protocol: Protocol
    provenance: dict[str, Any]


class AgentListing(SummaryModel):
    """The summary that `diag agents` prints."""

    agents: list[BundledAgent]


def load_agent_listing(game: str | None = None) -> AgentListing:
    """Return the bundled agents of `game`, or of all games."""
    requested_game = game and resolve_game(game)
    agents = load_bundled_agents().items()
    return AgentListing(
        agents=[
            _describe_agent(path, agent)
            for path, agent in agents
            if requested_game in (None, agent.protocol.game)
        ]
    )


def list_agents(game: str | None = None) -> list[dict[str, Any]]:
    """Return the bundled agents of `game`, or of all games, as `diag agents --json` prints them."""
    return load_agent_listing(game).to_dict()["agents"]


def _describe_agent(path: Path, agent: Agent) -> BundledAgent:
    held_out = load_held_out_scores(path)
    scores = held_out.scores if held_out else []
    return BundledAgent(
        name=agent.name,
        game=agent.protocol.game,
        held_out_score=statistics.estimate_score(scores, agent.protocol.min_score),
        held_out_episodes=len(scores),
        held_out_sticky=held_out.sticky if held_out else None,
        score=estimate_recorded_score(agent),
        steps=agent.provenance["steps"],
        path=str(path),
        sha256=agent.sha256,
        protocol=agent.protocol,
        provenance=agent.provenance,
    )


def estimate_recorded_score(agent: Agent) -> Estimate:
    """Return the mean of the scores in the agent's provenance.

    The file stores no trajectories, so where no-op starts can repeat one, equal scores form a
    cluster.
    """
    scores, protocol = agent.provenance["scores"], agent.protocol
    can_repeat = protocol.is_atari and not protocol.sticky
    return statistics.estimate_score(scores, protocol.min_score, scores if can_repeat else None)
