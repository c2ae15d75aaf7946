"""The audit: robustness, substitution, values and OSF explanations, with a verdict on each."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from diagnostics import Estimate, resolve_eps
from diagnostics.pipeline import DiagnosticResults, run_diagnostics
from diagnostics.shared_episodes import SharedEpisodeRunner
from osf.auditing import verdicts
from osf.auditing.result import Audit
from osf.auditing.summary import AgentVerdicts, AuditSummary
from osf.comparison import Comparison, compare
from osf.explanation import Explanations, explain
from q_agents import Agent, to_agent_list
from rl_simulator import Runner

_COARSE_OMEGA = (0, 0.05, 0.1, 0.2, 0.5, 1)
_AREA_PRECISION = 0.03
_ATARI_CONCORDANCE_PRECISION = 0.15
_CONCORDANCE_PRECISION = 0.1
_EXAMPLE_HORIZON = 60


def audit(
    agents: Agent | Sequence[Agent],
    *,
    thorough: bool = False,
    episodes: int | None = None,
    precision: float | None = None,
    eps: float | None = None,
    min_score: float | None = None,
    seed: int = 0,
    runner: Runner | None = None,
) -> Audit:
    """Run every diagnostic, and derive verdicts on each agent.

    Args:
        agents: Agents with the same protocol. The first is the baseline.
        thorough: Use four times as many states and queries, narrower intervals and the full
            Ω grid.
        episodes: Episodes per estimate. The default is 30, or 10 in Atari unless `thorough`.
        precision: The target half-width of the substitution curves' areas. The default is 0.03,
            or 0.015 if `thorough`. With `episodes` alone, each point has that many episodes.
        eps: The attack radius, as a fraction of the observation range.
        min_score: The game's minimum score, where qdiag does not know it.
        seed: The seed of the first episode.
        runner: Where the rollouts run.
    """
    agents = to_agent_list(agents)
    protocol = agents[0].protocol
    protocol.validate_return_settings()
    (radius,) = resolve_eps(eps, agents)
    if episodes is None:
        precision = _AREA_PRECISION / (1 + thorough) if precision is None else precision
        episodes = 30 if thorough or not protocol.is_atari else 10
    scale = (4 if thorough else 1) * (1 if protocol.is_atari else 4)
    runner = SharedEpisodeRunner.from_runner(runner)
    common: dict[str, Any] = {"eps": radius, "episodes": episodes, "seed": seed, "runner": runner}
    is_coarse = protocol.is_atari and not thorough
    results = run_diagnostics(
        agents,
        precision=precision,
        omega=None if thorough else _COARSE_OMEGA,
        min_score=min_score,
        states=20 * scale,
        concordance_precision=_ATARI_CONCORDANCE_PRECISION if is_coarse else _CONCORDANCE_PRECISION,
        **common,
    )
    comparison = compare(agents, queries=16 * scale, **common)
    summary = AuditSummary(
        game=protocol.game,
        eps=radius,
        episodes=episodes,
        seed=seed,
        agents=[_derive_verdicts(agent, index, results) for index, agent in enumerate(agents)],
        pairs=results.values.estimates.pairs,
        thorough=thorough,
        precision=precision,
    )
    rows = pd.DataFrame(
        {"agent": agent.agent, **verdict.to_dict()}
        for agent in summary.agents
        for verdict in agent.verdicts
    )
    return Audit(summary, rows, *results, comparison, _explain_example(agents, comparison, runner))


def _derive_verdicts(agent: Agent, index: int, results: DiagnosticResults) -> AgentVerdicts:
    scores = results.evaluation.estimates.agents[index]
    curves = results.substitution.estimates.agents[index]
    values = results.values.estimates.agents[index]
    episodes = results.evaluation.rows[results.evaluation.rows["agent"] == agent.name]
    retention = verdicts.estimate_score_retention(episodes, scores.test, curves.min_score)
    concordance = values.rank_concordance or Estimate(None)
    pair = next((p for p in results.values.estimates.pairs if p.agent == agent.name), None)
    return AgentVerdicts.from_agent(
        agent,
        rank_concordance=concordance,
        auc_gap=curves.auc_gap,
        curve_verdict=curves.verdict,
        clean_score=scores.clean_score,
        score_retention=retention,
        bias=values.bias,
        verdicts=[
            verdicts.check_performance(scores.clean_score, agent.protocol, agent.env is not None),
            verdicts.check_robustness(retention, scores.test, scores.eps, scores.certified_rate),
            verdicts.check_ranking(concordance, pair, curves.verdict, values.kendall_tau),
            verdicts.check_overestimation(values.bias, values.mean_return.value or 0.0),
        ],
    )


def _explain_example(
    agents: Sequence[Agent], comparison: Comparison, runner: Runner | None
) -> Explanations:
    """Explain the query with the most distinct hold lengths, which illustrates the δ slider."""
    rows = comparison.rows
    hold_steps = rows["hold_steps"].clip(upper=_EXAMPLE_HORIZON)
    distinct_counts = hold_steps.groupby([rows["query"], rows["agent"]]).nunique()
    return explain(
        agents,
        query=comparison.queries[int(distinct_counts.groupby("query").sum().idxmax())],
        delta=(comparison.estimates.delta, float(rows["delta"].max())),
        horizon=_EXAMPLE_HORIZON,
        repeats=1,
        runner=runner,
    )
