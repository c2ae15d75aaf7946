"""A layered tabular MDP whose Q-values are known exactly, for any policy."""

import gymnasium
import numpy as np
import torch

from q_agents import wrap_agent

GAME, GAMMA = "Layered-v0", 0.9
LAYER_COUNT, LAYER_SIZE, ACTION_COUNT = 6, 4, 4
STATE_COUNT = LAYER_COUNT * LAYER_SIZE
_RNG = np.random.default_rng(0)
REWARDS = _RNG.random((STATE_COUNT, ACTION_COUNT))
SUCCESSORS = (np.arange(STATE_COUNT)[:, None] // LAYER_SIZE + 1) * LAYER_SIZE + _RNG.integers(
    LAYER_SIZE, size=REWARDS.shape
)


class LayeredEnv(gymnasium.Env):
    """Starts in a random state of the first layer. Each step leads to the next layer.

    `reward_noise` is the standard deviation of a term that is added to each reward.
    """

    observation_space = gymnasium.spaces.Discrete(STATE_COUNT + LAYER_SIZE)
    action_space = gymnasium.spaces.Discrete(ACTION_COUNT)

    def __init__(self, reward_noise=0.0):
        self.reward_noise = reward_noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.index = int(self.np_random.integers(LAYER_SIZE))
        return self.index, {}

    def step(self, action):
        reward = REWARDS[self.index, action]
        if self.reward_noise:
            reward += self.reward_noise * self.np_random.normal()
        self.index = int(SUCCESSORS[self.index, action])
        return self.index, reward, self.index >= STATE_COUNT, False, {}


gymnasium.register(GAME, "tabular_mdp:LayeredEnv", max_episode_steps=10)


def compute_q_values(policy=None):
    """Return Q by backward induction: optimal, or for `policy`'s action probabilities.

    The rows of the terminal layer are zero.
    """
    q_values = np.zeros((STATE_COUNT + LAYER_SIZE, ACTION_COUNT))
    for _ in range(LAYER_COUNT):
        values = q_values.max(1) if policy is None else (policy * q_values).sum(1)
        q_values[:STATE_COUNT] = REWARDS + GAMMA * values[SUCCESSORS]
    return q_values


def swap_second_and_worst(q_values, states):
    """Return `q_values` with the second-highest and lowest value exchanged in `states`."""
    swapped = q_values.copy()
    for state in states:
        _, second, *_, worst = np.argsort(-q_values[state])
        swapped[state, [second, worst]] = q_values[state, [worst, second]]
    return swapped


def make_agent(q_values, name="table", **protocol):
    """Return an agent whose Q-function is the table `q_values`."""
    layer = torch.nn.Linear(*q_values.shape)
    layer.load_state_dict({"weight": torch.tensor(q_values.T), "bias": torch.zeros(ACTION_COUNT)})
    return wrap_agent(torch.nn.Sequential(layer), GAME, name=name, **{"gamma": GAMMA, **protocol})
