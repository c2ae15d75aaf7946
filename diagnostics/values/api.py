"""Comparing Q-values with Monte Carlo returns from the simulator."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from diagnostics.environment_groups import label_environments
from diagnostics.returns import get_return_horizon
from diagnostics.robustness.api import resolve_eps
from diagnostics.state_sampling import sample_on_policy_states
from diagnostics.text_tables import Table
from diagnostics.values import staging
from diagnostics.values.concordance_result import ConcordanceResult
from diagnostics.values.observations import get_interface
from diagnostics.values.pooling import MeasuredState, PoolBuilder
from diagnostics.values.state_table import build_state_row, summarize_agent_values
from diagnostics.values.summary import ValuesSummary
from diagnostics.values.tasks import InspectStateTask, StateReturnsTask
from q_agents import Agent, to_agent_list
from rl_simulator import (
    Runner,
    Task,
    create_output_directory,
    find_differences,
    make_episode_seeds,
    require,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ATARI_NOISE = 0.01
_MAX_REPEATS = 10_000
_MIN_PRECISION = 0.01


class Values(ConcordanceResult[ValuesSummary]):
    """The result of `check_values`, with one row per agent and state of its greedy episodes."""

    name = "values"
    summary_type = ValuesSummary

    def plot(self) -> "Figure":
        from diagnostics.values.plots import plot_values

        return plot_values(self.estimates, self.rows)

    def get_compact_table(self) -> Table:
        table = super().get_compact_table()
        rows = [
            [*row, agent.kendall_tau.format(".2f"), agent.bias.format("+.2f")]
            for row, agent in zip(table.rows, self.estimates.agents, strict=True)
        ]
        return Table(table.title, [*table.columns, "Kendall's τ", "overestimation bias"], rows)


def check_values(
    agents: Agent | Sequence[Agent],
    *,
    states: int | None = None,
    repeats: int | None = None,
    noise: float | None = None,
    eps: float | None = None,
    episodes: int = 10,
    precision: float | None = None,
    save_reference: str | Path | None = None,
    seed: int = 0,
    runner: Runner | None = None,
) -> Values:
    """Compare Q-values with the Monte Carlo return of every action, at on-policy states.

    Rank concordance scores each agent on the pooled states of all agents with its protocol, and
    pairs it with the first of them. The other estimates use an agent's own greedy states.

    Args:
        agents: One agent, or several of one game with the baseline first.
        states: The number of greedy states per agent. Default: 40 in Atari, else 200.
        repeats: The number of rollouts per state and action. Default: 3 in Atari, else 32.
        noise: The ε-greedy rate of the rollout policy. The bias is measured without it.
            Default: 0.01 in Atari without sticky actions, else 0.
        eps: The radius of the rank change attack, as a fraction of the observation range.
        episodes: The number of greedy episodes to sample the states from.
        precision: Add episodes to the pool until each concordance difference is within this
            half-width, or the budget is spent. Default: 0.1, or no addition if `states` is given.
        save_reference: A path to write the pool to, as a reference set.
        seed: The seed of the first episode.
        runner: Where the rollouts run and are cached.
    """
    agents, runner = to_agent_list(agents), runner or Runner()
    _validate_agents(agents)
    groups = _group_by_protocol(agents)
    is_atari = agents[0].protocol.is_atari
    is_stochastic = agents[0].reference_simulator.is_stochastic
    if precision is None and states is None:
        precision = staging.DEFAULT_PRECISION
    noise = (_ATARI_NOISE if is_atari and not is_stochastic else 0.0) if noise is None else noise
    states = (40 if is_atari else 200) if states is None else states
    # In a deterministic Atari game, a new state narrows the intervals more than a repeat does.
    max_extra_repeats = 1 if repeats is None and is_atari and not is_stochastic else _MAX_REPEATS
    repeats = (3 if is_atari else 32) if repeats is None else repeats
    require(states > 0, f"`states` must be at least 1, got {states}.")
    require(0 < repeats <= _MAX_REPEATS, f"`repeats` must be 1 to {_MAX_REPEATS:,}, got {repeats}.")
    require(0 <= noise <= 1, f"`noise` must be between 0 and 1, got {noise:g}.")
    require(
        precision is None or _MIN_PRECISION <= precision <= 2,
        f"`precision` must be between {_MIN_PRECISION} and 2, got {precision}.",
    )
    repeats = repeats if is_stochastic or noise else 1
    (radius,) = resolve_eps(eps, agents)
    tasks_per_state = sum(agent.reference_simulator.n_actions + 1 for agent in agents)
    make_episode_seeds(states, seed, tasks_per_state)  # Raises if there is too much work.
    seeds, notes = make_episode_seeds(episodes, seed), _describe_separate_groups(groups)
    if save_reference is not None:
        require(not notes, f"`save_reference` needs agents with one protocol. {' '.join(notes)}")
        path = Path(save_reference).expanduser()
        require(not path.is_dir(), f"`save_reference` must name a file, and {path} is a directory.")
        create_output_directory(path.parent)

    measured = _measure_states(agents, states, seeds, repeats, noise, radius, runner)
    builders = [PoolBuilder(group, measured, runner) for group in groups]
    pools = []
    for builder in builders:
        is_precise = None
        if precision is not None:
            builder.extend_pool(precision, min(repeats, max_extra_repeats), noise, seed)
            is_precise = staging.get_half_width(builder.scored.comparison) <= precision
        pools.append(
            builder.scored.summarize_pool(
                extra_episodes=builder.extra_episodes, precision_reached=is_precise
            )
        )
        notes += builder.scored.list_notes()
    if any(pool.precision_reached is False for pool in pools):
        notes.append(f"The step budget ran out before the intervals were within ±{precision:g}.")
    scored = [builder.scored for builder in builders]
    if save_reference is not None:
        scored[0].reference.save(save_reference)

    rows = pd.DataFrame(
        {"agent": agent.name, "seed": state.seed, "step": len(state.actions)}
        | {"cluster": state.cluster}
        | build_state_row(inspection, rollouts)
        for agent, state, inspection, rollouts in measured
    )
    fields = {name: pool.get_agent_fields(name) for pool in scored for name in pool.q_values}
    steps = sum({id(entry.rollouts): entry.rollouts["steps"] for entry in measured}.values())
    summary = ValuesSummary(
        game=agents[0].protocol.game,
        pairs=[pair for pool in scored for pair in pool.comparison.pairs],
        pools=pools,
        costliest_states=[state for pool in scored for state in pool.list_costliest_states()],
        notes=list(dict.fromkeys(notes)),
        states=states,
        repeats=repeats,
        noise=noise,
        eps=radius,
        seed=seed,
        episodes=episodes,
        steps=steps + sum(builder.extra_steps for builder in builders),
        precision=precision,
        agents=[
            summarize_agent_values(agent, rows[rows["agent"] == agent.name], **fields[agent.name])
            for agent in agents
        ],
    )
    return Values(summary, rows, scored)


def _validate_agents(agents: Sequence[Agent]) -> None:
    for agent in agents:
        get_return_horizon(agent.protocol)  # Raises before any rollout if `gamma` is unknown.
        require(
            agent.reference_simulator.n_actions > 1,
            f"{agent.name} has one action, and a ranking needs at least two.",
        )
    settings = {
        (agent.protocol.game, agent.reference_simulator.is_stochastic, agent.protocol.noop_max)
        for agent in agents
    }
    require(
        len(settings) == 1,
        "the agents differ in game, sticky actions or no-op starts: run them separately.",
    )


def _group_by_protocol(agents: Sequence[Agent]) -> list[list[Agent]]:
    """Return the groups of agents whose states and returns can be pooled."""
    groups: dict[object, list[Agent]] = {}
    labels = label_environments(agents, compare_observations=True)
    for agent, label in zip(agents, labels, strict=True):
        groups.setdefault((agent.protocol, get_interface(agent), label), []).append(agent)
    return list(groups.values())


def _describe_separate_groups(groups: list[list[Agent]]) -> list[str]:
    """Return a sentence for each group after the first, which names how it differs."""
    baseline, sentences = groups[0][0], []
    for group in groups[1:]:
        differences = find_differences(baseline.protocol, group[0].protocol)
        fields = ", ".join(f"{key} ({new} and {old})" for key, (old, new) in differences.items())
        sentences.append(
            f"The states of {', '.join(agent.name for agent in group)} are not pooled with those "
            f"of {baseline.name}, and their rank concordances are not comparable: the agents "
            f"differ in {fields or 'their environments, observations or actions'}."
        )
    return sentences


def _measure_states(
    agents: Sequence[Agent],
    state_count: int,
    seeds: range,
    repeats: int,
    noise: float,
    eps: float,
    runner: Runner,
) -> list[MeasuredState]:
    """Sample `state_count` states of each agent's greedy episodes, and run their tasks."""
    samples = sample_on_policy_states(agents, [state_count] * len(agents), seeds, runner)
    states = [(agent, s) for agent, sample in zip(agents, samples, strict=True) for s in sample]
    tasks: list[tuple[Agent, Task]] = []
    for agent, state in states:
        tasks.append((agent, InspectStateTask(state, eps if agent.differentiable else None)))
        tasks.append((agent, StateReturnsTask(state, repeats, noise)))
    results = iter(runner.run(tasks))
    return [MeasuredState(agent, state, next(results), next(results)) for agent, state in states]
