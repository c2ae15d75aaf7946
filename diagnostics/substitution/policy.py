"""The policy that substitutes the action of a given rank for the greedy action."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from diagnostics.action_equivalence import select_distinct_action
from diagnostics.ranking import rank_actions
from rl_simulator import Policy, RolloutGenerator, Simulator


@dataclass(frozen=True)
class SubstitutionPolicy(Policy):
    """With probability `omega` per step, take the action of `rank` instead of the greedy one.

    The counter `substituted` is the number of steps with a non-greedy action.
    """

    rank: int | None
    """The position in the action ranking, counted from 1 (the greedy action). None selects a
    uniformly random non-greedy action: the second of a ranking that is shuffled at each step."""
    omega: float
    distinct: bool = False
    """Whether equivalent actions are merged before ranking."""

    @property
    def is_random(self) -> bool:
        return self.omega > 0 and (self.omega < 1 or self.rank is None)

    def select_action(
        self, sim: Simulator, rng: np.random.Generator, counters: Counter[str]
    ) -> RolloutGenerator[int]:
        q_values = yield sim.obs
        if rng.random() >= self.omega:
            return int(q_values.argmax())
        ranking, rank = rank_actions(q_values), self.rank
        if rank is None:
            # Sorting first makes the draw independent of the non-greedy Q-values.
            ranking[1:], rank = rng.permutation(sorted(ranking[1:])).tolist(), 2
        action = select_distinct_action(sim, ranking, rank) if self.distinct else ranking[rank - 1]
        counters["substituted"] += action != ranking[0]
        return action
