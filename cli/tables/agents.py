"""The tables of the `agents` result."""

from cli.tables.common import Blocks, format_score
from diagnostics import Table
from diagnostics.listing import AgentListing
from rl_simulator import format_eps


def format_result(listing: AgentListing) -> Blocks:
    """Return one row for each bundled agent."""
    rows = []
    for agent in listing.agents:
        settings = agent.provenance["settings"]
        eps = "" if agent.name == "vanilla" else format_eps(settings["eps"])
        steps = f"{agent.steps - settings['steps']:,} + {settings['steps']:,}"
        base = agent.provenance["init"]
        seed = str((base.get("init") or base)["seed"])  # rank-distill has three stages.
        scores = [format_score(agent.held_out_score), format_score(agent.score)]
        rows.append([agent.game, agent.name, *scores, steps, eps, seed])
    score_columns = ["held-out score [95%]", "training-protocol score [95%]"]
    columns = ["game", "agent", *score_columns, "steps: base + fine-tuning", "ε", "seed"]
    return [
        Table("Bundled agents", columns, rows),
        "Held-out scores are greedy, on seeds that took no part in checkpoint selection, with "
        "sticky=0.25 in Atari. The training-protocol score (seeds 0 to 29, no sticky actions) can "
        "repeat the trajectories that selected the checkpoint. --json adds each agent's file, "
        "protocol, settings and versions.",
    ]
