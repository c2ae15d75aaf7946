"""Prioritised n-step replay on the training device, which stores each frame once."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_simulator import Protocol
from robust_training.priorities import SumTree

_STORED_SLOT = np.dtype([("action", "i2"), ("reward", "f4"), ("terminal", "?"), ("age", "u1")])
"""The fields of a slot in `resume.npz`. In memory they are the columns of one float32 tensor."""
_SLOT_FIELDS = _STORED_SLOT.names or ()
_ACTION, _REWARD, _TERMINAL, _AGE = range(len(_SLOT_FIELDS))
_BYTES_PER_SLOT = 4 * len(_SLOT_FIELDS) + 9  # With its priority and its part of the sum tree.
_NO_ACTION = -1
_MIN_TD_ERROR = 1e-5


class Sample(NamedTuple):
    """N transitions, each tensor of shape (N,). `get_observations` reads their states."""

    indices: Tensor
    """The slots of the states."""
    actions: Tensor
    returns: Tensor
    """The discounted sum of up to `n_step` rewards."""
    discounts: Tensor
    """γ to the number of those rewards, or 0 if the last transition is terminal."""
    next_indices: Tensor
    """The slots of the states after those rewards."""
    weights: Tensor
    """The importance weights, divided by their maximum."""


def estimate_replay_bytes(capacity: int, obs: np.ndarray, stack: int) -> int:
    """Return the size of a full buffer of observations like `obs`, each of `stack` frames."""
    return capacity * (obs.nbytes // stack + _BYTES_PER_SLOT)


def copy_to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Return `array` as a tensor on `device`, without waiting for the device's queued work."""
    return torch.from_numpy(array).to(device, non_blocking=True)


