"""One DQN update, from a replay sample to new weights, entirely on the training device."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from q_agents import AffineReluNetwork, QNetwork
from rl_simulator import InputError, RunError
from robust_training import centring, losses
from robust_training.batch import Batch
from robust_training.config import TrainConfig
from robust_training.optimizer import Optimizer
from robust_training.registry import Method
from robust_training.replay import PrioritizedReplayBuffer, Sample
from robust_training.running_means import RunningMeans
from robust_training.sharding import TaskPool, apply_in_shards, count_shards


class DivergedError(RunError):
    """The loss or its gradient is not finite."""


class UpdateInputs(NamedTuple):
    """All that varies between updates. The tensors are on the training device."""

    quantiles: Tensor
    """The positions of the samples in the cumulative priority: (batch_size,) float64 in [0, 1)."""
    importance_exponent: Tensor
    learning_rate: Tensor
    averaging_rate: Tensor
    """The weight of this update in the running means."""
    eps: float
    """The scheduled radius. It is a Python number, so that a loss can branch on it."""


def select_compute_dtype(config: TrainConfig, device: torch.device) -> torch.dtype:
    """Return the dtype of the hidden layers. The weights and the head are always float32."""
    if config.precision != "auto":
        return getattr(torch, config.precision)
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bfloat16 and config.network.conv else torch.float32


def _sum_loss_terms(output: object) -> tuple[Tensor, dict[str, Tensor | float]]:
    """Validate a loss's return value, and return its scalar total and its named terms."""
    terms: Mapping[str, Any] = output if isinstance(output, Mapping) else {"": output}
    for name, term in terms.items():
        is_tensor = isinstance(term, Tensor)
        if not (term.numel() == 1 if is_tensor else isinstance(term, int | float)):
            source = f"the loss term '{name}'" if name else "the loss"
            actual = f"shape {tuple(term.shape)}" if is_tensor else type(term).__name__
            raise InputError(f"{source} must be a scalar tensor, got {actual}.")
    total = functools.reduce(operator.add, terms.values()) if terms else None
    if not (isinstance(total, Tensor) and total.requires_grad):
        raise InputError("the loss has no gradient: compute it from batch.q or batch.function.")
    return total, {name: term for name, term in terms.items() if name}


@torch.no_grad()
def _compute_q_values(function: AffineReluNetwork, x: Tensor) -> Tensor:
    return function(x)


