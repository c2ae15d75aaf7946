"""Data collection from parallel environments, with exploration."""

from typing import Any

import numpy as np
import torch

from rl_simulator import StepResult, VectorSimulator
from robust_training.config import TrainConfig
from robust_training.replay import PrioritizedReplayBuffer

_ZIPF_EXPONENT = 2.0
_GREEDY = -1


class Collector:
    """Steps the environments and adds their transitions to a new replay buffer on `device`.

    A step is `draw_random_actions`, `start_step` and `finish_step`. A random action is repeated for
    a Zipf-distributed number of steps (Dabney et al., 2021), which reaches rewards that single
    random actions do not.
    """

    def __init__(
        self,
        simulators: VectorSimulator,
        config: TrainConfig,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        self._simulators, self._config, self._rng = simulators, config, rng
        self._repeated_actions = np.zeros(config.envs, np.int64)
        self._remaining_repeats = np.zeros(config.envs, np.int64)
        self._actions = np.zeros(0, np.int64)
        self.replay = PrioritizedReplayBuffer(
            config.replay_capacity,
            config.envs,
            np.array(simulators.obs[0]),
            config.protocol,
            config.n_step,
            config.priority_exponent,
            device,
        )
        self._reset_envs(np.arange(config.envs))

    def draw_random_actions(self, env_count: int, exploration_rate: float) -> np.ndarray:
        """Return the random action of each of the first `env_count` environments, or -1."""
        rng, remaining = self._rng, self._remaining_repeats[:env_count]
        starting = np.flatnonzero((remaining == 0) & (rng.random(env_count) < exploration_rate))
        starting = starting[starting >= int(self._config.greedy_share * self._config.envs)]
        if count := len(starting):
            self._repeated_actions[starting] = rng.integers(self._simulators.n_actions, size=count)
            remaining[starting] = np.minimum(rng.zipf(_ZIPF_EXPONENT, count), self._config.max_hold)
        actions = np.where(remaining > 0, self._repeated_actions[:env_count], _GREEDY)
        remaining -= remaining > 0
        return actions

    def start_step(self, random_actions: np.ndarray, greedy_actions: np.ndarray) -> None:
        """Start a step with `random_actions`, and with `greedy_actions` where those are -1."""
        self._actions = np.where(random_actions == _GREEDY, greedy_actions, random_actions)
        self._simulators.step_async(
            {index: (None, (action,)) for index, action in enumerate(self._actions.tolist())}
        )

    def finish_step(self) -> list[float]:
        """Wait for the step and add it to the replay. Return the scores of finished episodes."""
        results = self._simulators.step_wait()
        env_count, transform_reward = len(results), self._config.protocol.transform_reward
        env_indices = np.arange(env_count)
        rewards = np.array([transform_reward(result.reward) for result in results])
        terminals = np.array([result.terminal for result in results])
        self.replay.add_actions(env_indices, self._actions, rewards, terminals)
        self._add_observations(env_indices, self._simulators.obs[:env_count], results)
        final_scores = {
            index: result.final_score
            for index, result in enumerate(results)
            if result.final_score is not None
        }
        self._reset_envs(np.array(list(final_scores)))
        return list(final_scores.values())

    def _add_observations(
        self, env_indices: np.ndarray, obs: np.ndarray, results: list[StepResult]
    ) -> None:
        self.replay.add_observations(env_indices, obs, np.array([result.age for result in results]))

    def _reset_envs(self, env_indices: np.ndarray) -> None:
        if len(env_indices):
            self._remaining_repeats[env_indices] = 0
            commands = {i: (int(self._rng.integers(2**31)), ()) for i in env_indices.tolist()}
            results = self._simulators.step(commands)
            self._add_observations(env_indices, self._simulators.obs[env_indices], results)

    def get_state(self) -> dict[str, Any]:
        """Return the state. An episode is stored as its seed and actions, without pickle."""
        return {
            "games": list(self._simulators.episodes.values()),
            "held": self._repeated_actions.tolist(),
            "hold_left": self._remaining_repeats.tolist(),
            "obs": np.array(self._simulators.obs),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `get_state`, after the replay's, by replaying each episode."""
        self._repeated_actions = np.array(state["held"])
        self._remaining_repeats = np.array(state["hold_left"])
        results = self._simulators.step(dict(enumerate(state["games"])))
        mismatched = [  # Possible in an environment that its seed does not determine.
            index
            for index, result in enumerate(results)
            if result.final_score is not None
            or not np.array_equal(self._simulators.obs[index], state["obs"][index])
        ]
        self._reset_envs(np.array(mismatched))
