"""Finding the random generators that an environment's attributes and code can reach."""

import dis
import functools
import gc
import importlib
import logging
import sys
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rl_simulator.envs.generators import GlobalVariable, is_generator, list_global_generators
from rl_simulator.utils.fingerprints import (
    QDIAG_PACKAGES,
    get_package_name,
    list_imported_packages,
    list_referenced_names,
)

_LEAF_TYPES = frozenset({type(None), bool, int, float, str, bytes, np.ndarray, np.float64})
_UNSEARCHED_PACKAGES = {
    *("gymnasium", "numpy", "scipy", "torch", "pandas", "matplotlib", "seaborn", "pygame"),
    *QDIAG_PACKAGES,
    *sys.stdlib_module_names,
}
"""The classes and modules of these packages hold no generator except the global ones."""
_MAX_DATA_ITEMS = 1000
"""A longer container whose first item is plain data is assumed to hold no generator."""
_GLOBAL_DRAWING_PACKAGES = {"random", "torch", "scipy", "pandas", "importlib"}
"""Any use of these packages may draw from a global generator."""
_NUMPY_CONSTRUCTORS = {"default_rng", "Generator", "RandomState", "SeedSequence", "PCG64"}


@dataclass
class GeneratorSearch:
    """The result of a search of an object graph."""

    generators: dict[Hashable, object] = field(default_factory=dict)
    """The generators other than the global ones, by identity, in a repeatable order."""
    uses_globals: bool = False
    """Whether a global generator may be drawn from. It errs towards True."""
    functions: list[FunctionType] = field(default_factory=list)
    classes: list[type] = field(default_factory=list)
    """The functions and classes at which `search_instance` stopped."""


class _CodeSummary(NamedTuple):
    """What the bytecode of a function, and of the functions nested in it, refers to."""

    names: list[str]
    imported_packages: list[str]
    rebound_globals: list[str]
    random_owners: list[str]
    """Each variable `x` that is used as in `x.random.normal`."""


def search_instance(root: object) -> GeneratorSearch:
    """Search the objects that `copy.deepcopy(root)` would copy."""
    return _search_objects([root], enter_code=False)


def search_code(roots: Iterable[object]) -> GeneratorSearch:
    """Search functions and classes, with their closures and the globals that they use."""
    return _search_objects(list(roots), enter_code=True)


def _search_objects(pending: list[Any], enter_code: bool) -> GeneratorSearch:
    result, visited = GeneratorSearch(), {}
    global_ids = set(map(id, list_global_generators()))
    for obj in pending:
        if type(obj) in _LEAF_TYPES or id(obj) in visited:
            continue
        visited[id(obj)] = obj
        if id(obj) in global_ids:
            result.uses_globals = True
        elif is_generator(obj):
            result.generators[id(obj)] = obj
        elif isinstance(obj, ModuleType):
            result.uses_globals |= obj is np.random or _may_draw_globally(obj.__name__)
        elif isinstance(obj, type):
            result.uses_globals |= _may_draw_globally(obj.__module__)
            if _is_searched(obj.__module__):
                result.classes.append(obj)
                pending += (*vars(obj).values(), *obj.__bases__) if enter_code else ()
        elif not isinstance(obj, FunctionType):
            pending += (type(obj), *_list_references(obj))
        elif enter_code:
            pending += _inspect_function(obj, result)
        else:
            result.functions.append(obj)
    return result


def _is_searched(module_name: str | None) -> bool:
    return get_package_name(module_name) not in _UNSEARCHED_PACKAGES


def _may_draw_globally(module_name: str | None) -> bool:
    return get_package_name(module_name) in _GLOBAL_DRAWING_PACKAGES


def _list_references(obj: Any) -> Iterable[Any]:
    """Return the objects through which the instance `obj` can reach a generator."""
    if isinstance(obj, dict | list | tuple | deque):
        items = obj.values() if isinstance(obj, dict) else obj
        is_data = len(obj) > _MAX_DATA_ITEMS and type(next(iter(items))) in _LEAF_TYPES
        return () if is_data else items
    if isinstance(obj, np.random.Generator):
        return (obj.bit_generator,)
    if isinstance(obj, MethodType | BuiltinMethodType):
        return (obj.__self__,)
    if isinstance(obj, logging.Logger | set | frozenset):  # A set's order is not repeatable.
        return ()
    if isinstance(obj, gymnasium.Space):
        _ = obj.np_random  # Created from entropy on first use, so create it now.
    if isinstance(attributes := getattr(obj, "__dict__", None), dict) and not callable(obj):
        return [value for _, value in sorted(attributes.items())] or gc.get_referents(obj)
    return gc.get_referents(obj)


def _iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_instructions(constant)


@functools.lru_cache(maxsize=4096)
def _summarize_code(code: CodeType) -> _CodeSummary:
    instructions = list(_iterate_instructions(code))
    values = [str(instruction.argval) for instruction in instructions]
    return _CodeSummary(
        list_referenced_names(code),
        list(list_imported_packages(code)),
        [i.argval for i in instructions if i.opname == "STORE_GLOBAL"],
        [
            owner
            for owner, attribute, member in zip(values, values[1:], values[2:], strict=False)
            if attribute == "random" and member not in _NUMPY_CONSTRUCTORS
        ],
    )


def _is_constructor_import(code: CodeType, value: object) -> bool:
    """Whether `code` is a constructor and `value` is `importlib`, as in MinAtar.

    What a constructor imports and keeps is searched through the instance.
    """
    return code.co_name == "__init__" and (value is importlib or value is importlib.import_module)


def _inspect_function(function: FunctionType, result: GeneratorSearch) -> list[Any]:
    """Record the function's use of global state in `result`, and return what it references."""
    code, namespace = function.__code__, function.__globals__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    references = [*cells.values(), function.__defaults__, function.__kwdefaults__]
    if not _is_searched(namespace.get("__name__")):
        result.uses_globals |= _may_draw_globally(namespace.get("__name__"))
        return references
    summary = _summarize_code(code)
    for name in summary.rebound_globals:
        result.generators[id(namespace), name] = GlobalVariable(namespace, name)
    for owner in summary.random_owners:
        values = gc.get_referents(cells[owner]) if owner in cells else [namespace.get(owner)]
        result.uses_globals |= any(value is np for value in values)
    namespaces = [namespace]
    for package in summary.imported_packages:
        result.uses_globals |= (
            package == "numpy" or _may_draw_globally(package) or _is_searched(package)
        )
        if package == "torch":  # Its generator must exist before the first step, to be seeded.
            importlib.import_module(package)
        elif _is_searched(package) and package in sys.modules:
            namespaces.append(vars(sys.modules[package]))
    for scope in namespaces:
        for name in summary.names:
            value = scope.get(name)
            if isinstance(value, ModuleType) and _is_searched(value.__name__):
                if all(vars(value) is not other for other in namespaces):
                    namespaces.append(vars(value))
            elif name not in summary.rebound_globals and not _is_constructor_import(code, value):
                references.append(value)
    return references
