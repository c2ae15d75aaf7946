"""The search for an outcome-based semifactual: how long can the greedy action be held?

Two branches start at the query state. The policy branch follows the greedy policy, and the hold
branch repeats the query's greedy action `a`. After step i, the importance gap is
`max_b Q(policy state, b) - Q(hold state, a)`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from diagnostics import StateReference
from osf.outcomes import Outcome, OutcomeEstimator, Prefix
from osf.summary import Semifactual, StopReason
from q_agents.robustness.attacks import Attack
from rl_simulator import (
    InferenceRequest,
    Policy,
    RolloutGenerator,
    Simulator,
    Snapshot,
    Task,
    TaskResult,
)


class HoldTrace(NamedTuple):
    """The record of both branches, up to the step at which the search stopped."""

    action: int
    gaps: list[float]
    """The importance gap after steps 1, 2, ..."""
    stop_reason: StopReason
    policy_actions: list[int]
    final_q: np.ndarray | None
    """The Q-values of the hold branch's last state, or None if a branch's episode ended."""
    policy_sim: Simulator
    """The simulator in the policy branch's last state."""
    policy_rewards: list[float]
    hold_rewards: list[float]


class SearchResult(BaseModel, frozen=True):
    """The result of a `SearchTask`, which answers every δ up to the task's largest."""

    q: list[float]
    """The Q-values at the query state."""
    action: int
    gaps: list[float]
    stop_reason: StopReason
    policy_actions: list[int]
    outcomes: dict[int, Outcome]
    """The measured outcomes by hold length. Length 0 is the greedy policy."""

    def get_true_loss(self, hold_steps: int) -> float | None:
        """Return the discounted return lost by a hold of `hold_steps`, or None if not measured."""
        if hold_steps not in self.outcomes:
            return None
        return self.outcomes[0].discounted_return - self.outcomes[hold_steps].discounted_return

    def count_policy_switches(self, hold_steps: int) -> int:
        """Return how often the policy branch changes its action in its first `hold_steps`."""
        return int(np.count_nonzero(np.diff(self.policy_actions[:hold_steps])))

    def extract_semifactual(self, delta: float) -> Semifactual:
        """Return the hold length and its true loss at the gap threshold `delta`."""
        hold_steps = count_hold_steps(self.gaps, delta)
        return Semifactual(
            delta=delta,
            action=self.action,
            hold_steps=hold_steps,
            stop_reason="gap" if hold_steps < len(self.gaps) else self.stop_reason,
            true_loss=self.get_true_loss(hold_steps),
            true_loss_next=self.get_true_loss(hold_steps + 1),
        )


def count_hold_steps(gaps: Sequence[float], delta: float) -> int:
    """Return the number of `gaps` before the first that exceeds `delta`."""
    return next((index for index, gap in enumerate(gaps) if gap > delta), len(gaps))


def _request_q_values(sim: Simulator, attack: Attack | None) -> RolloutGenerator[np.ndarray]:
    if attack is None:
        return (yield sim.obs)
    return (yield InferenceRequest(attack, sim.obs, sim.steps))[1]


def trace_hold(
    sim: Simulator,
    q: np.ndarray,
    delta: float,
    horizon: int,
    attack: Attack | None = None,
    min_steps: int = 0,
) -> RolloutGenerator[HoldTrace]:
    """Step both branches until the gap exceeds `delta`, an episode ends or `horizon` is reached.

    Args:
        sim: The simulator at the query state. It becomes the hold branch, and is forked for the
            policy branch only when the policy first selects another action.
        q: The Q-values at the query state, of shape (actions,).
        delta: The largest allowed gap, in Q-value units.
        horizon: The maximum number of steps.
        attack: An attack on every observation of both branches.
        min_steps: The number of steps to trace even if an earlier gap exceeds `delta`.
    """
    action, policy_sim, policy_q = int(q.argmax()), sim, q
    gaps: list[float] = []
    policy_actions: list[int] = []
    policy_rewards: list[float] = []
    hold_rewards: list[float] = []

    def build_trace(reason: StopReason, final_q: np.ndarray | None = None) -> HoldTrace:
        return HoldTrace(
            action, gaps, reason, policy_actions, final_q, policy_sim, policy_rewards, hold_rewards
        )

    has_exceeded_delta = False
    while True:
        policy_actions.append(int(policy_q.argmax()))
        if policy_sim is sim and policy_actions[-1] != action:
            policy_sim = sim.fork()
        hold_rewards.append(sim.step(action))
        policy_rewards.append(
            hold_rewards[-1] if policy_sim is sim else policy_sim.step(policy_actions[-1])
        )
        if sim.terminal or sim.done_reason:
            return build_trace("hold ended")
        if policy_sim.terminal or policy_sim.done_reason:
            return build_trace("policy ended")
        q = yield from _request_q_values(sim, attack)
        policy_q = q if policy_sim is sim else (yield from _request_q_values(policy_sim, attack))
        gaps.append(float(policy_q.max()) - float(q[action]))
        has_exceeded_delta |= gaps[-1] > delta
        if (has_exceeded_delta and len(gaps) >= min_steps) or len(gaps) >= horizon:
            return build_trace("gap" if has_exceeded_delta else "horizon", q)


