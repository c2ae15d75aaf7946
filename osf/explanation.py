"""Explaining single states with outcome-based semifactuals."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from diagnostics import Result, StateReference, Table, write_figures
from diagnostics.export import Formats
from diagnostics.statistics import Estimate, estimate_mean
from osf.cases import MIN_TRACE_STEPS, ExplanationCase
from osf.counterfactuals import Counterfactual, find_counterfactuals
from osf.manifest import delete_stale_files
from osf.queries import find_queries, resolve_deltas
from osf.search import SearchResult, SearchTask
from osf.summary import (
    CounterfactualSummary,
    ExplanationsSummary,
    ExplanationSummary,
)
from q_agents import Agent, to_agent_list
from rl_simulator import Runner, make_episode_seeds, require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_REPEATS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Explanations(Result[ExplanationsSummary]):
    """The result of `explain`. `rows` has one row for each agent, query, δ and noise seed."""

    cases: list[ExplanationCase] = field(default_factory=list)
    """One case for each agent and query."""

    name = "explanation"
    summary_type = ExplanationsSummary

    def plot(self, case: int = 0) -> "Figure":
        """Return the figure of `cases[case]`."""
        from osf.plots.explanation import plot_case

        return plot_case(self.cases[case])

    def get_compact_table(self) -> Table:
        """Return each explanation's action, hold length and true loss."""
        rows = []
        for e in self.estimates.agents:
            loss = e.true_loss if isinstance(e.true_loss, Estimate) else Estimate(e.true_loss)
            labels = [e.agent, str(e.step), f"{e.delta:g}", e.action_name]
            rows.append([*labels, str(e.hold_steps), loss.format()])
        columns = ["agent", "step", "δ", "action", "hold length", "true loss"]
        return Table(f"Outcome-based semifactuals in {self.estimates.game}", columns, rows)

    def save_figures(self, directory: Path, stem: str, formats: Formats) -> list[Path]:
        """Write a figure of each case and, in Atari, a GIF of each case.

        Figures of the previous save under this `stem` are deleted, unless they were modified.
        """
        from osf.plots.animation import write_gif

        paths = []
        for index, case in enumerate(self.cases):
            case_stem = f"{stem}-{index + 1}" if index else stem
            paths += write_figures(directory, case_stem, self.plot(index), formats)
            if case.agent.protocol.is_atari:
                paths.append(write_gif(case, directory / f"{case_stem}.gif"))
        delete_stale_files(directory / f".{stem}.manifest", paths)
        return paths


def explain(
    agents: Agent | Sequence[Agent],
    *,
    step: int | None = None,
    state: Sequence[float] | None = None,
    auto: int | None = None,
    query: StateReference | None = None,
    delta: float | Sequence[float] | None = None,
    horizon: int = 200,
    repeats: int | None = None,
    counterfactuals: int = 0,
    seed: int = 0,
    runner: Runner | None = None,
) -> Explanations:
    """Find how long each agent can hold its greedy action at a query, and the return it loses.

    One of `step`, `state`, `auto` and `query` selects the query. The default is `auto=1`.

    Args:
        agents: The agents to explain.
        step: A step, from 0, of each agent's own greedy episode.
        state: A state vector, in an environment whose observation is its state.
        auto: The number of queries to select from each agent's own greedy episode: those
            whose hold, at the first δ, replaces the most action switches of the policy.
        query: One state for all agents.
        delta: One or more thresholds on the importance gap, in Q-value units. The default is
            0.05, and 0.5 in MountainCar.
        horizon: The maximum hold length, in steps.
        repeats: The number of noise seeds in a stochastic environment, 10 by default. The first
            is the episode's own random stream, and gives the hold length. The others give the
            mean true loss of a hold of that length.
        counterfactuals: The number of states to search for the nearest-neighbour baseline.
        seed: The seed of the episode.
        runner: Where the rollouts run.
    """
    agents, runner = to_agent_list(agents), runner or Runner()
    deltas = resolve_deltas(delta, agents[0].protocol)
    require(horizon > 0, f"`horizon` must be >= 1, got {horizon}.")
    require(repeats is None or repeats > 0, f"`repeats` must be >= 1, got {repeats}.")
    seeds = make_episode_seeds(repeats or _DEFAULT_REPEATS, seed, len(agents) * max(auto or 1, 1))
    cases, entries, records = [], [], []
    for agent in agents:
        queries = [query] if query else []
        queries = queries or find_queries(
            agent, step, state, auto, deltas[0], horizon, seed, runner
        )
        noise_seeds = seeds[1:] if agent.reference_simulator.is_stochastic else ()
        all_searches = _run_searches(agent, queries, deltas, horizon, noise_seeds, runner)
        neighbors: list[list[Counterfactual]] = [[] for _ in queries]
        if counterfactuals:
            neighbors = find_counterfactuals(agent, queries, counterfactuals, seed, runner)
        for index, (start, searches) in enumerate(zip(queries, all_searches, strict=True)):
            cases.append(ExplanationCase(agent, start, deltas, searches[0], neighbors[index]))
            labels = {"agent": agent.name, "query": index + 1, "step": len(start.actions)}
            for threshold in deltas:
                entries.append(_summarize_case(cases[-1], index + 1, threshold, searches))
                for repeat, search in enumerate(searches):
                    row = labels | {"repeat": repeat} | dict(search.extract_semifactual(threshold))
                    if noise_seeds:
                        row["fixed_hold_loss"] = search.get_true_loss(entries[-1].hold_steps)
                    records.append(row)
    summary = ExplanationsSummary(
        game=agents[0].protocol.game, seed=seed, horizon=horizon, agents=entries
    )
    return Explanations(summary, pd.DataFrame(records), cases)


