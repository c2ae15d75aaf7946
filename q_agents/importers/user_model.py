"""Importer that loads a state dict into the user's own module class."""

import ast
import copy
import inspect
import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from q_agents.importers.imported_checkpoint import ImportedCheckpoint
from q_agents.importers.layer_stack import has_byte_observations, raise_missing_input_scale
from q_agents.importers.model_file import ModelFile, ModelSpecification
from q_agents.importers.plain_torch import UNKNOWN_ATARI_CONVENTIONS, read_stored_settings
from q_agents.networks import QFunction
from q_agents.wrapping.api import build_q_function
from q_agents.wrapping.user_modules import ScaledInputModule, copy_module
from rl_simulator import InputError, Simulator, import_object, require

_OBSERVATION = r"(state|obs|observation|input|in)s?"
_ACTION = r"(action|act|output|out)s?"
_COUNT = r"(n|num|nb)_?{0}|{0}_?(size|dims?|count|features|n|num|len)"


def import_user_model(file: ModelFile) -> ImportedCheckpoint | None:
    """Pair the file's state dict with `file.model`; return None if either is missing."""
    if file.model is None or not file.has_tensors:
        return None
    require(file.state_dict, "it contains no state dict.")
    gamma, assumptions = read_stored_settings(file)
    return ImportedCheckpoint(
        "PyTorch",
        UserModel(file.model, file.state_dict, file.input_scale),
        gamma,
        UNKNOWN_ATARI_CONVENTIONS,
        assumptions=assumptions,
    )


@dataclass(frozen=True)
class UserModel:
    """A user's module, class or factory, with the weights to load into it."""

    model: ModelSpecification
    state_dict: dict[str, Tensor]
    input_scale: float | None

    @property
    def first_weight(self) -> Tensor:
        """The weight of the first convolution, or else of the first dense layer."""
        return max(self.state_dict.values(), key=lambda tensor: tensor.ndim)

    def build_q_function(self, simulator: Simulator) -> QFunction:
        """Create the module, load the weights, and trace it or wrap it as a black box."""
        with torch.random.fork_rng(devices=[]):  # Constructors often call `torch.manual_seed`.
            module = self._load_module(simulator)
        if self.input_scale is None and has_byte_observations(simulator):
            if _passes_raw_bytes(module, simulator):
                raise_missing_input_scale()
        elif self.input_scale not in (None, 1):
            module = ScaledInputModule(module, self.input_scale)
        return build_q_function(module, simulator)

    def _load_module(self, simulator: Simulator) -> nn.Module:
        if isinstance(self.model, nn.Module):
            return _load_weights(copy.deepcopy(self.model), self.state_dict, "`model`")
        factory, args, kwargs = _parse_model(self.model)
        channels = self.first_weight.shape[1] if self.first_weight.ndim == 4 else None
        required, optional = _infer_arguments(factory, args, kwargs, simulator, channels)
        try:
            return _create_module(factory, args, kwargs | required, self.state_dict)
        except InputError:
            if not optional:
                raise
        # A default such as `num_actions=18` may be for another environment.
        return _create_module(factory, args, kwargs | required | optional, self.state_dict)


def _parse_model(model: Any) -> tuple[Callable[..., Any], list[Any], dict[str, Any]]:
    """Return the callable and the literal arguments in `module:Class(8, 4, seed=0)`."""
    if not isinstance(model, str):
        require(callable(model), f"`model` must be a module or a class, got {model!r:.60}.")
        return model, [], {}
    path, parenthesis, arguments = model.strip().partition("(")
    try:
        call: Any = ast.parse(f"f({arguments}" if parenthesis else "f()", mode="eval").body
        args = [ast.literal_eval(argument) for argument in call.args]
        kwargs = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, AttributeError):
        raise InputError(
            f"the arguments in `model` must be Python literals, as in {path}(8, 4, seed=0)."
        ) from None
    module_name, _, name = path.rpartition(":")
    if module_name.endswith(".py"):
        source = Path(module_name).expanduser().resolve()
        require(source.is_file(), f"cannot find the model '{path}': {source} does not exist.")
        if str(source.parent) not in sys.path:  # For its own imports, and for worker processes.
            sys.path.insert(0, str(source.parent))
        path = f"{source.stem}:{name}"
    try:
        factory = import_object(path, "model")
    except InputError:
        raise
    except Exception as error:  # Importing runs the user's code, which can raise anything.
        raise InputError(f"importing {path} raised {error!r}.") from error
    if isinstance(factory, nn.Module):
        return lambda: copy.deepcopy(factory), args, kwargs
    require(callable(factory), f"{path} is neither a torch module nor a class.")
    return factory, args, kwargs


