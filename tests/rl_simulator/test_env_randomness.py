"""Environments that draw from generators other than `np_random`."""

import functools
import importlib
import random
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import scipy.stats
import torch
from gymnasium import spaces
from rollout_helpers import record_steps

from q_agents import wrap_agent
from rl_simulator import Episode, GreedyPolicy, InputError, Protocol, Runner, make_simulator

MODULE_RNG = np.random.default_rng()
rebound_rng = None


class BaseEnv(gymnasium.Env):
    """Deterministic. Subclasses override `draw_reward`."""

    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.create_generator(seed)
        return np.zeros(2, np.float32), {}

    def create_generator(self, seed):
        pass

    def draw_reward(self):
        return 1.0

    def step(self, action):
        return np.zeros(2, np.float32), self.draw_reward(), False, False, {}


def define_env(draw_reward, create_generator=BaseEnv.create_generator):
    methods = {"draw_reward": draw_reward, "create_generator": create_generator}
    return type("NoisyEnv", (BaseEnv,), methods)


def define_private_env(make_generator, draw=lambda rng: rng.random()):
    def create_generator(self, seed):
        self.game = SimpleNamespace(parts=[{"rng": make_generator(seed)}])

    return define_env(lambda self: draw(self.game.parts[0]["rng"]), create_generator)


def make_closure_env():
    rng = np.random.default_rng()
    return gymnasium.wrappers.TransformReward(BaseEnv(), lambda reward: reward + rng.random())


def rebind_generator(self, seed):
    global rebound_rng
    rebound_rng = np.random.default_rng(seed)


def draw_after_lazy_import(self):
    from numpy.random import normal

    return normal()


class PluginEnv(BaseEnv):
    def __init__(self):
        self.plugin = importlib.import_module("random")

    def draw_reward(self):
        return self.plugin.gauss()


class NoisyWrapper(gymnasium.RewardWrapper):
    def __init__(self):
        super().__init__(BaseEnv())
        self.rng = random.Random()

    def reward(self, reward):
        return self.rng.random()


NOISY_ENVS = {
    "global numpy": define_env(lambda self: np.random.normal()),
    "global random": define_env(lambda self: random.gauss()),
    "global torch": define_env(lambda self: torch.rand(1).item()),
    "scipy": define_env(lambda self: scipy.stats.norm.rvs()),
    "lazy import": define_env(draw_after_lazy_import),
    "module generator": define_env(lambda self: MODULE_RNG.random()),
    "rebound module generator": define_env(lambda self: rebound_rng.random(), rebind_generator),
    "space": define_env(lambda self: self.observation_space.sample()[0]),
    "unseeded np_random": define_env(lambda self: self.np_random.random()),
    "RandomState": define_private_env(np.random.RandomState),
    "Generator": define_private_env(np.random.default_rng),
    "Random": define_private_env(random.Random),
    "unseeded Generator": define_private_env(lambda seed: np.random.default_rng()),
    "unseeded Random": define_private_env(lambda seed: random.Random()),
    "torch Generator": define_private_env(
        lambda seed: torch.Generator().manual_seed(seed),
        lambda rng: torch.rand(1, generator=rng).item(),
    ),
    "constructor import": PluginEnv,
    "step import": define_env(lambda self: importlib.import_module("random").gauss()),
    "closure": make_closure_env,
    "wrapper": NoisyWrapper,
}
PROTOCOL = Protocol(game="custom", max_steps=8)


def get_global_states():
    numpy_state = np.random.get_state()
    torch_state = torch.get_rng_state().tolist()
    return random.getstate(), numpy_state[1].tolist(), numpy_state[2:], torch_state


@pytest.mark.parametrize("name", NOISY_ENVS)
def test_generators_are_detected_seeded_isolated_and_restored(name):
    caller_states = get_global_states()
    sim, other = (make_simulator(PROTOCOL, NOISY_ENVS[name]) for _ in range(2))
    assert sim.is_stochastic and sim.restores_exactly
    sim.reset(1)
    expected = record_steps(sim, [0] * 6)

    other.reset(1)
    sim.reset(2)
    interleaved = [(record_steps(other, [0])[0], record_steps(sim, [0])[0]) for _ in range(3)]
    assert [pair[0] for pair in interleaved] == expected[:3] != [pair[1] for pair in interleaved]

    snapshot, reseeded = other.snapshot(), []
    sim.restore(snapshot)
    assert record_steps(sim, [0] * 3) == expected[3:]
    for seed in (5, 5, 6):
        sim.restore(snapshot)
        sim.reseed(seed)
        reseeded.append(record_steps(sim, [0] * 3))
    assert reseeded[0] == reseeded[1] != reseeded[2] != expected[3:]
    assert get_global_states() == caller_states


