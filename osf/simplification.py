"""The simplified policy's score and action switch rate, beside those of the greedy policy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from diagnostics import Result, Table, flatten_records, run_episodes
from diagnostics.statistics import estimate_ratio
from diagnostics.summary import AgentSummary
from osf.queries import resolve_deltas
from osf.search import SimplifiedPolicy
from osf.summary import PolicySummary, SimplificationSummary
from q_agents import Agent, to_agent_list
from rl_simulator import EpsilonGreedyPolicy, GreedyPolicy, Policy, Runner, make_episode_seeds

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_DELTAS = (0.02, 0.03, 0.04, 0.05)


class Simplification(Result[SimplificationSummary]):
    """The result of `simplify`. `rows` has one row for each episode."""

    name = "simplification"
    summary_type = SimplificationSummary

    @property
    def table(self) -> pd.DataFrame:
        """The estimates, with one row for each agent and policy."""
        return flatten_records([row.to_dict() for row in self.estimates.rows])

    def get_compact_table(self) -> Table:
        """Return the score and the steps per action switch of each agent and policy."""
        rows = [
            [
                row.agent,
                row.policy if row.delta is None else f"δ = {row.delta:g}",
                row.mean_score.format(",.1f"),
                row.steps_per_switch.format(".2f"),
            ]
            for row in self.estimates.rows
        ]
        columns = ["agent", "policy", "score", "steps per switch"]
        return Table(f"Simplified policies in {self.estimates.game}", columns, rows)

    def plot(self) -> "Figure":
        """Return a figure of the score and the steps per action switch against δ."""
        from osf.plots.summaries import plot_simplification

        return plot_simplification(self.estimates)


def simplify(
    agents: Agent | Sequence[Agent],
    *,
    delta: float | Sequence[float] = DEFAULT_DELTAS,
    episodes: int = 30,
    seed: int = 0,
    runner: Runner | None = None,
) -> Simplification:
    """Evaluate the greedy policy, the 0.05-greedy policy and the simplified policy at each δ.

    Args:
        agents: The agents to evaluate.
        delta: One or more thresholds on the importance gap, in Q-value units.
        episodes: The number of episodes per agent and policy.
        seed: The seed of the first episode.
        runner: Where the rollouts run.
    """
    agents = to_agent_list(agents)
    deltas = resolve_deltas(delta, agents[0].protocol)
    policies: list[tuple[str, float | None, Policy]] = [
        ("greedy", None, GreedyPolicy()),
        ("0.05-greedy", None, EpsilonGreedyPolicy(0.05)),
        *(("simplified", threshold, SimplifiedPolicy(threshold)) for threshold in deltas),
    ]
    variants: list[tuple[Agent, Policy, dict[str, Any]]] = [
        (agent, policy, {"policy": name, "delta": threshold})
        for agent in agents
        for name, threshold, policy in policies
    ]
    seeds = make_episode_seeds(episodes, seed, len(variants))
    rows, step_count = run_episodes(variants, seeds, runner)
    entries = []
    for index, (agent, _, labels) in enumerate(variants):
        variant_rows = rows[index * len(seeds) : (index + 1) * len(seeds)]
        steps, switches, clusters = variant_rows[["steps", "switches", "cluster"]].to_numpy().T
        frames = steps * agent.protocol.frame_skip
        entries.append(
            PolicySummary.from_rows(
                variant_rows,
                agent.protocol.min_score,
                agent=agent.name,
                **labels,
                steps_per_switch=estimate_ratio(steps, switches, clusters),
                frames_per_switch=estimate_ratio(frames, switches, clusters),
            )
        )
    summary = SimplificationSummary(
        game=agents[0].protocol.game,
        episodes=len(seeds),
        seed=seeds[0],
        steps=step_count,
        rows=entries,
        agents=[AgentSummary.from_agent(agent) for agent in agents],
    )
    return Simplification(summary, rows)