class Learner:
    """The online and target networks, the optimiser, and the update that trains them.

    Args:
        config: The run's settings.
        network: The online network, on the training device. It is trained in place.
        method: The loss.
        replay: The buffer to sample, on the same device.
        pool: Runs the forward and backward passes in parallel on a CPU.
    """

    def __init__(
        self,
        config: TrainConfig,
        network: QNetwork,
        method: Method,
        replay: PrioritizedReplayBuffer,
        pool: TaskPool,
    ) -> None:
        self.network = network.requires_grad_()
        self._config, self._method, self._replay, self._pool = config, method, replay, pool
        device = network.low.device
        self._dtype = select_compute_dtype(config, device)
        self._target_network = copy.deepcopy(network).requires_grad_(False)
        # Copied before any `load_state`, so a resumed run has the same initial weights.
        self._initial_network = copy.deepcopy(self._target_network)
        self._optimizer = Optimizer(network, config)
        generator_device = "cpu" if device.type == "meta" else device
        self._generator = torch.Generator(generator_device).manual_seed(config.seed)
        self._shard_count = count_shards(network, config.batch_size)
        self.running_means = RunningMeans(device)
        """The means of `mean_q`, `loss`, and `loss_<name>` for each named term."""
        self.update_count = 0
        self._is_finite = torch.ones((), dtype=torch.bool, device=device)
        self._was_first_update_finite = self._is_finite.clone()
        self._rebuild_functions()

    def _rebuild_functions(self) -> None:
        self._online = self.network.function(self._dtype)
        self._target = self._target_network.function(self._dtype)

    def _prepare_observations(self, slots: Tensor) -> Tensor:
        return self.network.prepare(self._replay.get_observations(slots), self._dtype)

    @torch.no_grad()
    def select_greedy_actions(self, obs: Tensor) -> np.ndarray:
        """Return the online network's greedy actions. This waits for the device."""
        return self._online(self.network.prepare(obs, self._dtype)).argmax(1).cpu().numpy()

    def update_target_network(self) -> None:
        """Copy the online network's weights to the target network."""
        self._target_network.load_state_dict(self.network.state_dict())
        self._rebuild_functions()

    def update(self, inputs: UpdateInputs, wait_for_inference: Callable[[], None]) -> None:
        """Train on one batch. Unless the loss does, nothing reads a tensor on the host.

        Args:
            inputs: The update's random numbers and scheduled values.
            wait_for_inference: Returns once no other thread reads the weights.
        """
        config, pool, needs_targets = self._config, self._pool, self._method.needs_targets
        sample = self._replay.sample(inputs.quantiles, inputs.importance_exponent)
        wait_for_targets = self._start_targets(sample) if needs_targets else None
        x = self._prepare_observations(sample.indices)
        q = apply_in_shards(self._online, x, self._shard_count, pool)
        targets = wait_for_targets() if wait_for_targets else sample.returns[:0]
        batch = Batch(
            self.network, self._online, x, q, sample.actions, targets, sample.weights, inputs.eps,
            config, self._generator, self._initial_network,
        )  # fmt: skip
        loss, terms = _sum_loss_terms(self._method.loss(batch, **config.loss_kwargs))
        self._optimizer.clear_gradients()
        loss.backward()
        if config.centring and not self.update_count % centring.REFRESH_PERIOD:
            obs = self._replay.get_observations(sample.indices)
            self._optimizer.input_means = centring.compute_input_means(self.network, obs)
        wait_for_inference()
        gradient_norm = self._optimizer.step(inputs.learning_rate)
        self._online = self.network.function(self._dtype)

        with torch.no_grad():
            values = losses.gather_action_values(q, sample.actions)
            if needs_targets:
                self._replay.update_priorities(sample.indices, values - targets)
            # False for NaN too, and cheaper than `isfinite`.
            self._is_finite &= (loss.reshape(()) + gradient_norm).abs() < math.inf
            if not self.update_count:
                self._was_first_update_finite.copy_(self._is_finite)
            metrics = {f"loss_{name}": term for name, term in terms.items()}
            metrics |= {"loss": loss, "mean_q": values.mean()}
            self.running_means.update_means(metrics, inputs.averaging_rate)
        self.update_count += 1

    def _start_targets(self, sample: Sample) -> Callable[[], Tensor]:
        """Start the next-state passes, and return a function that waits for the TD targets."""
        x = self._prepare_observations(sample.next_indices)
        wait_for_target_q = wait_for_selecting_q = self._pool.submit(
            _compute_q_values, self._target, x
        )
        if self._config.double_q:
            wait_for_selecting_q = self._pool.submit(_compute_q_values, self._online, x)
        return lambda: losses.compute_td_targets(
            sample.returns, sample.discounts, wait_for_selecting_q(), wait_for_target_q()
        )

    def raise_if_diverged(self, step: int) -> None:
        """Raise if any loss or gradient so far was not finite. This waits for the device.

        Raises:
            InputError: If the environment returned a value that is not finite.
            DivergedError: For any other cause. The message names `step`.
        """
        if self._is_finite:
            return
        if not self._replay.has_finite_rewards():
            raise InputError("the environment returned a reward that is not finite in float32.")
        if not self._replay.has_finite_observations():
            raise InputError("the environment returned an observation that is not finite.")
        advice = "It failed at the first update: check the loss and the scale of the rewards."
        if self._was_first_update_finite:
            advice = "Lower learning_rate, or lengthen the ramp of ε."
        raise DivergedError(f"training diverged at step {step:,}: the loss is not finite. {advice}")

    def get_state(self) -> dict[str, Any]:
        """Return the state as host arrays and JSON values."""

        def copy_weights(network: QNetwork) -> dict[str, np.ndarray]:
            return {key: value.cpu().numpy() for key, value in network.state_dict().items()}

        means = self.running_means.read_means()
        return {
            "updates": self.update_count,
            "mean_loss": means.pop("loss"),
            "mean_q": means.pop("mean_q"),
            "mean_loss_terms": [(key.removeprefix("loss_"), mean) for key, mean in means.items()],
            "generator": self._generator.get_state().numpy(),
            "network": copy_weights(self.network),
            "target": copy_weights(self._target_network),
            **self._optimizer.get_state(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `get_state`, from any device."""
        self.update_count = state["updates"]
        terms = {f"loss_{name}": mean for name, mean in state.get("mean_loss_terms", ())}
        self.running_means.load_means(
            {"mean_q": state["mean_q"], "loss": state["mean_loss"], **terms}
        )
        if len(state["generator"]) == len(self._generator.get_state()):
            self._generator.set_state(torch.from_numpy(state["generator"]))
        else:  # The CPU's and the GPU's generators are different algorithms.
            self._generator.manual_seed(self._config.seed + self.update_count)
        for network, key in ((self.network, "network"), (self._target_network, "target")):
            network.load_state_dict({k: torch.from_numpy(v) for k, v in state[key].items()})
        self._optimizer.load_state(state)
        self._rebuild_functions()
