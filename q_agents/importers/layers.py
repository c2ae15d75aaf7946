"""Extracting the layers of a state dict whose key names are known."""

import re
from typing import Any

import torch
from torch import Tensor

from q_agents.assembly import Layer
from q_agents.importers.torch_files import MAX_BYTES, SIZE_LIMIT_TEXT
from rl_simulator import require


def validate_state_dict(state_dict: dict[Any, Any]) -> None:
    """Raise `InputError` unless all values are finite tensors, within the total size limit."""
    values = state_dict.values()
    require(all(isinstance(value, Tensor) for value in values), "it has non-tensor entries.")
    byte_count = 4 * sum(value.numel() for value in values)
    require(byte_count <= MAX_BYTES, f"its weights exceed {SIZE_LIMIT_TEXT}.")
    require(all(value.isfinite().all() for value in values), "it has weights that are not finite.")


def extract_sequentials(state_dict: dict[Any, Any], *prefixes: str) -> list[list[Layer]]:
    """Return, for each of `prefixes`, the float32 layers of the `nn.Sequential` under it.

    Raises:
        InputError: A key belongs to no prefix, or the indices leave no room for exactly one
            activation between consecutive layers.
    """
    validate_state_dict(state_dict)
    remaining, sequentials = dict(state_dict), []
    for prefix in prefixes:
        pattern = re.compile(re.escape(prefix) + r"(\d+)\.weight")
        indices = sorted(
            int(match[1]) for key in remaining if (match := pattern.fullmatch(f"{key}"))
        )
        layers: list[Layer] = []
        for position, index in enumerate(indices):
            weight = remaining.pop(f"{prefix}{index}.weight")
            bias = remaining.pop(f"{prefix}{index}.bias", None)
            require(
                bias is not None and weight.ndim in (2, 4) and bias.shape == weight.shape[:1],
                f"its layer '{prefix}{index}' is neither dense nor a convolution with a bias.",
            )
            if layers:  # One activation follows each layer, and a Flatten the last convolution.
                intermediate_count = 1 + (layers[-1].weight.ndim > weight.ndim)
                require(
                    index == indices[position - 1] + 1 + intermediate_count,
                    f"before '{prefix}{index}' it has other modules than one activation.",
                )
            layers.append(Layer(weight.float(), bias.float()))
        sequentials.append(layers)
    require(not remaining, f"it has the unknown key {next(iter(remaining), '')!r:.80}.")
    return sequentials


def merge_dueling_streams(advantage: list[Layer], value: list[Layer]) -> list[Layer]:
    """Merge two dueling streams into one whose outputs are the advantages and then the value."""
    require(len(advantage) == len(value) == 2, "its dueling streams do not have two layers each.")
    (advantage_hidden, advantage_output), (value_hidden, value_output) = advantage, value
    return [
        Layer(*(torch.cat(pair) for pair in zip(advantage_hidden, value_hidden, strict=True))),
        Layer(
            torch.block_diag(advantage_output.weight, value_output.weight),
            torch.cat([advantage_output.bias, value_output.bias]),
        ),
    ]