def _infer_arguments(
    factory: Callable[..., Any],
    args: list[Any],
    kwargs: dict[str, Any],
    simulator: Simulator,
    input_channels: int | None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return values for the unbound required and optional parameters with conventional names."""
    low, high = (
        np.broadcast_to(bound, simulator.obs_shape)
        for bound in (simulator.obs_low, simulator.obs_high)
    )
    observation_space = spaces.Box(low, high, dtype=low.dtype.type)
    action_space = spaces.Discrete(simulator.n_actions)
    env = SimpleNamespace(
        observation_space=observation_space,
        action_space=action_space,
        single_observation_space=observation_space,
        single_action_space=action_space,
    )
    values_by_pattern = {
        _COUNT.format(_OBSERVATION): math.prod(simulator.obs_shape),
        rf"{_COUNT.format(_ACTION)}|(action|output)s|action_shape": simulator.n_actions,
        rf"{_OBSERVATION}_shape": simulator.obs_shape,
        r"(in|input|n|num)_(channels|frames)|channels": input_channels,
        r"(obs|observation)_space": observation_space,
        r"act(ion)?_space": action_space,
        r"envs?": env,
        r"(random_)?seed": 0,
        r"device": "cpu",
    }
    name, signature = _get_name(factory), inspect.signature(factory)
    try:
        bound_names = signature.bind_partial(*args, **kwargs).arguments
    except TypeError as error:
        raise InputError(f"the arguments in `model` do not match {name}: {error}.") from None
    required: dict[str, Any] = {}
    optional: dict[str, Any] = {}
    for key, parameter in signature.parameters.items():
        if key in bound_names or parameter.kind in (
            parameter.VAR_POSITIONAL,
            parameter.VAR_KEYWORD,
        ):
            continue
        matches = (x for pattern, x in values_by_pattern.items() if re.fullmatch(pattern, key))
        value, is_required = next(matches, None), parameter.default is parameter.empty
        require(
            value is not None or not is_required,
            f"{name} needs the argument '{key}': write `model` as 'module:{name}({key}=…)'.",
        )
        if value is not None:
            (required if is_required else optional)[key] = value
    return required, optional


def _get_name(factory: Callable[..., Any]) -> str:
    return getattr(factory, "__name__", "`model`")


def _create_module(
    factory: Callable[..., Any],
    args: list[Any],
    kwargs: dict[str, Any],
    state_dict: dict[str, Tensor],
) -> nn.Module:
    arguments = [*(f"{x!r:.20}" for x in args), *(f"{k}={x!r:.20}" for k, x in kwargs.items())]
    description = f"{_get_name(factory)}({', '.join(arguments)})"
    try:
        module = factory(*args, **kwargs)
    except Exception as error:  # The user's code can raise anything.
        raise InputError(f"{description} raised {error!r}.") from error
    require(
        isinstance(module, nn.Module),
        f"{description} must be a torch.nn.Module, got {type(module).__name__}.",
    )
    return _load_weights(module, state_dict, description)


def _load_weights(module: nn.Module, state_dict: dict[str, Tensor], description: str) -> nn.Module:
    """Load `state_dict` strictly, without any prefix that an enclosing module added to its keys."""
    expected_keys = module.state_dict().keys()
    first_key = next(iter(expected_keys), "")
    for key in state_dict:
        prefix = key.removesuffix(first_key)
        if {prefix + name for name in expected_keys} == state_dict.keys():
            state_dict = {name: state_dict[prefix + name] for name in expected_keys}
            break
    try:
        module.load_state_dict(state_dict)
    except RuntimeError as error:
        cause = " ".join(str(error).partition("\n")[2].split())
        raise InputError(f"its weights do not match {description}: {cause:.240}") from None
    require(
        all(parameter.isfinite().all() for parameter in module.parameters()),
        "it has weights that are not finite.",
    )
    return module


@torch.no_grad()
def _passes_raw_bytes(module: nn.Module, simulator: Simulator) -> bool:
    """Return whether observations of 255 reach the first layer of `module` unscaled."""
    module, maxima = copy_module(module), []
    for layer in module.modules():
        if next(layer.parameters(recurse=False), None) is not None:
            layer.register_forward_pre_hook(lambda _, inputs: maxima.append(float(inputs[0].max())))
    try:
        module(torch.full((2, *simulator.obs_shape), 255.0))
    except Exception:  # `build_q_function` reports the error.
        return False
    return not maxima or maxima[0] == 255
