"""Attacks that users write: seeding them, checking their output, and sending them to workers."""

import functools
import inspect
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor

from q_agents.robustness.perturbation import PerturbationSet
from rl_simulator import InputError, require

AttackFunction = Callable[[Callable[[Tensor], Tensor], Tensor, Tensor, Tensor], Tensor | np.ndarray]
"""`attack(q_function, obs, lower, upper)`, which returns the perturbed observation.

`obs`, `lower` and `upper` are float32 tensors of shape (1, *observation_shape), in the
environment's own units. `q_function` maps any batch of such observations to Q-values.
"""
_ROUNDING_TOLERANCE = 1e-6
"""The excess over a bound, absolute or relative to the bound, that is clipped as rounding."""


@dataclass(frozen=True, eq=False)
class UserAttack:
    """A user's `AttackFunction`. Its episodes are never cached, since its code can change."""

    name: str
    function: AttackFunction

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.function).bind(*range(4))
        except TypeError as error:
            raise InputError(
                f"the attack {self.name} must be a function of (q_function, obs, lower, upper): "
                f"{error}."
            ) from None

    def __call__(self, ball: PerturbationSet) -> Tensor:
        """Return the perturbed `ball.inputs`.

        The function gets one observation per call, with the global random generators seeded for
        it. Its result therefore cannot depend on the episodes that share a batch.
        """
        observations = torch.tensor(
            ball.observations, dtype=torch.float32, device=ball.lower.device
        )
        lower, upper = ball.to_observations(ball.lower), ball.to_observations(ball.upper)

        def compute_q_values(obs: Tensor | np.ndarray) -> Tensor:
            return ball.q_function(ball.to_inputs(torch.as_tensor(obs)))

        outputs: list[Tensor] = []
        with _preserve_global_generators(observations.device):
            for index, seed in enumerate(ball.seeds):
                is_repeat = index > 0 and seed == ball.seeds[index - 1]
                if is_repeat and torch.equal(observations[index], observations[index - 1]):
                    outputs.append(outputs[-1])  # The engine pads a batch with its last request.
                    continue
                arguments = [tensor[index : index + 1] for tensor in (observations, lower, upper)]
                _seed_global_generators(seed, observations.device)
                with torch.enable_grad():
                    output = self.function(compute_q_values, *map(torch.clone, arguments))
                outputs.append(self._validate_output(output, *arguments))
        return ball.network.prepare(torch.cat(outputs))

    def _validate_output(self, output: Any, obs: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        """Return `output` as a tensor within `lower` and `upper`, or raise `InputError`."""
        prefix = f"the attack {self.name} returned"
        require(
            isinstance(output, Tensor | np.ndarray),
            f"{prefix} {type(output).__name__}; expected the perturbed observation as a tensor.",
        )
        output = output if isinstance(output, Tensor) else torch.tensor(output.copy())
        output = output.detach().to(obs)
        require(
            output.shape == obs.shape,
            f"{prefix} shape {tuple(output.shape)}; expected {tuple(obs.shape)}, as in its input.",
        )
        require(bool(output.isfinite().all()), f"{prefix} NaN or infinite values.")
        clipped = output.clamp(lower, upper)
        tolerance = _ROUNDING_TOLERANCE * torch.maximum(lower.abs(), upper.abs())
        excess = (output - clipped).abs() - tolerance.clamp(min=_ROUNDING_TOLERANCE)
        if excess.max() > 0:
            index = tuple(map(int, np.unravel_index(int(excess.argmax()), obs.shape)))
            raise InputError(
                f"{prefix} {output[index]:.7g} at index {list(index)}, where the observation is "
                f"{obs[index]:.7g}. The ε-ball, clipped to the observation bounds, allows "
                f"{lower[index]:.7g} to {upper[index]:.7g}: clamp the result to lower and upper."
            )
        return clipped

    @functools.cached_property
    def payload(self) -> bytes:
        """The pickled name and function. Raises `InputError` if they cannot be pickled.

        The function's module is pickled by value: a reused worker may hold an older import of it.
        """
        module = inspect.getmodule(getattr(self.function, "func", self.function))
        registry = cloudpickle.list_registry_pickle_by_value()
        by_value = module is not None and module.__name__ not in registry
        if by_value:
            cloudpickle.register_pickle_by_value(module)
        try:
            return bytes(cloudpickle.dumps((self.name, self.function)))
        except Exception as error:  # An object's own __reduce__ can raise anything.
            raise InputError(
                f"the attack {self.name} cannot be sent to a worker ({error}). "
                "Create that object inside the function, or set `workers=1`."
            ) from error
        finally:
            if by_value:
                cloudpickle.unregister_pickle_by_value(module)

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_attack, (self.payload, tuple(sys.path))


@functools.lru_cache(maxsize=16)
def _load_attack(payload: bytes, import_paths: tuple[str, ...]) -> UserAttack:
    """Unpickle an attack once per worker, so that the engine batches its requests together."""
    sys.path += [path for path in import_paths if path not in sys.path]
    return UserAttack(*cloudpickle.loads(payload))


def _seed_global_generators(seed: int, device: torch.device) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def _preserve_global_generators(device: torch.device) -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
