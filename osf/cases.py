"""One agent's search at one query, with everything that its figures need."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from diagnostics import StateReference
from osf.counterfactuals import Counterfactual
from osf.search import SearchResult, count_hold_steps
from q_agents import Agent

MIN_TRACE_STEPS = 12
"""Both branches are traced and plotted for this many steps, even if the hold is shorter."""


@dataclass(frozen=True)
class ExplanationCase:
    """The search of `agent` at `query`, under the episode's own random stream."""

    agent: Agent
    query: StateReference
    deltas: tuple[float, ...]
    search: SearchResult
    counterfactuals: list[Counterfactual]

    @property
    def title(self) -> str:
        """The agent's name and the query, for a figure's title."""
        if self.query.state:
            return f"{self.agent.name} at ({', '.join(f'{x:g}' for x in self.query.state)})"
        return f"{self.agent.name} at step {len(self.query.actions)} of seed {self.query.seed}"

    @property
    def action_name(self) -> str:
        """The name of the held action."""
        return self.agent.reference_simulator.action_names[self.search.action]

    @property
    def hold_steps(self) -> int:
        """The hold length at the first δ."""
        return count_hold_steps(self.search.gaps, self.deltas[0])

    @property
    def plotted_steps(self) -> int:
        """The number of steps to plot: past the OSF state, and enough to show a short hold fail."""
        return min(max(self.hold_steps + 1, MIN_TRACE_STEPS), len(self.search.policy_actions))

    def replay_observations(self, actions: Sequence[int]) -> np.ndarray:
        """Return the observations at the query and after each action: (1 + len(actions), ...)."""
        sim = self.agent.reference_simulator
        self.query.restore_state(sim)
        observations = [sim.obs]
        for action in actions:
            sim.step(action)
            observations.append(sim.obs)
        return np.array(observations)
