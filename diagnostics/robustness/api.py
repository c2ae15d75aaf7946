"""Scores with and without attacks, certified action rates, and greedy worst-case reward."""

import itertools
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast, get_args

import numpy as np
import pandas as pd

from diagnostics.export import flatten_records
from diagnostics.results import Result
from diagnostics.robustness.summary import (
    CERTIFIED,
    CLEAN,
    WORST_CASE,
    AgentEvaluation,
    ConditionSummary,
    EvaluationSummary,
)
from diagnostics.rollouts import Variant, run_episodes
from diagnostics.statistics import Estimate, estimate_ratio
from diagnostics.text_tables import Table
from q_agents import Agent, CertificationMethod, QNetwork, import_auto_lirpa, to_agent_list
from q_agents.robustness.attacks import ATTACKS, Attack
from q_agents.robustness.certificates import AdvantageBounds, Certificate
from q_agents.robustness.perturbation import PerturbationSet
from q_agents.robustness.policies import AttackedPolicy, CertifiedPolicy, WorstCasePolicy
from q_agents.robustness.user_attacks import AttackFunction, UserAttack
from rl_simulator import (
    GreedyPolicy,
    Policy,
    Runner,
    format_eps,
    import_object,
    make_episode_seeds,
    parse_choice,
    require,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Evaluation(Result[EvaluationSummary]):
    """The result of `evaluate`. `rows` holds one row per episode."""

    name = "evaluation"
    summary_type = EvaluationSummary

    @property
    def table(self) -> pd.DataFrame:
        """One row for each agent, test and ε."""
        return flatten_records(
            [
                {"agent": agent.agent, **condition.to_dict()}
                for agent in self.estimates.agents
                for condition in agent.tests
            ]
        )

    def get_compact_table(self) -> Table:
        """Return one row for each agent, with a column for each test and ε."""
        agents = self.estimates.agents
        columns = [
            f"{c.test} at ε = {format_eps(c.eps)}" if c.test != CLEAN else "clean score"
            for c in agents[0].tests
        ]
        rows = [
            [
                agent.agent,
                *(
                    c.certified_rate.format(".1%")
                    if c.certified_rate
                    else c.mean_score.format(",.1f")
                    for c in agent.tests
                ),
            ]
            for agent in agents
        ]
        return Table(f"Robustness in {self.estimates.game}", ["agent", *columns], rows)

    def plot(self) -> "Figure":
        """Plot each test against ε, or as bars if there is at most one ε."""
        from diagnostics.robustness.plots import plot_evaluation

        return plot_evaluation(self.estimates)


def evaluate(
    agents: Agent | Sequence[Agent],
    *,
    attacks: str | AttackFunction | Sequence[str | AttackFunction] = (),
    eps: float | Sequence[float] | None = None,
    certify: bool = False,
    bounds: str = "ibp",
    episodes: int = 30,
    seed: int = 0,
    runner: Runner | None = None,
) -> Evaluation:
    """Score agents on clean observations, and under each attack at each ε.

    Args:
        agents: One agent or several. Their protocols may differ.
        attacks: One attack or several: `fgsm`, `pgd`, `pgd-strong`, `pgd-worst`, `noise`, a
            function `attack(q_function, obs, lower, upper)` that returns the perturbed
            observation, or its path `module:function`. A string is split at commas.
        eps: L-infinity radii, as fractions of each input's range. Default: see `resolve_eps`.
        certify: Whether to add the certified action rate and the greedy worst-case reward.
        bounds: The certification method: `ibp`, `crown-ibp`, or `crown` through auto_LiRPA.
        episodes: The number of episodes per agent, test and ε.
        seed: Episode k uses the seed `seed + k`.
        runner: Where the episodes run and are cached.

    Raises:
        InputError: An argument is invalid, an agent lacks the gradients or bounds it needs,
            or an attack returns an observation outside the ε-ball.
    """
    agents = to_agent_list(agents)
    kinds = resolve_attacks(attacks)
    method = cast(
        CertificationMethod, parse_choice(bounds, get_args(CertificationMethod), "bounds")
    )
    require(kinds or certify or eps is None, "`eps` has no effect without `attacks` or `certify`.")
    radii = resolve_eps(eps, agents) if kinds or certify else []
    if method == "crown":
        import_auto_lirpa()

    variants = [
        variant
        for agent in agents
        for variant in _build_variants(agent, kinds, radii, method if certify else None)
    ]
    seeds = make_episode_seeds(episodes, seed, len(variants))
    runner = runner or Runner()
    for kind in kinds.values():
        if isinstance(kind, UserAttack):
            _check_user_attack(kind, agents[0], max(radii), runner)
    rows, step_count = run_episodes(variants, seeds, runner)
    rows = rows.drop(columns="attacked", errors="ignore")
    summary = EvaluationSummary(
        game=agents[0].protocol.game,
        episodes=len(seeds),
        seed=seeds[0],
        bounds=method if certify else None,
        steps=step_count,
        agents=[_summarize_agent(agent, rows[rows["agent"] == agent.name]) for agent in agents],
    )
    return Evaluation(summary, rows)


def resolve_attacks(
    attacks: str | AttackFunction | Sequence[str | AttackFunction],
) -> dict[str, str | UserAttack]:
    """Map a unique name for each of `attacks` to its key in `ATTACKS` or its `UserAttack`."""
    entries: list[str | AttackFunction] = []
    for entry in [attacks] if isinstance(attacks, str) or callable(attacks) else attacks:
        entries += (
            filter(None, map(str.strip, entry.split(","))) if isinstance(entry, str) else [entry]
        )
    kinds: dict[str, str | UserAttack] = {}
    for entry in entries:
        if not isinstance(entry, str):
            function = getattr(entry, "func", entry)  # A partial takes its function's name.
            name = stem = getattr(function, "__name__", type(function).__name__)
            suffixes = itertools.count(2)
            while name in (*kinds, *ATTACKS, CLEAN, CERTIFIED, WORST_CASE):
                name = f"{stem}-{next(suffixes)}"
            kinds[name] = UserAttack(name, entry)
        elif ":" in entry or entry.endswith(".py"):
            kinds[entry] = UserAttack(entry, import_object(entry, "attack"))
        else:
            name = parse_choice(entry, tuple(ATTACKS), "attack")
            kinds[name] = name
    return kinds


def _check_user_attack(attack: UserAttack, agent: Agent, eps: float, runner: Runner) -> None:
    """Run `attack` twice on an initial state, so that its faults show before any episode."""
    if runner.ray or runner.workers != 1:
        _ = attack.payload
    obs = agent.reference_simulator.reset(0)[None]
    with agent.inference_mode(runner.device) as q_function:
        ball = PerturbationSet(q_function, obs, eps, seeds=[0])
        if not attack(ball).equal(attack(ball)):
            logging.getLogger("qdiag").warning(
                "The attack %s is not repeatable: two equal calls gave different results. Draw "
                "random numbers from the global generators of torch, numpy.random or random, "
                "which are seeded for each call.",
                attack.name,
            )


def resolve_eps(eps: float | Sequence[float] | None, agents: Sequence[Agent]) -> list[float]:
    """Return the unique radii in `eps`, or by default the agents' training ε, or else 1/255.

    Vanilla training does not use its ε, so that value counts only if no robust agent has one.
    """
    if eps is None:
        runs = [agent.provenance for agent in agents if "settings" in agent.provenance]
        robust_radii = {run["settings"]["eps"] for run in runs if run.get("method") != "vanilla"}
        require(len(robust_radii) < 2, "these agents were trained for different ε: set `eps`.")
        fallback = min((run["settings"]["eps"] for run in runs), default=1 / 255)
        return list(robust_radii) or [fallback]
    radii = list(dict.fromkeys(np.ravel(eps).astype(float).tolist()))
    require(radii, "`eps` must hold at least one radius, such as 1/255.")
    for radius in radii:
        hint = f" Did you mean {radius:g}/255?" if 1 < radius <= 255 else ""
        require(
            0 <= radius <= 1,
            f"`eps` must be a fraction of the input range, from 0 to 1, got {radius:g}.{hint}",
        )
    return radii


def _build_variants(
    agent: Agent,
    kinds: dict[str, str | UserAttack],
    radii: Sequence[float],
    method: CertificationMethod | None,
) -> list[Variant]:
    """Return the clean variant, then the attacked ones, then those of the certificate `method`."""
    conditions: list[tuple[str, float, Policy]] = [(CLEAN, 0.0, GreedyPolicy())]
    can_skip = isinstance(agent.network, QNetwork)
    for name, kind in kinds.items():
        require(
            agent.differentiable or not Attack(0, kind).definition.needs_gradients,
            f"the attack {name} needs gradients, and {agent.name} is not differentiable. "
            "The attack noise needs none.",
        )
        conditions += [(name, r, AttackedPolicy(Attack(r, kind), can_skip)) for r in radii]
    if method:
        agent.require_bounds("certification")
        conditions += [(CERTIFIED, r, CertifiedPolicy(Certificate(r, method))) for r in radii]
        conditions += [(WORST_CASE, r, WorstCasePolicy(AdvantageBounds(r, method))) for r in radii]
        # A certified episode equals the clean one. With equal policies, the runner runs it once.
        conditions[0] = (CLEAN, 0.0, CertifiedPolicy(Certificate(radii[0], method)))
    return [Variant(agent, policy, {"test": test, "eps": r}) for test, r, policy in conditions]


def _summarize_agent(agent: Agent, rows: pd.DataFrame) -> AgentEvaluation:
    conditions = [
        _summarize_condition(episodes, test, radius, agent.protocol.min_score)
        for (test, radius), episodes in rows.groupby(["test", "eps"], sort=False)
    ]
    first_by_test = {condition.test: condition for condition in reversed(conditions)}
    headline = next((c for c in conditions if c.flipped_rate is not None), conditions[0])
    fields = dict(headline)
    if CERTIFIED in first_by_test:
        fields["certified_rate"] = first_by_test[CERTIFIED].certified_rate
        fields["worst_case_score"] = first_by_test[WORST_CASE].mean_score
    return AgentEvaluation.from_agent(
        agent, **fields, clean_score=conditions[0].mean_score, tests=conditions
    )


def _summarize_condition(
    rows: pd.DataFrame, test: str, eps: float, min_score: float | None
) -> ConditionSummary:
    is_attack = test not in (CLEAN, CERTIFIED, WORST_CASE)
    return ConditionSummary.from_rows(
        rows,
        min_score,
        test=test,
        eps=eps,
        flipped_rate=_estimate_step_rate(rows, "flipped") if is_attack else None,
        certified_rate=_estimate_step_rate(rows, "certified") if test == CERTIFIED else None,
        scores=rows["score"].tolist(),
        steps=int(rows["steps"].sum()),
    )


def _estimate_step_rate(rows: pd.DataFrame, counter: str) -> Estimate:
    """Estimate the fraction of all steps that `counter` counts. A missing count is 0."""
    counts = rows.reindex(columns=[counter]).fillna(0)[counter]
    return estimate_ratio(counts, rows["steps"], rows["cluster"].to_numpy(), (0, 1))