@dataclass(frozen=True)
class SimplifiedPolicy(Policy):
    """Holds each query's action through its OSF state. The following state is the next query."""

    delta: float

    def run_episode(
        self, sim: Simulator, rng: np.random.Generator, counters: Counter[str]
    ) -> RolloutGenerator[None]:
        q = None
        while not sim.done_reason:
            q = (yield sim.obs) if q is None else q
            q = (yield from trace_hold(sim, q, self.delta, sim.protocol.max_steps)).final_q
            counters["queries"] += 1


@dataclass(frozen=True)
class SearchTask(Task):
    """One search for all `deltas`. Its result is a serialized `SearchResult`."""

    query: StateReference
    deltas: tuple[float, ...]
    horizon: int
    outcome_offsets: tuple[int, ...] = ()
    """For each δ's hold length n and each offset k, the outcome of n + k steps is measured."""
    noise_seed: int | None = None
    """Reseeds the environment for both branches. None keeps the episode's own random stream."""
    attack: Attack | None = None
    min_steps: int = 0
    """See `trace_hold`."""
    outcome_lengths: tuple[int, ...] = ()
    """Further hold lengths whose outcomes are measured."""
    policy_outcome: tuple[float, int] | None = None
    """The greedy policy's discounted return and step count from the query, if already known."""

    def run(self, sim: Simulator) -> RolloutGenerator[TaskResult]:
        self.query.restore_state(sim)
        if self.noise_seed is not None:
            sim.reseed(self.noise_seed)
        start = sim.snapshot()
        q = yield from _request_q_values(sim, self.attack)
        trace = yield from trace_hold(
            sim, q, max(self.deltas), self.horizon, self.attack, self.min_steps
        )
        holds = [count_hold_steps(trace.gaps, delta) for delta in self.deltas]
        lengths = {n + k for n in holds for k in self.outcome_offsets} | {*self.outcome_lengths}
        outcomes = (
            (yield from self._estimate_outcomes(sim, start, trace, lengths)) if lengths else {}
        )
        return SearchResult(
            q=q.tolist(),
            action=trace.action,
            gaps=trace.gaps,
            stop_reason=trace.stop_reason,
            policy_actions=trace.policy_actions,
            outcomes=outcomes,
        ).model_dump(mode="json")

    def _estimate_outcomes(
        self, sim: Simulator, start: Snapshot, trace: HoldTrace, lengths: set[int]
    ) -> RolloutGenerator[dict[int, Outcome]]:
        policy_prefix = Prefix(trace.policy_rewards, trace.policy_sim.snapshot())
        hold_prefix = Prefix(trace.hold_rewards, sim.snapshot())
        estimator = OutcomeEstimator(sim, start, trace.action, [hold_prefix])
        if self.policy_outcome:
            value, steps = self.policy_outcome
            outcomes = {0: Outcome(discounted_return=value, steps=steps, actions=[])}
        else:
            outcomes = {0: (yield from estimator.estimate_policy(policy_prefix))}
        shared_steps = next(
            (step for step, action in enumerate(trace.policy_actions) if action != trace.action),
            len(trace.policy_actions),
        )
        for length in sorted(lengths):
            if length <= shared_steps:  # The policy selects the held action for this long.
                outcomes[length] = outcomes[0]
            else:
                outcomes[length] = yield from estimator.estimate_hold(length)
        return outcomes
