"""Full CROWN bounds, through auto_LiRPA where the user has installed it."""

import warnings
from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from q_agents.bounds.layers import Affine
from q_agents.bounds.relaxation import Box
from q_agents.precision import use_default_dtype
from rl_simulator import InputError

_INSTALL_COMMAND = (
    "pip install --no-deps --ignore-requires-python "
    "git+https://github.com/Verified-Intelligence/auto_LiRPA graphviz appdirs tqdm"
)


def import_auto_lirpa(purpose: str = "`bounds=crown`") -> Any:
    """Import auto_LiRPA, or raise an `InputError` that names `purpose` and how to install it."""
    try:
        # Its import configures the root logger, which belongs to the application.
        with mock.patch("logging.basicConfig"), warnings.catch_warnings(action="ignore"):
            import auto_LiRPA
    except Exception as error:  # Its PyPI release fails in several ways on current torch and NumPy.
        raise InputError(
            f"{purpose} needs auto_LiRPA, which did not import ({error}). Run "
            f"`{_INSTALL_COMMAND}` (without --no-deps, pip downgrades torch)."
        ) from None
    return auto_LiRPA


def compute_crown_lower_bounds(
    body: Sequence[Affine], head: Affine, box: Box, errors: Sequence[Tensor], specification: Tensor
) -> Tensor:
    """Bound `specification @ head(features)` from below over `box`, in float64.

    `errors[i]` bounds the absolute value of an additive error on the output of `body[i]`.
    `specification` has the shape (batch, functions, actions), and the result (batch, functions).
    """
    lirpa = import_auto_lirpa()
    inputs = []
    for corners in (box, *(Box(torch.zeros_like(error), error) for error in errors)):
        exact = Box(*(part.double().contiguous() for part in corners))
        norm = lirpa.PerturbationLpNorm(norm=torch.inf, x_L=exact.lower, x_U=exact.upper)
        inputs.append(lirpa.BoundedTensor(exact.centre, norm))
    with use_default_dtype(torch.float64), torch.random.fork_rng(devices=[]):
        network = _NetworkWithErrors((*body, head), box.centre).to(box.centre.device)
        model = lirpa.BoundedModule(network, tuple(tensor.data for tensor in inputs))
        return model.compute_bounds(
            tuple(inputs), C=specification, method="CROWN", bound_upper=False
        )[0]


class _NetworkWithErrors(nn.Module):
    """Affine layers as torch modules, with one additive error input per hidden layer."""

    def __init__(self, layers: Sequence[Affine], x: Tensor) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for layer in layers:
            weight = layer.weight
            module: nn.Conv2d | nn.Linear
            if weight.ndim == 4:
                module = nn.Conv2d(
                    weight.shape[1], len(weight), weight.shape[2], layer.stride, layer.padding
                )
            else:
                module = nn.Linear(weight.shape[1], len(weight))
                if x.ndim == 4:
                    weight = weight.unflatten(1, (-1, x.shape[1])).transpose(1, 2).flatten(1)
            module.load_state_dict({"weight": weight, "bias": layer.bias})
            needs_flatten = x.ndim > weight.ndim
            self.layers.append(nn.Sequential(nn.Flatten(), module) if needs_flatten else module)
            x = layer(x[:1])

    def forward(self, x: Tensor, *errors: Tensor) -> Tensor:
        for layer, error in zip(self.layers, errors, strict=False):
            x = torch.relu(layer(x) + error)
        return self.layers[-1](x)