def _run_searches(
    agent: Agent,
    queries: Sequence[StateReference],
    deltas: tuple[float, ...],
    horizon: int,
    noise_seeds: Sequence[int],
    runner: Runner,
) -> list[list[SearchResult]]:
    """Return each query's searches: under the episode's own noise, then under each noise seed.

    The later searches also measure the outcomes of the hold lengths that the first one finds.
    """
    offsets = (0, 1) if agent.protocol.has_return_settings else ()
    tasks = [SearchTask(q, deltas, horizon, offsets, min_steps=MIN_TRACE_STEPS) for q in queries]
    searches = [SearchResult.model_validate(r) for r in runner.run([(agent, t) for t in tasks])]
    work = [
        (agent, replace(task, noise_seed=seed, outcome_lengths=(*search.outcomes,), min_steps=0))
        for task, search in zip(tasks, searches, strict=True)
        for seed in noise_seeds
    ]
    repeats = map(SearchResult.model_validate, runner.run(work))
    return [[search, *islice(repeats, len(noise_seeds))] for search in searches]


def _estimate_true_loss(
    searches: Sequence[SearchResult], hold_steps: int
) -> Estimate | float | None:
    """Return the loss of a single search, or else its mean over all searches but the first.

    The first search's noise determined `hold_steps`, so its loss is a biased sample.
    """
    first_loss, *losses = (search.get_true_loss(hold_steps) for search in searches)
    return estimate_mean(np.array(losses)) if losses and first_loss is not None else first_loss


def _summarize_case(
    case: ExplanationCase, query_number: int, delta: float, searches: Sequence[SearchResult]
) -> ExplanationSummary:
    """Summarize `case` at `delta`, given its search under each noise seed."""
    search, sim = case.search, case.agent.reference_simulator
    semifactuals = [repeat.extract_semifactual(delta) for repeat in searches]
    hold_steps = semifactuals[0].hold_steps
    states = [None]
    if len(sim.obs_shape) == 1:
        states = case.replay_observations([search.action] * hold_steps).tolist()
    return ExplanationSummary.from_agent(
        case.agent,
        query=query_number,
        step=len(case.query.actions),
        delta=delta,
        action=search.action,
        hold_steps=hold_steps,
        stop_reason=semifactuals[0].stop_reason,
        true_loss=_estimate_true_loss(searches, hold_steps),
        true_loss_next=_estimate_true_loss(searches, hold_steps + 1),
        policy_switches=search.count_policy_switches(hold_steps),
        action_name=case.action_name,
        q=search.q,
        gaps=search.gaps[: hold_steps + 1],
        query_state=states[0],
        osf_state=states[-1],
        steps_after_policy=search.outcomes[0].steps if search.outcomes else None,
        steps_after_hold=search.outcomes[hold_steps].steps if search.outcomes else None,
        hold_steps_by_noise=[s.hold_steps for s in semifactuals] if len(semifactuals) > 1 else None,
        counterfactuals=[
            CounterfactualSummary(
                seed=state.seed,
                step=len(state.actions),
                action_name=sim.action_names[action],
                distance=distance,
            )
            for state, action, distance in case.counterfactuals
        ],
    )
