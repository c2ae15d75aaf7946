"""Importer for a Stable-Baselines3 DQN or QR-DQN object in memory. Its network is traced."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from q_agents.importers.atari import AtariConventions
from q_agents.importers.imported_checkpoint import ImportedCheckpoint
from q_agents.importers.sb3.reader import SB3_ATARI_FIELDS
from q_agents.networks import QFunction
from q_agents.wrapping.api import build_q_function
from q_agents.wrapping.protocols import get_changed_kwargs
from rl_simulator import EnvFactory, InputError, Simulator, require, resolve_game

_PASSIVE_WRAPPERS = frozenset(
    "Monitor RecordEpisodeStatistics RecordVideo OrderEnforcing PassiveEnvChecker TimeLimit".split()
)
_ATARI_WRAPPERS = frozenset(
    "AtariWrapper NoopResetEnv MaxAndSkipEnv EpisodicLifeEnv WarpFrame ClipRewardEnv".split()
)
_MAX_CLIP = 1e30


def is_sb3_model(value: Any) -> bool:
    """Return whether `value` is a Stable-Baselines3 algorithm, without importing the library."""
    return any(
        cls.__module__ == "stable_baselines3.common.base_class" for cls in type(value).__mro__
    )


def import_live_sb3(model: Any, game: str | EnvFactory | None) -> ImportedCheckpoint:
    """Copy the online network of `model`, and read its environment unless `game` is a factory."""
    is_quantile = hasattr(model, "quantile_net")
    require(is_quantile or hasattr(model, "q_net"), "only DQN and QR-DQN models have a Q-function.")
    require(
        not isinstance(model.observation_space, spaces.Dict),
        "it takes Dict observations. Wrap a module on the flattened ones with wrap_agent.",
    )
    normalizer, reward_scale, reward_limit = model.get_vec_normalize_env(), 1.0, None
    if normalizer is not None and normalizer.norm_reward:
        reward_scale = math.sqrt(normalizer.ret_rms.var + normalizer.epsilon)
        reward_limit = min(normalizer.clip_reward, _MAX_CLIP) * reward_scale
    stored_game, env_kwargs = (None, {}) if callable(game) else _read_environment(model, game)
    return ImportedCheckpoint(
        "sb3-contrib QR-DQN" if is_quantile else "Stable-Baselines3",
        _LiveNetwork(model.quantile_net if is_quantile else model.q_net, normalizer, reward_scale),
        model.gamma,
        AtariConventions(SB3_ATARI_FIELDS),
        steps=model.num_timesteps,
        game=stored_game,
        env_kwargs=env_kwargs,
        reward_limit=reward_limit,
    )


def _read_environment(model: Any, game: str | None) -> tuple[str | None, dict[str, Any]]:
    """Return the id and the arguments of the model's environment, if they reproduce it."""
    spec = model.get_env().get_attr("spec", 0)[0] if model.get_env() else None
    if spec is None or spec.id not in gymnasium.registry:
        require(game, "its environment has no registered id: pass an id or a factory as `game`.")
        return None, {}
    wrappers = {wrapper.name for wrapper in spec.additional_wrappers} - _PASSIVE_WRAPPERS
    is_atari = str(spec.entry_point).startswith("ale_py")
    if wrappers and not (is_atari and wrappers - {"FireResetEnv"} == _ATARI_WRAPPERS):
        if game and resolve_game(game) != resolve_game(spec.id):
            return None, {}
        raise InputError(
            f"its environment has the wrappers {', '.join(sorted(wrappers))}: pass a function that "
            "creates it as `game`."
        )
    env_kwargs = get_changed_kwargs(spec)
    if spec.max_episode_steps not in (None, gymnasium.spec(spec.id).max_episode_steps):
        env_kwargs["max_episode_steps"] = spec.max_episode_steps
    return spec.id, env_kwargs


@dataclass(frozen=True)
class _LiveNetwork:
    network: Any
    normalizer: Any
    reward_scale: float

    @property
    def first_weight(self) -> Tensor:
        return next(weight for weight in self.network.parameters() if weight.ndim >= 2)

    def build_q_function(self, simulator: Simulator) -> QFunction:
        return build_q_function(_RawObservationPolicy(self, simulator.obs_shape), simulator)


class _RawObservationPolicy(nn.Module):
    """A Q-network with the vector environment's preprocessing, in raw reward units."""

    mean: Tensor | None
    std: Tensor

    def __init__(self, source: _LiveNetwork, obs_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.network, self.reward_scale = copy.deepcopy(source.network), source.reward_scale
        space = self.network.observation_space
        if not isinstance(space, spaces.Box):  # The simulator has already one-hot encoded it.
            space = self.network.observation_space = spaces.Box(0, 1, (spaces.flatdim(space),))
        self.input_shape = space.shape
        self.is_transposed = len(obs_shape) == 3 and obs_shape != space.shape
        require(
            math.prod(obs_shape) == math.prod(space.shape),
            f"its observation shape {space.shape} does not match the environment's {obs_shape}.",
        )
        normalizer = source.normalizer
        self.register_buffer("mean", None)
        if normalizer is not None and normalizer.norm_obs:
            std = np.sqrt(normalizer.obs_rms.var + normalizer.epsilon)
            self.mean = torch.tensor(normalizer.obs_rms.mean).float().reshape(obs_shape)
            self.register_buffer("std", torch.tensor(std).float().reshape(obs_shape))
            self.clip = min(normalizer.clip_obs, _MAX_CLIP)

    def forward(self, x: Tensor) -> Tensor:
        if self.mean is not None:  # Clipping is written with ReLU, so that it can be traced.
            z = (x - self.mean) / self.std
            x = z.relu() - (-z).relu() - (z - self.clip).relu() + (-z - self.clip).relu()
        x = x.permute(0, 3, 1, 2) if self.is_transposed else x.reshape(-1, *self.input_shape)
        q = self.network(x)
        return (q.mean(1) if q.ndim == 3 else q) * self.reward_scale
