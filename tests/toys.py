"""Small environments and agents whose expected results can be computed by hand."""

import random

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.utils import EzPickle

from q_agents import Agent, Architecture, QNetwork, wrap_agent
from rl_simulator import Protocol, make_simulator

GAMMA = 0.9
REWARDS = np.array([[1.0, 0.5, 0.0], [0.0, 2.0, 0.75], [0.25, 0.0, 1.5], [3.0, 0.0, 1.0]])
"""The reward of each (state, action) of `Ring`."""
EQUIVALENT_ACTION_REWARDS = np.column_stack([REWARDS.max(1), REWARDS.max(1), np.zeros(4)])
TINY_CNN = Architecture(conv=((4, 8, 4), (4, 4, 2)), hidden=(16,))


class Ring(gymnasium.Env):
    """A cycle of four states with no terminal state. The action determines only the reward."""

    observation_space = spaces.Discrete(4)

    def __init__(self, rewards=REWARDS, noise=0.0):
        self.rewards, self.noise = np.array(rewards), noise
        self.action_space = spaces.Discrete(self.rewards.shape[1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = int(self.np_random.integers(4))
        return self.position, {}

    def step(self, action):
        reward = self.rewards[self.position, action]
        if self.noise:
            reward += self.noise * self.np_random.normal(size=3)[action]
        self.position = (self.position + 1) % 4
        return self.position, reward, False, False, {}


class EzPickleRing(Ring, EzPickle):
    """A copy of this environment has its initial state, as with Box2D and MuJoCo."""

    def __init__(self):
        EzPickle.__init__(self)
        Ring.__init__(self, noise=1.0)
        self.position = 0


class NondeterministicRing(Ring):
    """Draws from the operating system's entropy, so no seed reproduces an episode."""

    def step(self, action):
        entropy = random.SystemRandom()
        return entropy.randrange(4), entropy.random(), False, False, {}


class CountingEnv(gymnasium.Env):
    """The observation is (episode index, step). Odd episodes terminate; even ones are truncated."""

    observation_space = spaces.Box(0, 1000, (2,))
    action_space = spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        self.episode_index, self.step_count = seed % 1000, 0
        return np.array([self.episode_index, 0], np.float32), {}

    def step(self, action):
        assert action in (5, 6)
        self.step_count += 1
        obs = np.array([self.episode_index, self.step_count], np.float32)
        return obs, 1.0, self.episode_index % 2 == 1 and self.step_count == 2, False, {}


gymnasium.register("Ring-v0", "toys:Ring", max_episode_steps=20)
gymnasium.register("NoisyRing-v0", "toys:Ring", max_episode_steps=20, kwargs={"noise": 1.0})
gymnasium.register(
    "EquivalentActionRing-v0",
    "toys:Ring",
    max_episode_steps=20,
    kwargs={"rewards": EQUIVALENT_ACTION_REWARDS},
)
gymnasium.register("EzPickleRing-v0", "toys:EzPickleRing", max_episode_steps=20)
gymnasium.register("NondeterministicRing-v0", "toys:NondeterministicRing", max_episode_steps=20)
gymnasium.register("Counting-v0", "toys:CountingEnv", max_episode_steps=4)


def compute_ring_q_values(rewards=REWARDS):
    """Return the exact Q* of `Ring`, by solving the Bellman equation as a linear system."""
    transitions = np.roll(np.eye(4), 1, axis=1)
    values = np.linalg.solve(np.eye(4) - GAMMA * transitions, rewards.max(1))
    return rewards + GAMMA * (transitions @ values)[:, None]


def make_table_agent(q, game="Ring-v0", name="table"):
    """Return an agent with the Q-values `q` (states, actions), for one-hot observations."""
    layer = torch.nn.Linear(*q.shape)
    layer.load_state_dict({"weight": torch.tensor(q.T), "bias": torch.zeros(q.shape[1])})
    return wrap_agent(torch.nn.Sequential(layer), game, name=name, gamma=GAMMA)


def make_random_agent(game, seed=0, architecture=None, **changes):
    """Return an untrained agent whose initial Q-values tie, so that its actions vary by state."""
    protocol = Protocol.for_game(game, **changes)
    architecture = architecture or (TINY_CNN if protocol.is_atari else Architecture(hidden=(16,)))
    torch.manual_seed(seed)
    sim = make_simulator(protocol)
    network = QNetwork.for_simulator(architecture, sim).requires_grad_(False)
    network.layers[-1].bias[: sim.n_actions] -= network(torch.from_numpy(sim.reset(0)[None]))[0]
    return Agent(network, protocol, f"random{seed}")


def doubled_td_loss(batch):
    """The stored runs in tests/data/runs-0.1.0 name this function."""
    return 2 * batch.td_loss()
