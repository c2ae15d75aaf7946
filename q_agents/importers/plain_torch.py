"""Importer for hand-written MLPs and Nature CNNs, under any layer names."""

import numbers
import re
from typing import Any

from q_agents.importers.atari import AtariConventions
from q_agents.importers.envelopes import find_settings
from q_agents.importers.imported_checkpoint import ImportedCheckpoint
from q_agents.importers.layer_order import MODEL_HINT, infer_layers
from q_agents.importers.layer_stack import ACTIVATIONS, LayerStack
from q_agents.importers.layers import validate_state_dict
from q_agents.importers.model_file import ModelFile
from q_agents.importers.sa_dqn import extract_nature_cnn
from rl_simulator import InputError, require

UNKNOWN_ATARI_CONVENTIONS = AtariConventions(
    {"life_terminal": None},
    required_fields={
        "pixels": "its weights do not specify the frame preprocessing. Set "
        "`protocol.pixels=grey-resize` (Stable-Baselines3's or OpenAI Baselines' wrappers), "
        "`protocol.pixels=ale` (Gymnasium's AtariPreprocessing) or `protocol.pixels=resize-grey` "
        "(CleanRL's), and `protocol.fire_on_reset=true` if it was trained so."
    },
)
_POLICY_GRADIENT_PATTERN = re.compile(r"actor(_.*)?|critic(_.*)?|action_net|log_?std")
_NORMALIZATION_PATTERN = (
    r"(running_|use_)?(obs?|observation|state|input)s?_?(mean|std|var|rms|scaler?|norm(aliz\w+)?)"
    r"|normali[sz]er|normali[sz]e_(obs|observation|state|input)s?"
)


def import_plain_torch(file: ModelFile) -> ImportedCheckpoint | None:
    """Read a sequential network from a torch or safetensors file; return None for other formats."""
    if not file.has_tensors:
        return None
    require(file.state_dict, "it contains no state dict.")
    _reject_unsupported_models(file)
    validate_state_dict(file.state_dict)
    gamma, assumptions = read_stored_settings(file)
    if family_cnn := extract_nature_cnn(file):
        (layers, is_dueling), description = family_cnn, "its layers"
    else:
        named_layers = infer_layers(file.state_dict, is_ordered=not file.is_safetensors)
        layers, is_dueling, description = [*named_layers.values()], False, ", ".join(named_layers)
    activation, is_cnn = _read_activation(file.content), layers[0].weight.ndim == 4
    require(activation == "ReLU" or not is_dueling, f"it uses {activation}: {MODEL_HINT}")
    input_scale = file.input_scale or (1 / 255 if is_cnn else None)
    inputs = "raw observations" if input_scale in (None, 1) else f"observations × {input_scale:.4g}"
    structure = "the Nature CNN's strides" if is_cnn else "a plain MLP"
    assumptions.insert(0, f"{structure} on {inputs}, with {activation} between {description}")
    return ImportedCheckpoint(
        "PyTorch",
        LayerStack(layers, is_dueling, input_scale, activation, len(layers) - 1),
        gamma,
        UNKNOWN_ATARI_CONVENTIONS,
        assumptions=assumptions,
        assumption_hint=" Pass `model` if the network differs.",
    )


def read_stored_settings(file: ModelFile) -> tuple[float | None, list[str]]:
    """Return the discount stored beside the weights, if any, and which entries were used.

    Raises:
        InputError: The file stores observation statistics outside the state dict.
    """
    for key, value in find_settings(file.content, _NORMALIZATION_PATTERN).items():
        is_disabled = value is None or value is False
        require(
            is_disabled or key.rpartition(".")[2] in file.state_dict,
            f"its entry {key!r:.60} suggests that observations were normalized outside the "
            "network. Load the model yourself and pass it to wrap_agent.",
        )
    assumptions = [f"the weights under '{'.'.join(file.envelope)}'"] if file.envelope else []
    discounts = {
        float(value): key
        for key, value in find_settings(file.content, "gamma|discount(_factor)?").items()
        if isinstance(value, numbers.Real) and 0 <= float(value) <= 1
    }
    if len(discounts) != 1:
        return None, assumptions
    ((gamma, key),) = discounts.items()
    return gamma, [*assumptions, f"γ = {gamma:g} from '{key}'"]


def _reject_unsupported_models(file: ModelFile) -> None:
    keys = [*file.envelope, *file.root_keys, *map(str, file.content)]
    if any(map(_POLICY_GRADIENT_PATTERN.fullmatch, keys)):
        raise InputError("it is an actor-critic model such as PPO, which has no Q-function.")
    require(
        not any(key.startswith(("q_net.q_net.", "quantile_net.quant")) for key in file.state_dict),
        "it is a Stable-Baselines3 policy without its settings: pass the zip.",
    )


def _read_activation(content: dict[Any, Any]) -> str:
    """Return the activation class that the file's settings name, and else ReLU."""
    settings = find_settings(content, "(hidden_)?activation(_fn|_function)?|nonlinearity")
    by_spelling = {name.lower(): name for name in ACTIVATIONS}
    names = {
        by_spelling.get(value.lower().replace("_", ""))
        for value in settings.values()
        if isinstance(value, str)
    }
    require(
        None not in names and len(names) <= 1,
        f"its setting {next(iter(settings), '')!r:.60} names an unknown activation: {MODEL_HINT}",
    )
    return next(iter(names), None) or "ReLU"
