"""Q-values of stored observations, which are first checked against the agent's input."""

import math
from typing import Any

import numpy as np

from q_agents import Agent
from rl_simulator import require

_BATCH_SIZE = 256
_MAX_FRACTION_OUT_OF_BOUNDS = 0.25
_MAX_CHECKED_OBSERVATIONS = 1000


def get_interface(agent: Agent) -> tuple[tuple[int, ...], int]:
    """Return the agent's observation shape and action count, without a simulator."""
    network: Any = agent.network
    return tuple(network.obs_shape), network.n_actions


def prepare_observations(observations: np.ndarray, agent: Agent) -> np.ndarray:
    """Return `observations` in the agent's input shape. Raise `InputError` if they do not fit.

    Axes of length 1 may be missing or added, and indices of a discrete space become one-hot.
    """
    shape, actual = get_interface(agent)[0], observations.shape[1:]
    low, high = agent.network.low.cpu().numpy(), agent.network.high.cpu().numpy()
    is_one_hot = len(shape) == 1 and shape[0] > 1 and (low == 0).all() and (high == 1).all()
    if is_one_hot and math.prod(actual) == 1 and observations.dtype.kind in "iu":
        require(
            observations.min() >= 0 and observations.max() < shape[0],
            f"'observations' must be indices from 0 to {shape[0] - 1} for {agent.name}.",
        )
        return observations.reshape(-1, 1) == np.arange(shape[0])
    hint = " Move the channel axis first." if (*actual[-1:], *actual[:-1]) == shape else ""
    require(
        [size for size in actual if size != 1] == [size for size in shape if size != 1],
        f"each observation has shape {actual}, but {agent.name} takes {shape}.{hint}",
    )
    observations = observations.reshape(-1, *shape)
    sample = observations[:: math.ceil(len(observations) / _MAX_CHECKED_OBSERVATIONS)]
    values = f"{observations.dtype} values from {sample.min():g} to {sample.max():g}"
    if (low == 0).all() and (high == 255).all() and len(shape) > 1:
        is_scaled = sample.dtype.kind == "f" and sample.max() <= 1 and (sample % 1).any()
        require(
            not is_scaled, f"'observations' has {values}, but {agent.name} takes raw pixels, 0-255."
        )
    flat, low, high = sample.reshape(len(sample), -1), low.ravel(), high.ravel()
    tolerance = 1e-3 * agent.network.span.cpu().numpy().ravel()
    is_outside = ((flat < low - tolerance) | (flat > high + tolerance)).any(1)
    require(
        is_outside.mean() <= _MAX_FRACTION_OUT_OF_BOUNDS,
        f"'observations' has {values}, and {is_outside.mean():.0%} of them lie outside the "
        f"observation bounds of {agent.name}. Store raw observations, without normalisation.",
    )
    return observations


def compute_q_values(agent: Agent, observations: np.ndarray, device: str = "cpu") -> np.ndarray:
    """Return the Q-values, of shape (states, actions), of observations in the agent's shape."""
    with agent.inference_mode(device) as q_function:
        batches = [
            q_function(observations[start : start + _BATCH_SIZE].astype(np.float32))
            for start in range(0, len(observations), _BATCH_SIZE)
        ]
    return np.concatenate(batches).astype(float)
