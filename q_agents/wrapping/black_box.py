"""Q-functions whose layers are unknown, and the probes that decide how to call them."""

import contextlib
import functools
import pickle
import sys
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from q_agents.bounds.modules import ModuleBounds
from q_agents.networks import QFunction
from q_agents.spaces import Spaces
from q_agents.wrapping.user_modules import find_modules, serialize_function, use_eval_mode
from rl_simulator import InputError, Simulator, require

InputFormat = Literal["numpy", "float32", "float64"]
_PROBE_BATCH_SIZE = 16
_STEPS_PER_PROBE_OBSERVATION = 4
_RELATIVE_TOLERANCE = 1e-5
"""Kernels for different batch shapes round differently, by less than this fraction of max |Q|."""


class BlackBoxQFunction(QFunction):
    """A Q-function that can be called, and perhaps differentiated, but whose layers are unknown."""

    def __init__(self, q: Callable[[Any], Any], sim: Spaces, input_format: InputFormat) -> None:
        super().__init__(sim.obs_low, sim.obs_high)
        self.q, self.input_format, self.n_actions = q, input_format, sim.n_actions
        self.obs_shape = sim.obs_shape
        self.is_batched = True
        """If false, `q` receives one observation per call."""

    def function(self) -> Callable[[Tensor], Tensor]:
        return self.evaluate_batch if self.is_batched else self.evaluate_rows

    def evaluate_batch(self, x: Tensor) -> Tensor:
        """Return the Q-values from one call of `q` on the whole batch `x`."""
        with use_eval_mode(self._referenced_modules):
            return self._call_q(x)

    def evaluate_rows(self, x: Tensor) -> Tensor:
        """Return the Q-values from one call of `q` per row of `x`."""
        outputs: list[Tensor] = []
        with use_eval_mode(self._referenced_modules):
            for index, row in enumerate(x.split(1)):
                # The rollout engine pads a batch by repeating its last row.
                is_repeat = index and not x.requires_grad and torch.equal(row[0], x[index - 1])
                outputs.append(outputs[-1] if is_repeat else self._call_q(row))
        return torch.cat(outputs)

    def _call_q(self, x: Tensor) -> Tensor:
        # Copy both the input, which `q` may modify, and the output, whose buffer it may reuse.
        argument = x.to(torch.float64 if self.input_format == "float64" else x.dtype, copy=True)
        q = self.q(argument.detach().cpu().numpy() if self.input_format == "numpy" else argument)
        q = (q if isinstance(q, Tensor) else torch.from_numpy(np.array(q))).to(x, copy=True)
        if not self.n_actions and q.ndim:  # Without an environment, the first call sets the count.
            self.n_actions = q.shape[-1]
        if len(x) == 1 and q.shape == (self.n_actions,):
            return q[None]
        require(
            q.shape == (len(x), self.n_actions),
            f"the Q-function returned the shape {tuple(q.shape)} for {len(x)} observations, "
            f"not ({len(x)}, {self.n_actions}).",
        )
        return q

    @functools.cached_property
    def module_bounds(self) -> ModuleBounds:
        """The auto_LiRPA back end of `q`. Raises `InputError` if `q` is not a module."""
        if not isinstance(self.q, nn.Module):
            raise InputError("only a torch.nn.Module can be bounded.")
        return ModuleBounds(self.q, self.n_actions, self.is_batched)

    @functools.cached_property
    def _referenced_modules(self) -> list[nn.Module]:
        return find_modules(self.q)

    def __getstate__(self) -> dict[str, Any]:
        """Serialize `q` separately. A worker searches for its modules again."""
        state = {**vars(self), "_modules": {}, "q": (sys.path, serialize_function(self.q))}
        state.pop("_referenced_modules", None)
        state.pop("module_bounds", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        import_paths, serialized_q = state.pop("q")
        # A worker may have started before the directory of the user's module was added.
        sys.path.extend([path for path in import_paths if path not in sys.path])
        super().__setstate__(state)
        self.q = pickle.loads(serialized_q)


def collect_probe_observations(sim: Simulator) -> Tensor:
    """Return a float32 batch of observations from seeded episodes with random actions."""
    rng, observations = np.random.default_rng(0), [np.array(sim.reset(0))]
    # A fault of the environment is reported by the diagnostic that rolls it out.
    with contextlib.suppress(Exception):
        for seed in range(1, _PROBE_BATCH_SIZE):
            for _ in range(_STEPS_PER_PROBE_OBSERVATION):
                sim.step(int(rng.integers(sim.n_actions)))
                if sim.done_reason:
                    sim.reset(seed)
            observations.append(np.array(sim.obs))
    indices = np.arange(_PROBE_BATCH_SIZE) % len(observations)
    return torch.from_numpy(np.array(observations)[indices]).float()


def select_probe_observations(observations: np.ndarray) -> Tensor:
    """Return a float32 batch of evenly spaced rows of `observations`."""
    indices = np.linspace(0, len(observations) - 1, _PROBE_BATCH_SIZE).astype(int)
    return torch.from_numpy(observations[indices].astype(np.float32))


@torch.no_grad()
def build_black_box(q: Callable[[Any], Any], sim: Spaces, batch: Tensor) -> BlackBoxQFunction:
    """Wrap `q` so that each row of a batch gets the Q-values that `q` gives that row alone.

    `batch` holds the probe observations. Raises `InputError` if `q` fails or is nondeterministic.
    """
    network = _select_calling_convention(q, sim, batch[:3])
    if network.is_batched:
        network.is_batched = _has_independent_rows(network, batch)
    try:
        outputs = [network(batch) for _ in range(4 if sim.protocol.is_atari else 32)]
    except Exception as error:  # The user's code can raise anything.
        raise InputError(
            "the Q-function's output depends on the other rows of a batch, and it failed on a "
            f"batch of one observation: {error}"
        ) from error
    require(
        all(are_close(output, outputs[0]) for output in outputs[1:]),
        "the Q-function is nondeterministic: repeated calls on the same observations returned "
        "different Q-values. Remove its sampling, exploration noise or recurrent state.",
    )
    return network


def are_close(
    actual: Tensor, expected: Tensor, relative_tolerance: float = _RELATIVE_TOLERANCE
) -> bool:
    """Return whether two batches of Q-values are equal up to float32 rounding."""
    tolerance = relative_tolerance * float(expected.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True)


def _select_calling_convention(
    q: Callable[[Any], Any], sim: Spaces, batch: Tensor
) -> BlackBoxQFunction:
    """Return a wrapper with the first input format and batching mode that `q` accepts."""
    formats: tuple[InputFormat, ...] = (
        ("float32",) if isinstance(q, nn.Module) else ("numpy", "float32", "float64")
    )
    errors: dict[tuple[bool, InputFormat], Exception] = {}
    for is_batched in (True, False):
        for input_format in formats:
            network = BlackBoxQFunction(q, sim, input_format)
            network.is_batched = is_batched
            try:
                network(batch)
            except Exception as error:  # The user's code can raise anything.
                errors[is_batched, input_format] = error
            else:
                return network
    for failure in errors.values():
        if isinstance(failure, InputError):
            raise failure
    failure = errors[True, "float32"]
    raise InputError(
        f"the Q-function failed on a batch of shape {tuple(batch.shape)}: {failure}"
    ) from failure


def _has_independent_rows(network: BlackBoxQFunction, batch: Tensor) -> bool:
    """Return whether a row's Q-values are independent of the batch's size and other rows."""
    try:
        expected = network.evaluate_batch(batch)
    except Exception:  # A broadcast over the wrong axis works for some batch sizes only.
        return False
    # At a fixed batch shape and row index the kernels are the same, so equality must be exact.
    # The extreme values trigger branches on batch statistics, such as `if x.max() > 1`.
    is_even = torch.arange(len(batch)) % 2 == 0
    for other_rows in (batch.flip(0), batch * 0, batch * 1000 + 1000, batch * -1000 - 1000):
        for is_kept in (is_even, ~is_even):
            mixed_batch = other_rows.clone()
            mixed_batch[is_kept] = batch[is_kept]
            # The function may reject values outside the observation space.
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                actual = network.evaluate_batch(mixed_batch)
                if not np.array_equal(actual[is_kept], expected[is_kept], equal_nan=True):
                    return False
    try:
        return are_close(network.evaluate_rows(batch), expected)
    except Exception:  # `squeeze()` breaks a batch of one, which does not make rows dependent.
        return True
