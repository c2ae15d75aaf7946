"""The optimiser step: gradient clipping, Adam, input centring and L1 decay."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from q_agents import QNetwork
from robust_training import centring
from robust_training.config import TrainConfig


class Optimizer:
    """Updates the weights of `network` from their gradients, without host synchronisation.

    It calls torch's functional Adam, since `torch.optim.Adam` imports `torch._dynamo` (over a
    second) and adds a tenth to a small network's update.
    """

    def __init__(self, network: QNetwork, config: TrainConfig) -> None:
        self._network, self._config = network, config
        self._parameters: list[Tensor] = list(network.parameters())
        self._adam_state = {
            "step": [parameter.new_zeros(()) for parameter in self._parameters],
            "exp_avg": [torch.zeros_like(parameter) for parameter in self._parameters],
            "exp_avg_sq": [torch.zeros_like(parameter) for parameter in self._parameters],
        }
        self._hidden_weights = [layer.get_parameter("weight") for layer in network.layers][:-1]
        self.input_means: list[Tensor] = []
        """Each layer's mean input, from `centring.compute_input_means`. Empty disables centring."""

    def clear_gradients(self) -> None:
        """Discard the gradients of the network's parameters."""
        for parameter in self._parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, learning_rate: Tensor) -> Tensor:
        """Apply the gradients, and return their L2 norm before clipping."""
        config = self._config
        for parameter in self._parameters:
            if parameter.grad is None:  # The loss does not depend on it.
                parameter.grad = torch.zeros_like(parameter)
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        if config.max_grad_norm is not None:
            torch._foreach_mul_(gradients, (config.max_grad_norm / (norm + 1e-6)).clamp_(max=1))
        steps, first_moments, second_moments = self._adam_state.values()
        with centring.use_centred_parameters(self._network, self.input_means):
            adam(
                self._parameters, gradients, first_moments, second_moments, [], steps,
                fused=True, amsgrad=False, beta1=0.9, beta2=0.999, lr=learning_rate,
                weight_decay=0.0, eps=config.adam_eps, maximize=False,
            )  # fmt: skip
            if config.l1_decay:  # Unused weights only widen the interval bounds.
                threshold = learning_rate * config.l1_decay
                for weight in self._hidden_weights:
                    weight.sub_(weight.clamp(-threshold, threshold))
        return norm

    def get_state(self) -> dict[str, Any]:
        """Return the input means, and Adam's state by parameter index, as host arrays."""
        return {
            "means": [mean.cpu().numpy() for mean in self.input_means],
            "moments": {
                str(index): {
                    key: tensors[index].cpu().numpy() for key, tensors in self._adam_state.items()
                }
                for index in range(len(self._parameters))
            },
        }

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `get_state`."""
        device = self._parameters[0].device
        self.input_means = [torch.from_numpy(mean).to(device) for mean in state.get("means", ())]
        for index, arrays in state["moments"].items():
            for key, array in arrays.items():
                self._adam_state[key][int(index)].copy_(torch.from_numpy(array))
