"""The throughput of the alternatives to qdiag, in environment steps per second."""

import time
from collections.abc import Callable

import numpy as np
import torch
from ale_py import AtariVectorEnv
from gymnasium.spaces import Box
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack
from torch import nn

from q_agents import Agent, Architecture
from rl_simulator import get_core_count
from rl_simulator.games import get_atari_roms
from robust_training import TrainConfig

_ENVIRONMENT_COUNT = 32
_SUBSTITUTION_RATE = 0.3
_UPDATES_PER_CALL = 8


def measure_step_rate(run_steps: Callable[[], int], seconds: float) -> float:
    """Return the higher steps/s of one torch thread and one thread per core.

    Args:
        run_steps: Runs some environment steps, and returns their count.
        seconds: The duration of each measurement, after one warm-up call.
    """
    original_thread_count, rates = torch.get_num_threads(), []
    for thread_count in {1, get_core_count()}:
        torch.set_num_threads(thread_count)
        run_steps()
        start_time, step_count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start_time) < seconds:
            step_count += run_steps()
        rates.append(step_count / elapsed)
    torch.set_num_threads(original_thread_count)
    return max(rates)


def build_feature_network(architecture: Architecture, obs_shape: tuple[int, ...]) -> nn.Sequential:
    """Return the convolutions and the hidden layer of `architecture` as standard torch modules."""
    layers: list[nn.Module] = []
    for channel_count, kernel_size, stride in architecture.conv:
        layers += [nn.LazyConv2d(channel_count, kernel_size, stride), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(architecture.hidden[0]), nn.ReLU())
    network(torch.zeros(1, *obs_shape))
    return network


def measure_ale_vector_rollouts(agent: Agent, seconds: float) -> float:
    """Return the steps/s of action substitution on ALE's vector environment with batched torch.

    The network has the layers and the input size of `agent`, and untrained float32 weights.
    """
    architecture = agent.require_q_network("a benchmark").architecture
    simulator = agent.reference_simulator
    frame_count, height, width = simulator.obs_shape
    envs = AtariVectorEnv(
        get_atari_roms()[agent.protocol.game],
        _ENVIRONMENT_COUNT,
        stack_num=frame_count,
        reward_clipping=False,
    )
    network = nn.Sequential(
        build_feature_network(architecture, simulator.obs_shape),
        nn.Linear(architecture.hidden[0], simulator.n_actions),
    )
    observations, rng = envs.reset(seed=0)[0], np.random.default_rng(0)

    @torch.inference_mode()
    def run_steps() -> int:
        nonlocal observations
        inputs = torch.from_numpy(observations[..., :height, :width]) / 255
        ranking = network(inputs).argsort(1, descending=True).numpy()
        is_substituted = rng.random(_ENVIRONMENT_COUNT) < _SUBSTITUTION_RATE
        observations = envs.step(np.where(is_substituted, ranking[:, -1], ranking[:, 0]))[0]
        return _ENVIRONMENT_COUNT

    return measure_step_rate(run_steps, seconds)


def measure_sb3_training(config: TrainConfig, seconds: float, device: str = "cpu") -> float:
    """Return the steps/s of Stable-Baselines3's DQN on uncropped frames.

    It has the layers, frame stack, environment count, batch size and replay ratio of `config`.
    """

    class FeatureExtractor(BaseFeaturesExtractor):
        def __init__(self, space: Box) -> None:
            super().__init__(space, config.network.hidden[0])
            self.network = build_feature_network(config.network, space.shape)

        def forward(self, observations: torch.Tensor) -> torch.Tensor:
            return self.network(observations)

    envs = make_atari_env(f"{config.protocol.game}NoFrameskip-v4", config.envs, seed=0)
    updates_per_vector_step = config.samples_per_step * config.envs / config.batch_size
    train_frequency = max(1, round(1 / updates_per_vector_step))
    model = DQN(
        "CnnPolicy",
        VecFrameStack(envs, config.protocol.stack),
        buffer_size=20_000,
        learning_starts=0,
        batch_size=config.batch_size,
        train_freq=train_frequency,
        gradient_steps=max(1, round(updates_per_vector_step)),
        policy_kwargs={"features_extractor_class": FeatureExtractor},
        device=device,
    )
    step_count = _UPDATES_PER_CALL * train_frequency * config.envs

    def run_steps() -> int:
        model.learn(step_count, reset_num_timesteps=False)
        return step_count

    return measure_step_rate(run_steps, seconds)
