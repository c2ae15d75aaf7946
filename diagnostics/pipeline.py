"""The three agent diagnostics in sequence, as the audit and the sweep run them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from diagnostics.environment_groups import require_same_environment
from diagnostics.robustness.api import Evaluation, evaluate
from diagnostics.shared_episodes import SharedEpisodeRunner
from diagnostics.substitution.api import (
    DEFAULT_OMEGA,
    Substitution,
    resolve_min_score,
    substitution_curves,
    validate_precision,
)
from diagnostics.values.api import Values, check_values
from q_agents import Agent, to_agent_list
from rl_simulator import Runner


class DiagnosticResults(NamedTuple):
    """The results of `run_diagnostics`. Each lists the agents in order, after any `baseline`."""

    evaluation: Evaluation
    substitution: Substitution
    values: Values


def run_diagnostics(
    agents: Agent | Sequence[Agent],
    *,
    eps: float,
    episodes: int,
    precision: float | None = None,
    omega: Sequence[float] | None = None,
    min_score: float | None = None,
    states: int | None = None,
    concordance_precision: float | None = None,
    baseline: Agent | None = None,
    seed: int = 0,
    runner: Runner | None = None,
) -> DiagnosticResults:
    """Run `evaluate`, `substitution_curves` and `check_values`, with shared greedy episodes.

    The attack is PGD if every agent is differentiable, and random noise otherwise. Certificates
    are computed if every agent supports bounds.

    Args:
        agents: Agents of one game.
        eps: The L-infinity radius, as a fraction of the observation range.
        episodes: Episodes for each estimate.
        precision: The target half-width of the curves' areas. It replaces `episodes` there.
        omega: The substitution rates. None selects the default grid.
        min_score: The game's minimum score, where qdiag does not know it.
        states: The number of states whose Monte Carlo returns are estimated.
        concordance_precision: The `precision` of `check_values`.
        baseline: An agent that precedes `agents` in `check_values` only, so that the paired
            rank concordances are relative to it.
        seed: The seed of the first episode.
        runner: Where the rollouts run.
    """
    agents = to_agent_list(agents)
    require_same_environment(agents)
    if precision is not None:
        validate_precision(precision)
    min_score = resolve_min_score(agents[0].protocol, min_score)
    common: dict[str, Any] = {"seed": seed, "runner": SharedEpisodeRunner.from_runner(runner)}
    # The evaluation runs first, because its certified episodes are the others' greedy episodes.
    evaluation = evaluate(
        agents,
        attacks="pgd" if all(agent.differentiable for agent in agents) else "noise",
        certify=all(agent.supports_bounds for agent in agents),
        eps=eps,
        episodes=episodes,
        **common,
    )
    substitution = substitution_curves(
        agents,
        omega=DEFAULT_OMEGA if omega is None else omega,
        episodes=episodes if precision is None else None,
        precision=precision,
        min_score=min_score,
        **common,
    )
    values = check_values(
        [baseline, *agents] if baseline else agents,
        states=states,
        eps=eps,
        episodes=episodes,
        precision=concordance_precision,
        **common,
    )
    return DiagnosticResults(evaluation, substitution, values)
