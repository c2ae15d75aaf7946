"""Monte Carlo returns."""

import math
from collections.abc import Sequence

import numpy as np

from rl_simulator import Protocol, RolloutGenerator, Simulator, select_epsilon_greedy_action


def get_return_horizon(protocol: Protocol) -> int:
    """Return the step count at which the discount falls to 0.5% in Atari, or 0.001% elsewhere."""
    gamma = protocol.discount
    if gamma in (0, 1):
        return protocol.max_steps if gamma else 1
    final_discount = 5e-3 if protocol.is_atari else 1e-5
    return min(math.ceil(math.log(final_discount) / math.log(gamma)), 100 * protocol.max_steps)


def estimate_monte_carlo_return(
    sim: Simulator,
    initial_actions: Sequence[int],
    noise: float = 0.0,
    rng: np.random.Generator | None = None,
) -> RolloutGenerator[tuple[float, int]]:
    """Take `initial_actions`, then follow the agent's policy, from the current state of `sim`.

    Rewards are transformed and discounted as in training. Only a terminal step or the horizon
    ends the sum: the time limit and the no-reward timeout do not.

    Args:
        sim: The simulator, which this advances.
        initial_actions: The actions of the first steps.
        noise: The policy's ε-greedy rate.
        rng: The source of the random actions. Without it the policy is greedy.

    Returns:
        The discounted return, and the number of steps.
    """
    protocol = sim.protocol
    total, discount, gamma, steps = 0.0, 1.0, protocol.discount, 0
    for steps in range(1, max(get_return_horizon(protocol), len(initial_actions)) + 1):
        if steps <= len(initial_actions):
            action = initial_actions[steps - 1]
        else:
            action = yield from select_epsilon_greedy_action(sim, noise, rng)
        total += discount * protocol.transform_reward(sim.step(action))
        discount *= gamma
        if sim.terminal:
            break
    return total, steps
