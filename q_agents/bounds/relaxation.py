"""Bounds on a network's outputs over a box of inputs, for training: IBP and CROWN-IBP.

IBP: Gowal et al., 2018. CROWN-IBP: Zhang et al., 2020. Everything here is differentiable.
These bounds ignore rounding; certificates use `q_agents.bounds.certification`.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from q_agents.bounds.layers import Affine, AffineReluNetwork, flatten

BoundMethod = Literal["ibp", "crown-ibp"]


class Box(NamedTuple):
    """A batch of axis-aligned boxes. A `radius` with batch size 1 is broadcast over the batch."""

    centre: Tensor
    radius: Tensor

    @classmethod
    def between(cls, lower: Tensor, upper: Tensor) -> "Box":
        """Create the box with the elementwise bounds `lower` and `upper`."""
        return cls((upper + lower) / 2, (upper - lower) / 2)

    @property
    def lower(self) -> Tensor:
        return self.centre - self.radius

    @property
    def upper(self) -> Tensor:
        return self.centre + self.radius

    def propagate_affine(self, layer: Affine) -> "Box":
        """Return the smallest box that contains the image of this box under `layer`."""
        return Box(layer(self.centre), layer.propagate_radius(self.radius))

    def relu(self) -> "Box":
        """Return the image of this box under ReLU."""
        # The radius is min(radius, upper / 2). Subtracting the two bounds instead would lose a
        # small radius to rounding in bfloat16.
        upper = self.upper.relu_()
        radius = self.radius - torch.sub(self.radius, upper, alpha=0.5).relu_()
        return Box(upper - radius, radius)


@dataclass(frozen=True)
class Relaxation:
    """The IBP bounds of every hidden layer, from which IBP or CROWN-IBP output bounds follow."""

    network: AffineReluNetwork
    inputs: Box
    preactivations: tuple[Box, ...]
    features: Box

    @classmethod
    def of(cls, network: AffineReluNetwork, inputs: Box) -> "Relaxation":
        """Propagate the box `inputs` through the hidden layers of `network`."""
        box, preactivations = inputs, []
        for layer in network.body:
            preactivations.append(box.propagate_affine(layer))
            box = preactivations[-1].relu()
        features = Box(flatten(box.centre).float(), flatten(box.radius).float())
        return cls(network, inputs, tuple(preactivations), features)

    def outputs(self, head: Affine, method: BoundMethod = "ibp") -> tuple[Tensor, Tensor]:
        """Return (batch, actions) lower and upper bounds on the network's `head` or `advantage`."""
        weight = torch.cat([head.weight, -head.weight]).expand(len(self.inputs.centre), -1, -1)
        bias = torch.cat([head.bias, -head.bias])
        lower, negated_upper = self._bound_below(weight, bias, method).chunk(2, 1)
        return lower, -negated_upper

    def margins(self, best: Tensor, method: BoundMethod = "ibp") -> Tensor:
        """Return lower bounds on Q(best) - Q(b) for each other action b: (batch, actions - 1).

        The difference is folded into the head, so terms common to both actions cancel.
        """
        head = self.network.head
        differences = build_margin_matrix(best, len(head.bias))
        return self._bound_below(differences @ head.weight, differences @ head.bias, method)

    def _bound_below(self, weight: Tensor, bias: Tensor, method: BoundMethod) -> Tensor:
        """Bound (batch, functions, features) linear functions of the features from below."""
        box = self.features
        if method == "crown-ibp":
            layer_inputs = (self.inputs, *self.preactivations)
            for index in reversed(range(len(self.network.body))):
                layer, preactivation = self.network.body[index], self.preactivations[index]
                lower, upper = flatten(preactivation.lower), flatten(preactivation.upper)
                weight, offset = relax_relu(weight, lower, upper)
                repeat_count = weight.shape[-1] // len(layer.bias)
                bias = bias + offset + weight @ layer.bias.repeat(repeat_count)
                weight = layer.propagate_backward(weight, layer_inputs[index].centre.shape)
            box = Box(flatten(self.inputs.centre), flatten(self.inputs.radius))
        return bias + minimize_over_box(weight, box)


def minimize_over_box(weight: Tensor, box: Box) -> Tensor:
    """Return the minima over a flat `box` of (batch, functions, features) linear functions."""
    return _compute_dot_products(weight, box.centre) - _compute_dot_products(
        weight.abs(), box.radius
    )


def get_other_actions(best: Tensor, n_actions: int) -> Tensor:
    """Return the actions other than `best` (batch,), in ascending order: (batch, actions - 1)."""
    others = torch.arange(n_actions - 1, device=best.device)
    return others + (others >= best[:, None])


def build_margin_matrix(best: Tensor, n_actions: int) -> Tensor:
    """Return the rows e_best - e_b for the other actions b: (batch, actions - 1, actions)."""
    identity = torch.eye(n_actions, dtype=torch.float32, device=best.device)
    return identity[best, None] - identity[get_other_actions(best, n_actions)]


def _compute_dot_products(weight: Tensor, values: Tensor) -> Tensor:
    total = (weight * values.to(weight.dtype)[:, None]).sum(-1)
    return total.to(torch.promote_types(total.dtype, torch.float32))


def relax_relu(weight: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """Return coefficients and offsets of a linear lower bound on `weight @ relu(z)`.

    `weight` has the shape (batch, functions, units), and the bounds `lower` and `upper` on z have
    (batch, units). A positive weight takes ReLU's lower relaxation, and a negative one its upper.
    """
    weight, lower, upper = weight.to(lower.dtype), -(-lower).relu(), upper.relu()
    upper_slope = upper / (upper - lower + 1e-20)
    lower_slope = (upper_slope > 0.5).to(lower.dtype)
    negative = (-weight).relu_()
    relaxed = torch.addcmul(
        weight * lower_slope[:, None], negative, (lower_slope - upper_slope)[:, None]
    )
    return relaxed, _compute_dot_products(negative, lower * upper_slope)
