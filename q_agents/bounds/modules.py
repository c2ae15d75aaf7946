"""Bounds on a black-box torch module, through auto_LiRPA where the user has installed it.

auto_LiRPA computes in the module's float32 without modelling rounding, so these bounds are widened
by a fixed relative allowance. Unlike `Certifier`'s allowance, it is not a proven error bound.
"""

import copy
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from q_agents.bounds.certification import CertificationMethod
from q_agents.bounds.lirpa import import_auto_lirpa
from q_agents.bounds.relaxation import build_margin_matrix
from q_agents.output_suppression import suppress_output
from rl_simulator import InputError, require

_ROUNDING_ALLOWANCE = 1e-5
"""The allowance per Q-value, as a fraction of the state's largest |Q|."""


class ModuleBounds:
    """Bounds linear functions of the Q-values of `module`, which must be in eval mode.

    If `is_batched` is false, the module receives one observation per call.
    """

    def __init__(self, module: nn.Module, action_count: int, is_batched: bool) -> None:
        self.module, self.action_count, self.is_batched = module, action_count, is_batched
        self._graphs: dict[tuple[torch.Size, torch.device], Any] = {}

    def bound_below(
        self, lower: Tensor, upper: Tensor, specification: Tensor, method: CertificationMethod
    ) -> Tensor:
        """Bound `specification @ Q(x)` from below for x between `lower` and `upper`.

        `specification` has the shape (batch, functions, actions), and the float64 result
        (batch, functions).

        Raises:
            InputError: auto_LiRPA is missing, or does not support the module with `method`.
        """
        lirpa = import_auto_lirpa("bounding it")
        chunk_size = len(lower) if self.is_batched else 1
        chunks = zip(*(x.split(chunk_size) for x in (lower, upper, specification)), strict=True)
        try:
            with suppress_output(), torch.random.fork_rng(devices=[]):
                return torch.cat([self._bound_chunk(lirpa, method, *chunk) for chunk in chunks])
        except InputError:
            raise
        except Exception as error:  # auto_LiRPA raises many types for unsupported operators.
            cause = f"{type(error).__name__}: {' '.join(str(error).split()):.120}"
            raise InputError(f"auto_LiRPA cannot compute its {method} bounds ({cause}).") from error

    def _bound_chunk(
        self, lirpa: Any, method: str, lower: Tensor, upper: Tensor, specification: Tensor
    ) -> Tensor:
        centre, key = (lower + upper) / 2, (lower.shape, lower.device)
        if key not in self._graphs:
            self._graphs[key] = self._build_graph(lirpa, centre)
        graph = self._graphs[key]
        q = self.module(centre.clone()).reshape(len(centre), self.action_count)
        allowance = _ROUNDING_ALLOWANCE * q.abs().amax(1, keepdim=True)
        require(
            ((graph(centre) - q).abs() <= 10 * allowance + 1e-7).all(),
            "auto_LiRPA's graph gives different Q-values from the module.",
        )
        norm = lirpa.PerturbationLpNorm(norm=torch.inf, x_L=lower, x_U=upper)
        bounds, _ = graph.compute_bounds(
            (lirpa.BoundedTensor(centre, norm),),
            C=specification,
            method=method.upper(),
            bound_upper=False,
        )
        bounds = bounds.double() - specification.abs().sum(-1) * allowance
        return bounds.nan_to_num(-torch.inf, -torch.inf, -torch.inf)

    def _build_graph(self, lirpa: Any, x: Tensor) -> Any:
        module = _QValueShape(copy.deepcopy(self.module), self.action_count).eval()
        with warnings.catch_warnings(record=True) as records:
            warnings.simplefilter("always", torch.jit.TracerWarning)
            graph = lirpa.BoundedModule(module, (x,), device=x.device)
        # A trace records one branch, so its bounds would not hold on the others.
        require(
            not any("Converting a tensor to a" in str(record.message) for record in records),
            "its control flow depends on its input, which auto_LiRPA cannot bound.",
        )
        return graph


class _QValueShape(nn.Module):
    """Restores the batch axis of a module that squeezes it."""

    def __init__(self, module: nn.Module, action_count: int) -> None:
        super().__init__()
        self.module, self.action_count = module, action_count

    def forward(self, x: Tensor) -> Tensor:
        q = self.module(x)
        return q if q.ndim == 2 else q.reshape(-1, self.action_count)


@dataclass(frozen=True)
class ModuleCertifier:
    """`Certifier`'s interface for a black-box module, over the boxes from `lower` to `upper`."""

    bounds: ModuleBounds
    lower: Tensor
    upper: Tensor

    def bound_margins(self, best: Tensor, method: CertificationMethod) -> Tensor:
        """Return lower bounds on Q(best) - Q(b) for each other action b: (batch, actions - 1)."""
        differences = build_margin_matrix(best, self.bounds.action_count)
        return self.bounds.bound_below(self.lower, self.upper, differences, method)

    def bound_advantages(self, method: CertificationMethod) -> tuple[Tensor, Tensor]:
        """Return lower and upper bounds on Q itself, each (batch, actions)."""
        identity = torch.eye(self.bounds.action_count, device=self.lower.device)
        specification = torch.cat([identity, -identity]).repeat(len(self.lower), 1, 1)
        bounds = self.bounds.bound_below(self.lower, self.upper, specification, method)
        lower, negated_upper = bounds.chunk(2, 1)
        return lower, -negated_upper
