"""The tables of the `values` result."""

from operator import attrgetter

from cli.tables.common import Blocks, build_agent_table, format_protocols
from cli.terminal import Table
from diagnostics import ReferenceSummary, ValuesSummary
from diagnostics.values.concordance_result import build_concordance_table
from rl_simulator import format_eps

_UNDEFINED_REASONS = {
    "The noise fraction is undefined with one rollout per action, or equal returns.": attrgetter(
        "noise_share"
    ),
    "Kendall's τ is undefined where all actions have the same return.": attrgetter("kendall_tau"),
    "Rank changes are undefined for a Q-function without gradients.": attrgetter("best_changes"),
}


def format_concordance(summary: ValuesSummary | ReferenceSummary) -> Blocks:
    """Return the rank concordances with their verdicts, the cross tables, and the notes."""
    blocks: Blocks = [build_concordance_table(summary)] if summary.pools else []
    for pool in summary.pools:
        agents = [agent for agent in summary.agents if agent.agent in pool.agents]
        sources = [cell.source for cell in agents[0].concordance_by_source]
        rows = [
            [agent.agent, *(c.rank_concordance.format(".2f") for c in agent.concordance_by_source)]
            for agent in agents
        ]
        if len(sources) > 1:
            columns = ["agent", *(f"on the states of {source}" for source in sources)]
            blocks.append(Table("Rank concordance by the source of the states", columns, rows))
        blocks.append(
            f"{', '.join(pool.agents)}: scored on {pool.states:,} states; the intervals resample "
            f"{pool.clusters:,} independent units."
        )
    return [*blocks, *summary.notes]


def format_result(summary: ValuesSummary) -> Blocks:
    """Return the rank concordances, then each agent's own estimates and regrets."""
    agents, eps = summary.agents, format_eps(summary.eps)
    rows = {
        "max Q": (lambda agent: agent.mean_q, ".3f"),
        "Monte Carlo return": (lambda agent: agent.mean_return, ".3f"),
        "overestimation bias": (lambda agent: agent.bias, "+.3f"),
        "action gap, predicted": (lambda agent: agent.action_gap, ".3f"),
        "action gap, Monte Carlo": (lambda agent: agent.true_action_gap, ".3f"),
        "Kendall's τ": (lambda agent: agent.kendall_tau, ".2f"),
        "states where all actions tie": (lambda agent: agent.tied_states, ".0f"),
        "worst returns more than second-best": (lambda agent: agent.worst_beats_second, ".0%"),
        "second-best is equivalent to best": (lambda agent: agent.twin_rate, ".0%"),
        "noise fraction of return variance": (lambda agent: agent.noise_share, ".0%"),
        f"best changes within {eps}": (lambda agent: agent.best_changes, ".0%"),
        f"second-best changes within {eps}": (lambda agent: agent.second_changes, ".0%"),
        f"worst changes within {eps}": (lambda agent: agent.worst_changes, ".0%"),
    }
    rollouts = "one rollout" if summary.repeats == 1 else f"{summary.repeats} rollouts"
    title = f"{summary.game}: each agent's own {summary.states} states, {rollouts} per action"
    regrets = [
        [agent.agent, str(regret.rank), regret.predicted.format(), regret.true.format()]
        for agent in agents
        for regret in agent.regrets[1:]
    ]
    columns = ["agent", "rank", "predicted", "Monte Carlo"]
    return [
        *format_concordance(summary),
        "",
        build_agent_table(title, agents, rows),
        Table("Regret: return lost relative to the greedy action", columns, regrets),
        *(
            reason
            for reason, get_estimate in _UNDEFINED_REASONS.items()
            if any(get_estimate(agent).value is None for agent in agents)
        ),
        *format_protocols(agents),
    ]
