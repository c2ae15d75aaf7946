"""Small modules and environments for the wrapping and importer tests."""

import itertools

import gymnasium
import numpy as np
import torch
from torch import nn


class RandomImageEnv(gymnasium.Env):
    def __init__(self, shape):
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        obs = self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)
        return obs, 0.0, False, False, {}


class Lambda(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


class DuelingNetwork(nn.Module):
    """A hand-written class, as a user would pass with `model`."""

    def __init__(self, state_size, action_size=18, seed=0, width=8, activation="relu"):
        super().__init__()
        torch.manual_seed(seed)
        self.activation = getattr(torch, activation)
        self.trunk = nn.Linear(state_size, width)
        self.value, self.advantage = nn.Linear(width, 1), nn.Linear(width, action_size)

    def forward(self, x):
        features = self.activation(self.trunk(x))
        advantages = self.advantage(features)
        return self.value(features) + advantages - advantages.mean(1, keepdim=True)


def build_mlp(*sizes, activation=nn.ReLU):
    layers = [nn.Linear(*pair) for pair in itertools.pairwise(sizes)]
    return nn.Sequential(*[part for layer in layers for part in (layer, activation())][:-1])


def assert_q_values_match(agent, function, obs):
    expected = function(torch.as_tensor(obs).float()).detach()
    np.testing.assert_allclose(agent.q_values(np.asarray(obs)), expected, atol=2e-5, rtol=1e-5)
