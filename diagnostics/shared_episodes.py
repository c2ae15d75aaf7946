"""Running each greedy episode once, for all the diagnostics that need it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diagnostics.returns import get_return_horizon
from diagnostics.state_reference import StateReference, cache_snapshot
from q_agents.robustness.policies import CertifiedPolicy
from rl_simulator import (
    Episode,
    GreedyPolicy,
    Policy,
    RolloutGenerator,
    Runner,
    Simulator,
    Task,
    TaskResult,
)
from rl_simulator.rollout.tasks import AgentInterface

_SNAPSHOT_INTERVAL_STEPS = 128
_GREEDY_POLICIES = (GreedyPolicy, CertifiedPolicy)


@dataclass(frozen=True)
class RecordedEpisode(Task):
    """An episode with its actions, the score after each step, and the terminal steps.

    It also caches periodic snapshots, from which the episode's states are restored later.
    """

    policy: Policy
    seed: int

    def run(self, sim: Simulator) -> RolloutGenerator[TaskResult]:
        scores: list[float] = []
        terminal_steps: list[int] = []

        def record_step() -> None:
            if sim.steps < len(scores):
                return
            scores.append(sim.score)
            if sim.terminal:
                terminal_steps.append(sim.steps)
            if sim.steps and sim.steps % _SNAPSHOT_INTERVAL_STEPS == 0:
                cache_snapshot(sim)

        coroutine = Episode(self.policy, self.seed, record=True).run(sim)
        response: Any = None
        while True:
            try:
                request = coroutine.send(response)
            except StopIteration as stop:
                record_step()
                return {"episode": stop.value, "scores": scores, "terminal_steps": terminal_steps}
            record_step()
            response = yield request


@dataclass(frozen=True)
class SharedEpisodeRunner(Runner):
    """A runner that keeps greedy episodes in memory, and never runs one of them twice.

    An episode of `CertifiedPolicy` takes greedy actions, so it also serves later greedy requests.
    """

    _records: dict[tuple[AgentInterface, int], TaskResult] = field(
        default_factory=dict, compare=False, repr=False
    )
    """The results of `RecordedEpisode`, by agent and seed."""

    @classmethod
    def from_runner(cls, runner: Runner | None) -> "SharedEpisodeRunner":
        """Return a runner with the settings of `runner`, or `runner` itself if it is one."""
        if isinstance(runner, cls):
            return runner
        runner = runner or Runner()
        return cls(**{f.name: getattr(runner, f.name) for f in dataclasses.fields(Runner)})

    def run(self, work: Sequence[tuple[AgentInterface, Task]]) -> list[TaskResult]:
        """Return the same results as `Runner.run`."""
        results: dict[tuple[int, Task], TaskResult] = {}
        pending: list[tuple[AgentInterface, Task, Task]] = []
        for agent, task in work:
            if not isinstance(task, Episode) or type(task.policy) not in _GREEDY_POLICIES:
                pending.append((agent, task, task))
            elif task.policy == GreedyPolicy() and (agent, task.seed) in self._records:
                record = self._records[agent, task.seed]
                results[id(agent), task] = _extract_result(record, task)
            else:
                pending.append((agent, task, RecordedEpisode(task.policy, task.seed)))
        outputs = super().run([(agent, actual_task) for agent, _, actual_task in pending])
        for (agent, task, actual_task), output in zip(pending, outputs, strict=True):
            results[id(agent), task] = output
            if isinstance(task, Episode) and actual_task is not task:
                self._records[agent, task.seed] = output
                results[id(agent), task] = _extract_result(output, task)
        return [results[id(agent), task] for agent, task in work]

    def get_greedy_rewards(
        self, agent: AgentInterface, state: StateReference
    ) -> list[float] | None:
        """Return the raw rewards of the greedy Monte Carlo return from `state`, if recorded.

        They are recorded if `state` is on a greedy Atari episode of `agent` that lasts until a
        terminal step or the return horizon. Elsewhere, score differences have rounding errors.
        """
        record, step = self._records.get((agent, state.seed)), len(state.actions)
        if not record or not agent.protocol.is_atari:
            return None
        actions = record["episode"]["actions"]
        terminal_steps = [terminal for terminal in record["terminal_steps"] if terminal > step]
        last_step = min([step + get_return_horizon(agent.protocol), *terminal_steps])
        if last_step > len(actions) or tuple(actions[:step]) != state.actions:
            return None
        return list(np.diff(record["scores"][step : last_step + 1]).tolist())


def _extract_result(record: TaskResult, task: Episode) -> TaskResult:
    """Return the result that `task` itself gives."""
    omitted = {"actions": not task.record, "certified": task.policy == GreedyPolicy()}
    return {key: value for key, value in record["episode"].items() if not omitted.get(key)}