class PrioritizedReplayBuffer:
    """One ring of slots per environment, interleaved in tensors on `device`.

    A slot holds the newest frame of a state, and the transition from it. An episode's last state
    and the current state have no action, so they end n-step windows and are never sampled.
    `sample`, `get_observations` and `update_priorities` have static shapes and read no tensor on
    the host.

    Args:
        capacity: The number of slots, which is rounded up to whole rings.
        env_count: The number of environments.
        example: An observation, for its shape and dtype.
        protocol: Gives γ and the frame stack.
        n_step: The maximum number of rewards in a return.
        exponent: A priority is the absolute TD error to this power.
        device: The training device.
    """

    def __init__(
        self,
        capacity: int,
        env_count: int,
        example: np.ndarray,
        protocol: Protocol,
        n_step: int,
        exponent: float,
        device: torch.device,
    ) -> None:
        stack = protocol.stack
        self._env_count, self._protocol, self._exponent = env_count, protocol, exponent
        self._obs_shape, self._device = example.shape, device
        self._size = env_count * max(math.ceil(capacity / env_count), 2 * (n_step + stack + 2))
        self._obs_dtype = torch.from_numpy(example).dtype
        # Frames are raw bytes, because torch cannot index every dtype that NumPy has.
        frames_shape = (self._size, example.nbytes // stack)
        if device.type == "cpu":  # NumPy's zeros take no memory until they are written.
            self._frames = torch.from_numpy(np.zeros(frames_shape, np.uint8))
        else:
            self._frames = torch.zeros(frames_shape, dtype=torch.uint8, device=device)
        self._slots = torch.zeros(self._size, len(_SLOT_FIELDS), dtype=torch.float32, device=device)
        self._tree = SumTree(self._size, device)
        self._max_priority = torch.ones((), dtype=torch.float64, device=device)
        self._newest = np.arange(env_count) - env_count  # Each ring's newest slot, unwrapped.
        self._window_offsets = torch.arange(n_step, device=device) * env_count
        self._frame_lags = torch.arange(stack - 1, -1, -1, device=device)
        powers = protocol.discount ** np.arange(n_step + 1)
        self._discount_powers = copy_to_device(powers.astype(np.float32), device)

    def add_observations(self, env_indices: np.ndarray, obs: np.ndarray, ages: np.ndarray) -> None:
        """Append a state to the rings of `env_indices`, after a step or a reset.

        `ages` are the steps since each frame stack was last refilled.
        """
        stack, count = self._protocol.stack, len(env_indices)
        self._newest[env_indices] += self._env_count
        # The slots after the new one hold the oldest states, whose stacks lose a frame.
        offsets = np.arange(stack)[:, None] * self._env_count
        cleared = self._upload_array(((self._newest[env_indices] + offsets) % self._size).ravel())
        frames = np.ascontiguousarray(obs.reshape(count, stack, -1)[:, -1]).view(np.uint8)
        rows = np.zeros((count, len(_SLOT_FIELDS)), np.float32)
        rows[:, _ACTION], rows[:, _AGE] = _NO_ACTION, np.minimum(ages, stack)
        slots = cleared[:count]
        self._frames.index_copy_(0, slots, self._upload_array(frames))
        self._slots.index_copy_(0, slots, self._upload_array(rows))
        self._tree.weights.index_fill_(0, cleared, 0)
        self._tree.refresh_sums(cleared)

    def add_actions(
        self,
        env_indices: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        terminals: np.ndarray,
    ) -> None:
        """Record the transitions from the newest states. `add_observations` must follow."""
        slots = self._upload_array(self._newest[env_indices] % self._size)
        rows = np.array([actions, rewards, terminals], np.float32).T
        self._slots[:, :_AGE].index_copy_(0, slots, self._upload_array(rows))
        self._tree.weights.index_put_((slots,), self._max_priority)
        self._tree.refresh_sums(slots)

    def sample(self, quantiles: Tensor, importance_exponent: Tensor | float) -> Sample:
        """Return the transitions at `quantiles`, in [0, 1), of the cumulative priority."""
        indices = self._tree.sample(quantiles)
        window = self._slots[(indices[:, None] + self._window_offsets) % self._size]
        actions, rewards, terminals, _ = window.unbind(2)
        # A window ends before the first slot without an action, and after the first terminal one.
        is_inside = ((actions == _NO_ACTION) + terminals).cumsum(1) == terminals
        lengths = is_inside.sum(1)
        continues = 1 - (terminals * is_inside).sum(1)
        weights = self._tree.weights.index_select(0, indices) ** -importance_exponent
        return Sample(
            indices,
            actions[:, 0].long(),
            (rewards * is_inside * self._discount_powers[:-1]).sum(1),
            self._discount_powers.index_select(0, lengths) * continues,
            indices.add(lengths, alpha=self._env_count) % self._size,
            (weights / weights.max()).float(),
        )

    def get_observations(self, slots: Tensor) -> Tensor:
        """Return the raw observations in `slots`, shape (len(slots), *observation shape)."""
        if self._protocol.stack == 1:
            frames = self._frames.index_select(0, slots)
        else:
            ages = self._slots[slots, _AGE].long()[:, None]
            lags = torch.minimum(self._frame_lags, ages)
            frame_slots = slots[:, None].sub(lags, alpha=self._env_count) % self._size
            frames = self._frames.index_select(0, frame_slots.view(-1))
            if self._protocol.stack_fill == "zeros":
                frames *= (self._frame_lags <= ages).view(-1, 1)
        return frames.view(self._obs_dtype).view(len(slots), *self._obs_shape)

    def get_current_observations(self, env_count: int) -> Tensor:
        """Return the newest observation of each of the first `env_count` environments."""
        return self.get_observations(self._upload_array(self._newest[:env_count] % self._size))

    def update_priorities(self, indices: Tensor, td_errors: Tensor) -> None:
        """Set the priorities of `indices` from their clean, unweighted TD errors."""
        # Sampling must stay valid until the learner reports a non-finite error.
        errors = td_errors.abs().nan_to_num_(1.0, 1.0).double()
        priorities = errors.add_(_MIN_TD_ERROR).pow_(self._exponent)
        self._max_priority.clamp_(min=priorities.max())
        self._tree.weights.index_copy_(0, indices, priorities)
        self._tree.refresh_sums(indices)

    def has_finite_rewards(self) -> bool:
        """Return whether every stored reward is finite."""
        return bool(self._slots[:, _REWARD].isfinite().all())

    def has_finite_observations(self) -> bool:
        """Return whether every stored observation is finite."""
        frames = self._frames.view(self._obs_dtype)
        return not frames.is_floating_point() or bool(frames.isfinite().all())

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the written part of the buffer as host arrays."""
        count = min(self._newest.max() + 1, self._size)
        slots = np.zeros(count, _STORED_SLOT)
        for name, column in zip(_SLOT_FIELDS, self._slots[:count].cpu().numpy().T, strict=True):
            slots[name] = column
        return {
            "frames": self._frames[:count].view(self._obs_dtype).cpu().numpy(),
            "slots": slots,
            "priorities": self._tree.weights[:count].cpu().numpy(),
            "written": self._newest,
            "top_priority": self._max_priority.cpu().numpy(),
        }

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        """Restore the result of `get_state`, from any device."""
        count, frames = len(state["slots"]), torch.from_numpy(state["frames"].view(np.uint8))
        if count == self._size and self._device.type == "cpu":  # A copy would double the memory.
            self._frames = frames
        else:
            self._frames[:count] = frames
        rows = np.array([state["slots"][name] for name in _SLOT_FIELDS], np.float32).T
        self._slots[:count] = torch.from_numpy(rows)
        self._tree.load_weights(torch.from_numpy(state["priorities"]))
        self._max_priority.fill_(float(state["top_priority"]))
        self._newest = state["written"]

    def _upload_array(self, array: np.ndarray) -> Tensor:
        return copy_to_device(array, self._device)
