"""An agent: a Q-function, its protocol and its provenance."""

import functools
import hashlib
import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from q_agents.bounds.certification import Certifier
from q_agents.bounds.layers import AffineReluNetwork
from q_agents.bounds.modules import ModuleCertifier
from q_agents.bounds.relaxation import Box
from q_agents.networks import QFunction, QNetwork
from q_agents.precision import use_ieee_float32
from q_agents.unbatched import UnbatchedQFunction, supports_unbatched_inference
from q_agents.wrapping.black_box import BlackBoxQFunction
from rl_simulator import EnvFactory, InputError, Protocol, Simulator, make_simulator_factory


@dataclass(frozen=True, eq=False)
class Agent:
    """A Q-function with the environment settings under which it is evaluated.

    Agents are created by `load_agent`, `wrap_agent` and `robust_training.train`.
    """

    network: QFunction = field(repr=False)
    protocol: Protocol
    name: str = "agent"
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)
    """JSON-serializable metadata: the training method, its settings and the final scores."""
    env: EnvFactory | None = field(default=None, repr=False)
    """The factory of a Gymnasium environment that is not built from a registered id."""
    path: str | None = field(default=None, repr=False)
    """The file that the agent was loaded from, or None for an agent built in memory."""
    file_sha256: str | None = field(default=None, repr=False)
    """The SHA-256 digest of that file at load time."""

    @property
    def sha256(self) -> str | None:
        """The digest of the agent's file, else of its weights; None if it has neither."""
        if self.file_sha256 or not isinstance(self.network, QNetwork):
            return self.file_sha256
        return Agent(self.network, self.protocol).fingerprint()

    def with_protocol(self, **changes: Any) -> "Agent":
        """Return an agent with the same Q-function and the protocol fields `changes` replaced."""
        return replace(self, protocol=self.protocol.replace(**changes))

    def get_simulator_factory(self) -> Callable[[], Simulator]:
        """Return a picklable function that creates a simulator for the agent's protocol."""
        return self._simulator_factory

    @functools.cached_property
    def _simulator_factory(self) -> Callable[[], Simulator]:
        return make_simulator_factory(self.protocol, self.env)

    @functools.cached_property
    def reference_simulator(self) -> Simulator:
        """A cached simulator, for reading the observation shape, action count and action names."""
        return self.get_simulator_factory()()

    def __getstate__(self) -> dict[str, Any]:
        """Include the simulator factory: a worker lacks the caller's environment registrations."""
        names = (*self.__dataclass_fields__, "_simulator_factory")
        return {name: getattr(self, name) for name in names}

    def warn_if_collapsed(self) -> None:
        """Log a warning if the provenance records that training collapsed."""
        if reason := self.provenance.get("collapsed"):
            logging.getLogger("qdiag").warning("The agent %s has collapsed: %s.", self.name, reason)

    def require_q_network(self, purpose: str) -> QNetwork:
        """Return the agent's `QNetwork`.

        Raises:
            InputError: The Q-function is a black box. The message starts with `purpose`.
        """
        if not isinstance(self.network, QNetwork):
            raise InputError(
                f"{purpose} needs a network of affine layers and ReLU, and {self.name} is a "
                f"black-box Q-function: {self.network.black_box_reason}."
            )
        return self.network

    @property
    def supports_bounds(self) -> bool:
        """Whether certificates are available, natively or through auto_LiRPA."""
        return self._bounds_error is None

    def require_bounds(self, purpose: str) -> None:
        """Raise an `InputError` that starts with `purpose`, unless `supports_bounds`."""
        if self._bounds_error:
            raise InputError(f"{purpose} is not available for {self.name}: {self._bounds_error}")

    @functools.cached_property
    def _bounds_error(self) -> str | None:
        if isinstance(self.network, QNetwork):
            return None
        try:
            with self.inference_mode("cpu") as q_function:
                x = q_function.prepare(self.reference_simulator.reset(0)[None].repeat(2, 0))
                certifier = q_function.build_certifier(
                    *self.network.get_perturbation_bounds(x, 1e-3)
                )
                certifier.bound_advantages("ibp")
        except InputError as error:
            return f"it is a black-box Q-function ({self.network.black_box_reason}), and {error}"
        return None

    @functools.cached_property
    def differentiable(self) -> bool:
        """Whether the Q-values have a gradient with respect to the observation, as PGD requires."""
        with self.inference_mode("cpu") as q_function, torch.enable_grad():
            obs = self.reference_simulator.reset(0)[None].repeat(2, 0)
            x = q_function.prepare(obs).requires_grad_()
            q = q_function.function(x)
            return (
                q.requires_grad
                and torch.autograd.grad(q.sum(), x, allow_unused=True)[0] is not None
            )

    def fingerprint(self) -> str:
        """Return a cache key: a digest of the architecture and weights.

        An agent that runs the user's code, in a black-box Q-function or an environment factory,
        gets a new random key on every call, so that its results are never reused.
        """
        if self.env is not None:
            return uuid.uuid4().hex
        if not isinstance(self.network, QNetwork):
            return self.network.digest or uuid.uuid4().hex
        digest = hashlib.sha256(self.network.architecture.model_dump_json().encode())
        for tensor in self.network.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def q_values(self, obs: np.ndarray) -> np.ndarray:
        """Return float32 Q-values (batch, actions) for raw observations (batch, *obs_shape)."""
        with self.inference_mode("cpu") as q_function:
            return q_function(obs)

    def make_unbatched_q_function(self, device: str) -> Callable[[np.ndarray], np.ndarray] | None:
        """Return a function from one observation to its Q-values, or None if batches are faster."""
        network = self.network
        if check_device(device) != "cpu" or not self.protocol.is_atari:
            return None
        if not isinstance(network, QNetwork) or not supports_unbatched_inference(network):
            return None
        return UnbatchedQFunction(network, self.name)

    @contextmanager
    def inference_mode(self, device: str) -> Iterator["InferenceQFunction"]:
        """Yield the Q-function on `device`, with one thread and IEEE float32 for determinism."""
        device = check_device(device)
        thread_count, original_device = torch.get_num_threads(), self.network.low.device
        torch.set_num_threads(1)
        try:
            with use_ieee_float32(), torch.inference_mode(False), torch.no_grad():
                yield InferenceQFunction(self, self.network.to(device).function())
        finally:
            self.network.to(original_device)
            torch.set_num_threads(thread_count)


