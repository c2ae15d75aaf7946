"""Selecting the query states to explain, and validating δ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diagnostics import StateReference
from osf.search import SearchResult, SearchTask, count_hold_steps
from q_agents import Agent
from rl_simulator import Protocol, RolloutGenerator, Runner, Simulator, Task, TaskResult, require

MAX_DELTA_COUNT = 100
_MIN_SEPARATION_STEPS = 10
_MIN_CANDIDATE_COUNT = 48
_CANDIDATES_PER_QUERY = 4


class QueryScore(NamedTuple):
    """How much the explanation of a query shows. Scores compare field by field."""

    is_complete: bool
    """Whether the hold replaces an action switch, and ends at a gap above δ."""
    switch_count: int
    """The number of the policy's action switches during the hold."""
    hold_steps: int


@dataclass(frozen=True)
class GreedyQValuesTask(Task):
    """Records a greedy episode's `actions`, and its Q-values `q` of shape (steps, actions).

    `rewarded_steps` is the number of steps up to and including the last nonzero reward.
    """

    seed: int
    last_step: int | None = None

    def run(self, sim: Simulator) -> RolloutGenerator[TaskResult]:
        sim.reset(self.seed)
        q_values, rewarded_steps = [], 0
        while not sim.done_reason and (self.last_step is None or sim.steps <= self.last_step):
            q = yield sim.obs
            q_values.append(q.tolist())
            if sim.step(int(q.argmax())):
                rewarded_steps = sim.steps
        return {"actions": sim.history, "q": q_values, "rewarded_steps": rewarded_steps}


def resolve_deltas(delta: float | Sequence[float] | None, protocol: Protocol) -> tuple[float, ...]:
    """Return the unique values of `delta`. None gives 0.5 in MountainCar and 0.05 elsewhere."""
    if delta is None:
        return (0.5 if protocol.game == "MountainCar-v0" else 0.05,)
    deltas = tuple(dict.fromkeys(np.atleast_1d(delta).astype(float).tolist()))
    require(
        0 < len(deltas) <= MAX_DELTA_COUNT,
        f"`delta` must have 1 to {MAX_DELTA_COUNT} values, got {len(deltas)}.",
    )
    for value in deltas:
        require(0 <= value < math.inf, f"`delta` must be finite and >= 0, got {value:g}.")
    return deltas


def find_queries(
    agent: Agent,
    step: int | None,
    state: Sequence[float] | None,
    auto: int | None,
    delta: float,
    horizon: int,
    seed: int,
    runner: Runner,
) -> list[StateReference]:
    """Return the states that one of `step`, `state` and `auto` selects. The default is `auto=1`.

    `auto` searches from a sample of the episode's states, with the threshold `delta` and up to
    `horizon` steps, and selects those with the highest `QueryScore`.
    """
    selector_count = sum(selector is not None for selector in (step, state, auto))
    require(selector_count <= 1, "give only one of `step`, `state` and `auto`.")
    if state is not None:
        agent.reference_simulator.reset(seed, state)  # Raises InputError for an invalid state.
        return [StateReference(seed, state=tuple(map(float, state)))]
    require(step is None or step >= 0, f"`step` must be >= 0, got {step}.")
    require(auto is None or auto > 0, f"`auto` must be >= 1, got {auto}.")
    (episode,) = runner.run([(agent, GreedyQValuesTask(seed, step))])
    actions = tuple(episode["actions"])
    if step is not None:
        require(
            step < len(actions),
            f"`step` is out of range, got {step}: with seed {seed}, {agent.name}'s episode has "
            f"the steps 0 to {len(actions) - 1}.",
        )
        return [StateReference(seed, actions[:step])]
    count = auto or 1
    require(
        count <= len(actions),
        f"`auto` must not exceed the episode length of {len(actions)} steps, got {count}.",
    )
    candidate_count = max(_MIN_CANDIDATE_COUNT, _CANDIDATES_PER_QUERY * count)
    # After its last reward, an agent is often stuck in a loop where no action has an effect.
    step_count = max(episode["rewarded_steps"] or len(actions), candidate_count)
    q_values = np.array(episode["q"][:step_count])
    steps = select_candidate_steps(q_values, delta, horizon, candidate_count)
    candidates = [StateReference(seed, actions[:step]) for step in steps]
    results = runner.run([(agent, SearchTask(state, (delta,), horizon)) for state in candidates])
    scores = [_score_search(SearchResult.model_validate(result), delta) for result in results]
    return [candidates[index] for index in select_top_k_separated(steps, scores, count)]


def select_candidate_steps(q: np.ndarray, delta: float, horizon: int, count: int) -> list[int]:
    """Split an episode into at most `count` segments, and return the best step of each.

    The best step is followed by the most action switches while its own greedy action
    stays within `delta` of the best Q-value. `q` has the shape (steps, actions).
    """
    actions, regrets = q.argmax(1), q.max(1, keepdims=True) - q

    def count_switches(step: int) -> int:
        length = count_hold_steps(regrets[step : step + horizon, actions[step]].tolist(), delta)
        return int(np.count_nonzero(np.diff(actions[step : step + length])))

    segments = np.array_split(np.arange(len(q)), min(count, len(q)))
    return [max(segment.tolist(), key=count_switches) for segment in segments]


def _score_search(search: SearchResult, delta: float) -> QueryScore:
    semifactual = search.extract_semifactual(delta)
    switch_count = search.count_policy_switches(semifactual.hold_steps)
    ends_at_gap = semifactual.stop_reason == "gap"
    return QueryScore(switch_count > 0 and ends_at_gap, switch_count, semifactual.hold_steps)


def select_top_k_separated(
    steps: Sequence[int], scores: Sequence[QueryScore], count: int
) -> list[int]:
    """Return the indices of the `count` highest `scores`, skipping steps near a selected one.

    A step within the hold of another counts as near. It is used only if too few others remain.
    """
    ranking = sorted(range(len(steps)), key=scores.__getitem__, reverse=True)
    selected: list[int] = []

    def is_overlapping(index: int, other: int) -> bool:
        first, second = sorted((index, other), key=steps.__getitem__)
        return steps[second] - steps[first] < max(scores[first].hold_steps, _MIN_SEPARATION_STEPS)

    for index in ranking:
        if len(selected) < count and not any(is_overlapping(index, other) for other in selected):
            selected.append(index)
    return [*selected, *(index for index in ranking if index not in selected)][:count]
