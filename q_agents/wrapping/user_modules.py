"""Finding, copying and serializing the torch modules behind a user's Q-function."""

import copy
import gc
import inspect
import io
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.utils import parametrize

_MAX_SEARCH_DEPTH = 8
_MAX_CONTAINER_SIZE = 1000
"""`find_modules` does not search larger containers, such as replay buffers."""


def find_modules(root: Any) -> list[nn.Module]:
    """Return the modules that `root` refers to through closures, attributes or global names."""
    modules, visited_ids, level = [], set(), [root]
    for _ in range(_MAX_SEARCH_DEPTH):
        next_level = []
        for value in level:
            if id(value) in visited_ids:
                continue
            visited_ids.add(id(value))
            if issubclass(type(value), nn.Module):
                modules.append(value)
            elif len(referents := _get_referents(value)) <= _MAX_CONTAINER_SIZE:
                next_level += referents
        level = next_level
    return modules


def _get_referents(value: Any) -> list[Any]:
    """Return the objects that `value` refers to; for a function, only the globals that it names."""
    if type(value) is FunctionType:
        names = _get_names(value.__code__)
        named = [value.__globals__[name] for name in names & value.__globals__.keys()]
        for namespace in [vars(item) for item in named if inspect.ismodule(item)]:
            named += [namespace[name] for name in names & namespace.keys()]
        return [*named, *(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
    return [] if issubclass(type(value), type | ModuleType) else gc.get_referents(value)


def _get_names(code: CodeType) -> set[str]:
    """Return the global and attribute names in `code` and in its nested functions."""
    nested = (_get_names(constant) for constant in code.co_consts if inspect.iscode(constant))
    return set(code.co_names).union(*nested)


@contextmanager
def use_eval_mode(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Put `modules`, and any other module that this thread calls, in eval mode until exit."""
    original_modes: dict[int, tuple[nn.Module, bool]] = {}
    thread_id = threading.get_ident()

    def disable_training(module: nn.Module, _inputs: Any = None) -> None:
        if threading.get_ident() != thread_id:
            return
        if module.training or id(module) not in original_modes:
            for submodule in module.modules():
                original_modes.setdefault(id(submodule), (submodule, submodule.training))
                if submodule.training:
                    submodule.training = False

    try:
        for module in modules:
            disable_training(module)
        with register_module_forward_pre_hook(disable_training):
            yield
    finally:
        for module, was_training in original_modes.values():
            if module.training != was_training:
                module.training = was_training


class ScaledInputModule(nn.Module):
    """Applies `module` to observations multiplied by `scale`."""

    def __init__(self, module: nn.Module, scale: float) -> None:
        super().__init__()
        self.module, self.scale = module, scale

    def forward(self, x: Tensor) -> Any:
        return self.module(x * self.scale)


def drop_empty_state(module: nn.Module, inputs: Any, output: Any) -> Any:
    """A forward hook that turns Tianshou's output `(q_values, None)` into `q_values`."""
    is_pair = isinstance(output, tuple) and len(output) == 2 and output[1] is None
    return output[0] if is_pair else output


def copy_module(module: nn.Module) -> nn.Module:
    """Return a frozen float32 CPU copy of `module` in eval mode, with its hooks."""
    while isinstance(module, nn.DataParallel) or hasattr(module, "_orig_mod"):  # `torch.compile`
        module = next(module.children())
    # `weight_norm` and pruning store computed weights, which `deepcopy` rejects unless detached.
    memo: dict[int, Any] = {
        id(value): value.detach().clone()
        for submodule in module.modules()
        for value in vars(submodule).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    with torch.no_grad():  # TorchScript would otherwise copy parameters as non-leaf tensors.
        duplicate = copy.deepcopy(module, memo)
    duplicate.cpu().float().eval()
    for parameter in duplicate.parameters():
        parameter.requires_grad_(False)
    return duplicate


def serialize_function(function: Any) -> bytes:
    """Pickle `function` for a worker process, including any parametrized modules."""
    buffer = io.BytesIO()
    _ModulePickler(buffer).dump(function)
    return buffer.getvalue()


class _ModulePickler(cloudpickle.Pickler):
    """Bypasses the `__getstate__` of parametrized and TorchScript modules, which raises."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, nn.Module) and parametrize.is_parametrized(value):
            return object.__new__, (type(value),), vars(value)
        if isinstance(value, torch.jit.ScriptModule):
            return torch.jit.load, (io.BytesIO(value.save_to_buffer()),)
        return super().reducer_override(value)