def test_a_deterministic_environment_is_not_stochastic():
    assert not make_simulator(PROTOCOL, BaseEnv).is_stochastic


def test_a_generator_seeded_by_reset_keeps_its_stream():
    sim = make_simulator(PROTOCOL, NOISY_ENVS["RandomState"])
    sim.reset(7)
    assert [sim.step(0) for _ in range(3)] == np.random.RandomState(7).random(3).tolist()


def test_unseeded_draws_in_the_constructor_and_in_reset_are_repeatable():
    class RandomLayoutEnv(BaseEnv):
        def __init__(self):
            self.layout = np.random.default_rng().random() * random.random()

        def reset(self, *, seed=None, options=None):
            return np.array([self.layout, np.random.RandomState().random()]), {}

    initial_obs = [
        make_simulator(PROTOCOL, RandomLayoutEnv).reset(seed).tolist() for seed in (1, 1, 2)
    ]
    assert (
        initial_obs[0] == initial_obs[1] != initial_obs[2]
        and initial_obs[0][0] == initial_obs[2][0]
    )


def test_state_that_survives_reset_does_not_reach_the_next_episode():
    class StickyEnv(BaseEnv):
        last_action = 0

        def step(self, action):
            reward, self.last_action = self.last_action, action
            return np.zeros(2, np.float32), reward, False, False, {}

    sim = make_simulator(PROTOCOL, StickyEnv)
    for _ in range(2):
        sim.reset(0)
        assert [sim.step(1), sim.step(1)] == [0, 1]


def test_global_draws_do_not_depend_on_the_worker_count_or_task_order():
    class GlobalRngEnv(gymnasium.RewardWrapper):
        def __init__(self):
            super().__init__(gymnasium.make("CartPole-v1"))

        def reward(self, reward):
            return random.random()

    agent = wrap_agent(lambda obs: obs[:, :2], GlobalRngEnv)
    work = [(agent, Episode(GreedyPolicy(), seed)) for seed in range(4)]
    expected = Runner(workers=1).run(work)
    assert Runner(workers=1).run(work[::-1]) == expected[::-1]
    in_workers = dict(
        Runner(workers=2).map_unordered(Runner(workers=1).run, [(work[:2],), (work[2:],)])
    )
    assert in_workers[0] + in_workers[1] == expected


@pytest.mark.parametrize("reward", [np.nan, np.inf, -np.inf, 1e39, None, np.ones(2)])
def test_an_invalid_reward_is_an_input_error(reward):
    sim = make_simulator(PROTOCOL, define_env(lambda self: reward))
    sim.reset(3)
    with pytest.raises(InputError, match=r"reward .* step 1 of the episode with seed 3"):
        sim.step(0)


def test_a_non_finite_observation_is_an_input_error():
    def make_env():
        return gymnasium.wrappers.TransformObservation(BaseEnv(), lambda obs: obs * np.nan, None)

    with pytest.raises(InputError, match="non-finite observation"):
        make_simulator(PROTOCOL, make_env).reset(0)


@pytest.mark.parametrize("space", [gymnasium.Space(), spaces.Sequence(spaces.Discrete(2))])
@pytest.mark.parametrize("nest", [lambda space: space, lambda space: spaces.Dict(part=space)])
def test_an_unflattenable_observation_space_is_an_input_error(space, nest):
    env_class = type("UnflattenableEnv", (BaseEnv,), {"observation_space": nest(space)})
    with pytest.raises(InputError, match="observation space"):
        make_simulator(PROTOCOL, env_class)


class FiniteDataEnv(BaseEnv):
    def __init__(self, length, truncates):
        self.rewards, self.truncates = [1.0] * length, truncates

    def step(self, action):
        reward = self.rewards.pop()
        return np.zeros(2, np.float32), reward, False, self.truncates and not self.rewards, {}


@pytest.mark.parametrize(("length", "truncates"), [(3, True), (PROTOCOL.max_steps, False)])
def test_a_failed_step_past_a_truncation_is_an_input_error(length, truncates):
    sim = make_simulator(PROTOCOL, functools.partial(FiniteDataEnv, length, truncates))
    sim.reset(0)
    sim.replay([0] * length)
    assert sim.done_reason == "cap"
    with pytest.raises(InputError, match="past its truncation"):
        sim.step(0)
