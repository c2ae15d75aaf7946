"""Action-substitution curves: the score lost by taking the i-th best action at a rate Ω."""

import logging
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from diagnostics.environment_groups import require_same_environment
from diagnostics.export import flatten_records
from diagnostics.results import Result
from diagnostics.rollouts import Variant, run_episodes
from diagnostics.substitution.allocation import MIN_EPISODES, allocate_episodes
from diagnostics.substitution.areas import AreaEstimator, PairedAreaEstimator
from diagnostics.substitution.curves import analyze_curves
from diagnostics.substitution.policy import SubstitutionPolicy
from diagnostics.substitution.sampling import StagedSampler
from diagnostics.substitution.summary import Rank, SubstitutionSummary
from diagnostics.text_tables import Table
from q_agents import Agent, to_agent_list
from rl_simulator import (
    GreedyPolicy,
    InputError,
    Protocol,
    Runner,
    make_episode_seeds,
    require,
    suggest_closest_match,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_OMEGA = (0.0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)
"""The grid is densest below 0.2, where curves are steepest."""
DEFAULT_PRECISION = 0.02
DEFAULT_STEPS_PER_CURVE = 500_000
_REMEDIES = {
    "budget": "Increase `budget` to continue.",
    "repeats": "A stochastic environment gives more; in Atari, set `protocol.sticky=0.25`.",
}


class Substitution(Result[SubstitutionSummary]):
    """The result of `substitution_curves`. `rows` holds one row per episode."""

    name = "substitution"
    summary_type = SubstitutionSummary

    @property
    def curves(self) -> pd.DataFrame:
        """One row for each agent, rank and Ω."""
        return flatten_records(
            [
                {"agent": agent.agent, "rank": curve.rank, **point.to_dict()}
                for agent in self.estimates.agents
                for curve in agent.curves
                for point in curve.points
            ]
        )

    @property
    def table(self) -> pd.DataFrame:
        """The AUC of each agent and rank."""
        return pd.DataFrame(
            [
                (agent.agent, curve.rank, curve.auc.value, low, high, agent.verdict)
                for agent in self.estimates.agents
                for curve in agent.curves
                for low, high in [curve.auc.ci or (None, None)]
            ],
            columns=["agent", "rank", "auc", "auc_low", "auc_high", "verdict"],
        )

    @property
    def domination(self) -> pd.DataFrame:
        """One row for each pair of curves that share an agent or a rank."""
        return flatten_records([pair.to_dict() for pair in self.estimates.domination])

    def get_compact_table(self) -> Table:
        """Return one row for each agent: its clean score, its areas and its verdict."""
        agents = self.estimates.agents
        areas = [f"AUC {curve.rank}" for curve in agents[0].curves]
        rows = [
            [
                agent.agent,
                agent.clean_score.format(",.1f"),
                *(curve.auc.format() for curve in agent.curves),
                agent.auc_gap.format(),
                agent.verdict or "undefined",
            ]
            for agent in agents
        ]
        columns = ["agent", "clean score", *areas, "AUC worst - AUC 2", "verdict"]
        return Table(f"Action substitution in {self.estimates.game}", columns, rows)

    def plot(self) -> "Figure":
        """Plot each agent's curves with their confidence bands."""
        from diagnostics.substitution.plots import plot_substitution

        return plot_substitution(self.estimates)


def substitution_curves(
    agents: Agent | Sequence[Agent],
    *,
    ranks: Sequence[Rank] | str = (2, "worst"),
    omega: Sequence[float] = DEFAULT_OMEGA,
    precision: float | None = None,
    budget: int | None = None,
    episodes: int | None = None,
    seed: int = 0,
    min_score: float | None = None,
    tau: float | None = None,
    distinct: bool = False,
    runner: Runner | None = None,
) -> Substitution:
    """Measure the normalized performance drop P_i(Ω), its area, and τ-domination.

    Args:
        agents: One agent, or several with the same protocol.
        ranks: The actions to substitute: ranks counted from 1 (the greedy action), "worst",
            "random" (a uniformly random non-greedy action) or "all". A string is split at commas.
        omega: The substitution probabilities per step, from 0 to 1. 0 is always added.
        precision: Episodes are added in stages until the 95% interval of every AUC and area
            difference is within ± `precision`. The default is 0.02.
        budget: The environment steps after which `precision` is given up. The default is 500,000
            per curve. Four episodes per point always run.
        episodes: A fixed number of episodes per point, instead of `precision` and `budget`.
        seed: The first seed. With `episodes`, episode k of every point uses `seed + k`.
        min_score: The score at which the drop is 1. The default is the lowest score that the
            environment allows.
        tau: If given, each pair of curves reports whether the area between them exceeds it.
        distinct: Whether actions with the same effect count as one in the ranking.
        runner: Where the episodes run and are cached.

    Raises:
        InputError: An argument is out of range, the protocols differ, or no minimum score is known.
    """
    agents = to_agent_list(agents)
    require_same_environment(agents)
    protocol = agents[0].protocol
    positions = resolve_ranks(ranks, agents[0].reference_simulator.n_actions)
    rates = resolve_omega(omega)
    min_score = resolve_min_score(protocol, min_score)
    tau, distinct = None if tau is None else float(tau), bool(distinct)
    require(tau is None or 0 <= tau < math.inf, f"`tau` must be finite and >= 0, got {tau}.")

    variants = []
    for agent in agents:  # Long episodes come first, so that the last batches are short.
        variants.append(Variant(agent, GreedyPolicy(), {"rank": "clean", "omega": 0.0}))
        for rate in rates[1:]:
            for rank, position in positions.items():
                policy = SubstitutionPolicy(position, rate, distinct)
                variants.append(Variant(agent, policy, {"rank": str(rank), "omega": rate}))
    estimator: AreaEstimator
    fields: dict[str, Any] = {}
    if episodes is not None:
        require(
            precision is None and budget is None,
            "`episodes` fixes the sample size: it cannot be combined with `precision` or `budget`.",
        )
        seeds = make_episode_seeds(episodes, seed, len(variants))
        rows, step_count = run_episodes(variants, seeds, runner)
        estimator = PairedAreaEstimator(rows, min_score)
    else:
        precision = DEFAULT_PRECISION if precision is None else float(precision)
        validate_precision(precision)
        budget = _resolve_budget(budget, len(agents) * len(positions))
        seeds = make_episode_seeds(MIN_EPISODES, seed, len(variants))
        sampler = StagedSampler(variants, seeds[0], runner or Runner())
        layout = sampler.build_layout(list(positions), min_score)
        estimator, stop_reason, half_width = allocate_episodes(
            layout, sampler.collect_samples, precision, budget
        )
        rows, step_count = sampler.build_rows(), sampler.step_count
        fields = {
            "precision": precision,
            "budget": budget,
            "half_width": half_width,
            "precision_reached": stop_reason == "precision",
            "stop_reason": stop_reason,
        }
    rows["substituted"] = rows.reindex(columns=["substituted"]).fillna(0).astype(int)

    agent_curves, domination = analyze_curves(estimator, rows, agents, positions, min_score, tau)
    summary = SubstitutionSummary(
        game=protocol.game,
        episodes=int(rows.groupby(["agent", "rank", "omega"]).size().max()),
        seed=seeds[0],
        distinct=distinct,
        steps=step_count,
        tau=tau,
        agents=agent_curves,
        domination=domination,
        **fields,
    )
    if remedy := _REMEDIES.get(summary.stop_reason or ""):
        logging.getLogger("qdiag").warning("%s %s", summary.describe_precision(), remedy)
    return Substitution(summary, rows)


def resolve_min_score(protocol: Protocol, min_score: float | None) -> float:
    """Return `min_score`, or by default the lowest score that `protocol` allows."""
    min_score = protocol.min_score if min_score is None else float(min_score)
    if min_score is None:
        raise InputError(f"the minimum score of {protocol.game} is unknown: set `min_score`.")
    require(math.isfinite(min_score), f"`min_score` must be finite, got {min_score}.")
    return min_score


def validate_precision(precision: float) -> None:
    """Raise `InputError` unless `precision` lies strictly between 0 and 1."""
    hint = f" Did you mean {precision / 100:g}?" if 1 <= precision < 100 else ""
    require(
        0 < precision < 1,
        f"`precision` is the half-width of an area, above 0 and below 1, got {precision:g}.{hint}",
    )


def _resolve_budget(budget: int | None, curve_count: int) -> int:
    budget = DEFAULT_STEPS_PER_CURVE * curve_count if budget is None else budget
    require(1 <= budget < math.inf, f"`budget` must be at least 1 step and finite, got {budget}.")
    return int(budget)


def resolve_ranks(ranks: Sequence[Rank] | str, action_count: int) -> dict[Rank, int | None]:
    """Map each requested rank, as it is reported, to its position in the ranking, best first.

    The position of "random" is None, unless there is only one non-greedy action.
    """
    tokens = [
        str(rank).strip().lower()
        for rank in (ranks.split(",") if isinstance(ranks, str) else np.ravel(ranks))
    ]
    require(action_count > 1, "substitution needs at least 2 actions; this environment has 1.")
    positions: dict[Rank, int | None] = {}
    for token in filter(None, tokens):
        if token == "all":
            positions |= {rank: rank for rank in range(2, max(action_count, 3))}
        if token in ("all", "worst"):
            positions["worst"] = action_count
        elif token == "random":
            positions["random"] = None if action_count > 2 else 2
        elif token.isdecimal() and 1 <= int(token) <= action_count:
            positions[int(token)] = int(token)
        else:
            hint = suggest_closest_match(token, ["worst", "random", "all"])
            raise InputError(
                f"there is no rank '{token}' among this agent's {action_count} actions."
                + (hint or f" Use 2 to {action_count}, worst, random or all.")
            )
    require(positions, "`ranks` must name at least one rank, such as 2,worst.")
    numbers = sorted(rank for rank in positions if isinstance(rank, int))
    order: list[Rank] = [*numbers, "random", "worst"]
    return {rank: positions[rank] for rank in order if rank in positions}


def resolve_omega(omega: Sequence[float]) -> list[float]:
    """Return the unique values of `omega` and 0, in increasing order."""
    rates = np.ravel(omega).astype(float).tolist()
    for rate in rates:
        hint = f"Did you mean {rate / 100:g}?" if 1 < rate <= 100 else "Try 0,0.1,0.5,1."
        require(0 <= rate <= 1, f"`omega` must be a probability from 0 to 1, got {rate:g}. {hint}")
    rates = sorted({0.0, *rates})
    require(len(rates) > 1, "`omega` must include a value above 0. Try 0,0.1,0.5,1.")
    return rates
