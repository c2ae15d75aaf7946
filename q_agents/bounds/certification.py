"""Bounds that hold for a network as float32 evaluates it, in any summation order.

A float32 sum of n products differs from the exact sum by at most γ(n) = nu / (1 - nu) times the
sum of their absolute values, where u = 2**-24 (Higham, Accuracy and Stability of Numerical
Algorithms, section 3.1). Each layer is therefore treated as exact, plus a bounded additive error.
The rounding of the bound computation is covered in the same way, or avoided by using float64.
Underflow is not modelled. Training uses the differentiable `Relaxation`, which has no allowance.
"""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from q_agents.bounds.layers import Affine, AffineReluNetwork, flatten
from q_agents.bounds.lirpa import compute_crown_lower_bounds
from q_agents.bounds.relaxation import Box, build_margin_matrix, minimize_over_box, relax_relu

CertificationMethod = Literal["ibp", "crown-ibp", "crown"]
_UNIT_ROUNDOFF = 2.0**-24
_ELEMENTWISE_ROUNDINGS = 8
"""Covers the bias, conversions between corners and centre-radius form, and the allowance itself."""


@dataclass(frozen=True)
class Certifier:
    """Float64 bounds on the float32 outputs of `network` over a batch of input boxes."""

    network: AffineReluNetwork
    layer_inputs: tuple[Box, ...]
    """IBP bounds on the input of each hidden layer and, last, of the head."""
    preactivations: tuple[Box, ...]

    @classmethod
    def from_box(cls, network: AffineReluNetwork, box: Box) -> "Certifier":
        """Propagate `box` through the hidden layers, widening it by each layer's rounding error."""
        layer_inputs, preactivations = [box], []
        for layer in network.body:
            # One γ for the certified forward pass, and one for the two products below.
            relative_error = 2 * _get_relative_error(_get_fan_in(layer))
            radius = torch.add(box.radius, _get_magnitude(box), alpha=relative_error)
            widening = replace(layer.absolute, bias=relative_error * layer.absolute.bias)
            preactivation = Box(layer(box.centre), widening(radius))
            box = Box.between(preactivation.lower.relu_(), preactivation.upper.relu_())
            preactivations.append(preactivation)
            layer_inputs.append(box)
        return cls(network, tuple(layer_inputs), tuple(preactivations))

    def bound_margins(self, best: Tensor, method: CertificationMethod) -> Tensor:
        """Return lower bounds on Q(best) - Q(b) for each other action b: (batch, actions - 1)."""
        head = self.network.head
        differences = build_margin_matrix(best, len(head.bias)).double()
        head_error = (differences.abs() * self._bound_head_error()[:, None]).sum(-1)
        return self._bound_below(head, differences, method) - head_error

    def bound_advantages(self, method: CertificationMethod) -> tuple[Tensor, Tensor]:
        """Return lower and upper bounds on Q minus the dueling value, each (batch, actions)."""
        head_error = self._bound_head_error()
        batch_size, action_count = head_error.shape
        identity = torch.eye(action_count, dtype=torch.float64, device=head_error.device)
        specification = torch.cat([identity, -identity]).repeat(batch_size, 1, 1)
        bounds = self._bound_below(self.network.advantage, specification, method)
        lower, negated_upper = bounds.chunk(2, 1)
        return lower - head_error, head_error - negated_upper

    def _bound_head_error(self) -> Tensor:
        """Bound the rounding error of each Q-value, which a dueling value does not cancel."""
        return _bound_layer_error(self.network.head, self.layer_inputs[-1]).double()

    def _bound_below(
        self, head: Affine, specification: Tensor, method: CertificationMethod
    ) -> Tensor:
        """Bound `specification @ head(features)` from below, with `head` evaluated exactly."""
        body, inputs = self.network.body, self.layer_inputs
        if method == "crown":
            errors = [_bound_layer_error(*pair) for pair in zip(body, inputs, strict=False)]
            return compute_crown_lower_bounds(body, head, inputs[0], errors, specification)
        weight, bias = specification @ head.weight.double(), specification @ head.bias.double()
        if method == "ibp":
            return bias + minimize_over_box(weight, _flatten_to_float64(inputs[-1]))
        for index, layer in reversed(list(enumerate(body))):
            preactivation = _flatten_to_float64(self.preactivations[index])
            weight, offset = relax_relu(weight, preactivation.lower, preactivation.upper)
            # `propagate_backward` runs in float32, and sums as many terms as one input has outputs.
            fan_out = layer.weight[:, 0].numel()
            error = flatten(_bound_layer_error(layer, inputs[index], fan_out)).double()
            layer_bias = layer.bias.repeat(weight.shape[-1] // len(layer.bias))
            bias = bias + offset + minimize_over_box(weight, Box(layer_bias[None], error))
            weight = layer.propagate_backward(weight, inputs[index].centre.shape).double()
        return bias + minimize_over_box(weight, _flatten_to_float64(inputs[0]))


def _get_relative_error(term_count: int) -> float:
    """Return γ for a sum of `term_count` products and the elementwise operations around it."""
    error = (term_count + _ELEMENTWISE_ROUNDINGS) * _UNIT_ROUNDOFF
    # The factor 4, in place of γ's 1, covers the second-order terms: γ times a rounded magnitude.
    return error / (1 - 4 * error) if 4 * error < 1 else torch.inf


def _get_fan_in(layer: Affine) -> int:
    return layer.weight[0].numel()


def _get_magnitude(box: Box) -> Tensor:
    """Return the largest absolute value of each coordinate in `box`."""
    return box.centre.abs().add_(box.radius)


def _bound_layer_error(layer: Affine, box: Box, extra_term_count: int = 0) -> Tensor:
    """Bound the rounding error of each output of `layer` for inputs in `box`."""
    relative_error = _get_relative_error(_get_fan_in(layer) + extra_term_count)
    return relative_error * layer.absolute(_get_magnitude(box))


def _flatten_to_float64(box: Box) -> Box:
    return Box(flatten(box.centre).double(), flatten(box.radius).double())
