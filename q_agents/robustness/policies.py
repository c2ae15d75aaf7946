"""The policies of an evaluation. Workers import this module, so it avoids pandas and SciPy."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from q_agents.robustness.attacks import Attack
from q_agents.robustness.certificates import AdvantageBounds, Certificate
from rl_simulator import InferenceRequest, Policy, RolloutGenerator, Simulator


@dataclass(frozen=True)
class CertifiedPolicy(Policy):
    """Act greedily. The counter `certified` is the number of steps whose action is certified."""

    certificate: Certificate

    def select_action(
        self, sim: Simulator, rng: np.random.Generator, counters: Counter[str]
    ) -> RolloutGenerator[int]:
        action = int((yield sim.obs).argmax())
        certified_action, margin = yield InferenceRequest(self.certificate, sim.obs)
        counters["certified"] += bool(certified_action == action and margin > 0)
        return action


@dataclass(frozen=True)
class AttackedPolicy(Policy):
    """Act greedily on attacked observations. The counter `flipped` counts changed actions."""

    attack: Attack
    skip_certified_states: bool = False
    """Whether to skip the attack where IBP certifies the action. This changes no action."""

    @property
    def is_random(self) -> bool:
        return self.attack.is_random

    def select_action(
        self, sim: Simulator, rng: np.random.Generator, counters: Counter[str]
    ) -> RolloutGenerator[int]:
        seed = int(rng.integers(2**62))
        # The certificate costs more than it saves once fewer than 20% of the states pass it.
        if self.skip_certified_states and counters["attacked"] < 20 + 0.8 * sim.steps:
            action, margin = yield InferenceRequest(Certificate(self.attack.eps), sim.obs)
            if margin > 0:
                return int(action)
        counters["attacked"] += 1
        clean_q_values, attacked_q_values = yield InferenceRequest(self.attack, sim.obs, seed)
        counters["flipped"] += bool(clean_q_values.argmax() != attacked_q_values.argmax())
        return int(attacked_q_values.argmax())


@dataclass(frozen=True)
class WorstCasePolicy(Policy):
    """Take the action with the lowest clean Q-value among those that `bounds` cannot exclude."""

    bounds: AdvantageBounds

    def select_action(
        self, sim: Simulator, rng: np.random.Generator, counters: Counter[str]
    ) -> RolloutGenerator[int]:
        q_values, lower, upper = yield InferenceRequest(self.bounds, sim.obs)
        # A bound that overflowed to NaN excludes no action.
        return int(np.where(upper < lower.max(), np.inf, q_values).argmin())
