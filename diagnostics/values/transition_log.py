"""Logged transitions with Minari's field names, and the return-to-go of each logged step."""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scipy

from diagnostics.values.array_files import ArraySource, read_arrays, require_finite, to_vector
from rl_simulator import Protocol, require

_REQUIRED_ARRAYS = ("observations", "actions", "rewards", "terminations", "truncations")
_OPTIONAL_ARRAYS = ("action_probabilities", "lives")


@dataclass(frozen=True, eq=False)
class LoggedReturns:
    """Arrays with one entry per logged step."""

    returns: np.ndarray
    """The discounted return-to-go, with max Q in place of the rewards after a truncation."""
    tail_weights: np.ndarray
    """The discount factor of that max Q, or 0 if the return ends in a termination."""
    history_weights: np.ndarray
    """The sum of the discount factors with which a step enters the earlier steps' returns."""


@dataclass(frozen=True, eq=False)
class TransitionLog:
    """Concatenated episodes. Except for `observations`, the arrays have one entry per step."""

    observations: np.ndarray
    observation_indices: np.ndarray
    """The index in `observations` of the state in which each action was taken."""
    actions: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray
    episode_ids: np.ndarray
    action_probabilities: np.ndarray | None
    lives: np.ndarray | None
    """The number of lives after each step."""

    @classmethod
    def load(cls, source: ArraySource) -> Self:
        """Read an `.npz` file or a mapping. An unfinished last episode counts as truncated."""
        arrays = read_arrays(source, _REQUIRED_ARRAYS, _OPTIONAL_ARRAYS)
        for name, array in arrays.items():
            require_finite(array, name)
        observations = arrays.pop("observations")
        shape = arrays["actions"].shape
        require(
            shape[1:] in ((), (1,)) and shape[:1] > (0,),
            f"'actions' must hold one action index per step, of all episodes, got shape {shape}.",
        )
        vectors = {name: to_vector(array, name, shape[0]) for name, array in arrays.items()}
        actions, probabilities = vectors["actions"], vectors.get("action_probabilities")
        require(
            actions.min() >= 0 and not (actions % 1).any(),
            "'actions' must hold action indices, which are integers from 0.",
        )
        require(
            probabilities is None or 0 < probabilities.min() <= probabilities.max() <= 1,
            "'action_probabilities' must be above 0 and at most 1.",
        )
        for name in ("terminations", "truncations"):
            require(np.isin(vectors[name], (0, 1)).all(), f"'{name}' must hold booleans.")
        terminations = vectors["terminations"].astype(bool)
        is_last = terminations | vectors["truncations"].astype(bool)
        episode_ids = np.cumsum(is_last) - is_last
        step_count, episode_count = len(actions), int(episode_ids[-1]) + 1
        require(
            observations.shape[:1] in ((step_count,), (step_count + episode_count,)),
            f"'observations' has shape {observations.shape}. For {step_count} steps in "
            f"{episode_count} episodes, it must have {step_count} rows, or "
            f"{step_count + episode_count} with each episode's final observation.",
        )
        indices = np.arange(step_count) + episode_ids * (len(observations) > step_count)
        return cls(
            observations,
            indices,
            actions.astype(np.int64),
            vectors["rewards"].astype(float),
            terminations,
            episode_ids,
            probabilities,
            vectors.get("lives"),
        )

    @property
    def episode_ends(self) -> np.ndarray:
        """The index after each episode's last step."""
        return np.cumsum(np.bincount(self.episode_ids))

    @property
    def step_indices(self) -> np.ndarray:
        """Each step's index within its episode."""
        starts = np.append(0, self.episode_ends[:-1])
        return np.asarray(np.arange(len(self.actions)) - starts[self.episode_ids])

    def cluster_episodes(self) -> np.ndarray:
        """Return a cluster id for each episode. Identical episodes share one."""
        digests = []
        for steps in np.split(np.arange(len(self.actions)), self.episode_ends[:-1]):
            ends = self.observations[self.observation_indices[steps[[0, -1]]]]
            parts = (ends, self.actions[steps], self.rewards[steps])
            digests.append(hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest())
        return pd.factorize(np.array(digests))[0]

    def compute_returns(self, protocol: Protocol, max_q: np.ndarray) -> LoggedReturns:
        """Return each step's return, with the discount, reward transform and lives of `protocol`.

        `max_q` has an entry for each of `observations`. Where a truncated episode lacks its final
        observation, the last step's max Q replaces that step's return.
        """
        gamma = protocol.discount
        rewards = np.array([protocol.transform_reward(reward) for reward in self.rewards.tolist()])
        is_terminal = self.terminations.copy()
        if protocol.life_terminal and self.lives is not None:
            is_terminal[1:] |= (self.lives[1:] < self.lives[:-1]) & (self.step_indices[1:] > 0)
        has_final_observations = len(self.observations) > len(self.actions)
        returns, tail_weights, history_weights = np.zeros((3, len(rewards)))
        start = 0
        for end in np.union1d(np.flatnonzero(is_terminal) + 1, self.episode_ends):
            tail = np.zeros(end - start)
            if not is_terminal[end - 1]:
                tail[-1] = gamma if has_final_observations else 1
                index = self.observation_indices[end - 1] + has_final_observations
                rewards[end - 1] = (
                    rewards[end - 1] * has_final_observations + tail[-1] * max_q[index]
                )
            returns[start:end] = _sum_discounted(rewards[start:end][::-1], gamma)[::-1]
            tail_weights[start:end] = _sum_discounted(tail[::-1], gamma)[::-1]
            history_weights[start:end] = _sum_discounted(np.ones(end - start), gamma) - 1
            start = end
        return LoggedReturns(returns, tail_weights, history_weights)


def _sum_discounted(values: np.ndarray, gamma: float) -> np.ndarray:
    """Return y with y[i] = values[i] + gamma · y[i - 1]."""
    return np.asarray(scipy.signal.lfilter([1], [1, -gamma], values))
