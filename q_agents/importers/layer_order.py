"""Recovering the sequence of layers from a state dict with arbitrary layer names."""

import itertools
import re
from collections.abc import Iterable

import torch
from torch import Tensor

from q_agents.assembly import Layer
from rl_simulator import InputError, require

MODEL_HINT = "pass `model` to load the weights into your own class."
_MAX_PERMUTED_LAYERS = 7
_MAX_LAYERS = 64


def infer_layers(state_dict: dict[str, Tensor], is_ordered: bool) -> dict[str, Layer]:
    """Return the float32 layers of a sequential network by name, from input to output.

    Args:
        state_dict: The weights and biases of dense and convolutional layers.
        is_ordered: Whether its keys are in the module's own order, which safetensors discards.

    Raises:
        InputError: The network has other parameters, is not sequential, or has an ambiguous order.
    """
    layers = _group_parameters(state_dict)
    names = _select_order(layers, is_ordered)
    _validate_index_gaps(names)
    return {name: layers[name] for name in names}


def _group_parameters(state_dict: dict[str, Tensor]) -> dict[str, Layer]:
    remaining, layers = dict(state_dict), {}
    for key, weight in state_dict.items():
        name, _, parameter_name = key.rpartition(".")
        if parameter_name == "weight" and weight.ndim in (2, 4):
            del remaining[key]
            bias = remaining.pop(key.removesuffix("weight") + "bias", torch.zeros(len(weight)))
            require(bias.shape == weight.shape[:1], f"the bias of {name!r:.60} has a wrong shape.")
            layers[name] = Layer(weight.float(), bias.float())
    require(
        not remaining,
        f"its entry {next(iter(remaining), '')!r:.60} belongs to no plain dense or convolutional "
        f"layer: {MODEL_HINT}",
    )
    require(len(layers) <= _MAX_LAYERS, f"it has more than {_MAX_LAYERS} layers.")
    return layers


def _select_order(layers: dict[str, Layer], is_ordered: bool) -> tuple[str, ...]:
    """Select by shapes, then by the stored order and the numbers in the names, which must agree."""
    stored_order = tuple(layers)
    candidates: Iterable[tuple[str, ...]] = itertools.permutations(layers)
    if len(layers) > _MAX_PERMUTED_LAYERS:
        has_one_stem = len({_split_name(name)[0] for name in layers}) == 1
        candidates = {stored_order} if is_ordered else set()
        candidates |= {tuple(sorted(layers, key=_split_name))} if has_one_stem else set()
    orders = [order for order in candidates if _is_chain([layers[name] for name in order])]
    if not orders and any(len(layer.bias) == 1 for layer in layers.values()):
        raise InputError(
            "it has dueling heads, and its weights do not specify how the value and the advantages "
            f"are combined: {MODEL_HINT}"
        )
    require(orders, f"the shapes of its layers do not form one sequence: {MODEL_HINT}")
    if len(orders) > 1:
        if is_ordered and stored_order in orders:
            orders = [stored_order]
        orders = [order for order in orders if _follows_numbering(order)]
    require(
        len(orders) == 1,
        f"the order of its layers ({', '.join(layers):.120}) is ambiguous: {MODEL_HINT}",
    )
    return orders[0]


def _is_chain(layers: list[Layer]) -> bool:
    """Return whether each layer can take the previous layer's output."""
    for (previous, _), (weight, _) in itertools.pairwise(layers):
        if previous.ndim == weight.ndim:
            # One output is a state value, never a hidden layer.
            is_compatible = weight.shape[1] == len(previous) > 1
        else:
            is_compatible = previous.ndim == 4 and weight.shape[1] % len(previous) == 0
        if not is_compatible:
            return False
    return True


def _split_name(name: str) -> tuple[str, list[int]]:
    """Return `name` without its numbers, and those numbers: fc2 gives ("fc", [2])."""
    return re.sub(r"\d+", "", name), [int(digits) for digits in re.findall(r"\d+", name)]


def _follows_numbering(order: tuple[str, ...]) -> bool:
    pairs = itertools.combinations(map(_split_name, order), 2)
    return all(first[0] != second[0] or first[1] <= second[1] for first, second in pairs)


def _validate_index_gaps(names: tuple[str, ...]) -> None:
    """Reject an `nn.Sequential` with activations between some layers and none between others."""
    gaps: dict[str, dict[int, str]] = {}
    for previous, name in itertools.pairwise(names):
        (parent, _, index), (next_parent, _, next_index) = (
            n.rpartition(".") for n in (previous, name)
        )
        if parent == next_parent and index.isdecimal() and next_index.isdecimal():
            gaps.setdefault(parent, {})[int(next_index) - int(index)] = name
    for names_by_gap in gaps.values():  # Gaps of 1 throughout are an `nn.ModuleList`.
        require(
            1 not in names_by_gap or len(names_by_gap) == 1,
            f"it has no activation before {names_by_gap.get(1)!r:.60}: {MODEL_HINT}",
        )