@dataclass(frozen=True)
class InferenceQFunction:
    """An agent's Q-function with fixed weights, for rollouts, attacks and certificates."""

    agent: Agent
    function: Callable[[Tensor], Tensor]
    """The map from the inputs that `prepare` returns to Q-values (batch, actions)."""

    def prepare(self, obs: np.ndarray) -> Tensor:
        """Convert raw observations (batch, *obs_shape) to the input tensor of `function`."""
        return self.agent.network.prepare(torch.from_numpy(obs))

    def build_certifier(self, lower: Tensor, upper: Tensor) -> Certifier | ModuleCertifier:
        """Return a certifier for the boxes between `lower` and `upper`, in `prepare`'s layout."""
        if isinstance(self.function, AffineReluNetwork):
            return Certifier.from_box(self.function, Box.between(lower, upper))
        assert isinstance(self.agent.network, BlackBoxQFunction)
        return ModuleCertifier(self.agent.network.module_bounds, lower, upper)

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        """Return the Q-values (batch, actions) of `obs`; raise `InputError` on NaN or infinity."""
        q = self.function(self.prepare(obs)).cpu().numpy()
        if not np.isfinite(q).all():
            raise InputError(f"{self.agent.name} returned Q-values that are not finite.")
        return q


def check_device(device: str) -> str:
    """Return the normalized name of `device`; raise `InputError` if torch cannot use it."""
    name = device.strip().lower()
    device_type, _, index = name.partition(":")
    if device_type not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise InputError(f"unknown device '{device}'. Use cpu, cuda or cuda:N.")
    if device_type == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds no GPU for '{device}'. Use `device=cpu`.")
    return name
