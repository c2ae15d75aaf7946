"""Digests of callables and the data that they reference, stable between processes."""

import ast
import dis
import functools
import hashlib
import importlib.metadata
import importlib.util
import logging
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

QDIAG_PACKAGES = ("rl_simulator", "q_agents", "robust_training", "diagnostics", "osf")
_SCALAR_TYPES = (type(None), type(...), bool, int, float, complex, str, bytes, range)
_GENERATED_ATTRIBUTES = frozenset(
    """__dict__ __weakref__ __doc__ __module__ __annotations__ __slotnames__ __firstlineno__
    __parameters__ __orig_bases__ __dataclass_fields__ __dataclass_params__ _abc_impl""".split()
)


def fingerprint_code(obj: object) -> str | None:
    """Return a digest of a callable, or None if part of it cannot be inspected.

    The digest covers bytecode, closures, defaults, `partial` arguments, instance state, referenced
    globals, and the source of the user modules that the code references or imports. Installed
    packages count by name and version, and qdiag's own functions by name.
    """
    return Fingerprinter().compute_digest(obj)


@functools.cache
def fingerprint_qdiag() -> str:
    """Return a digest of the source of every qdiag package that computes results."""
    digest = hashlib.sha256()
    for package in QDIAG_PACKAGES:
        for path in _list_source_files(package):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def get_package_name(module_name: str | None) -> str:
    """Return the top-level package of a dotted module name."""
    return (module_name or "").partition(".")[0]


def list_referenced_names(code: CodeType) -> list[str]:
    """Return the global and attribute names used by `code` and the code nested in it."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names.update(list_referenced_names(constant))
    return sorted(names)


def _list_source_files(package: str) -> list[Path]:
    """Return the source files of a top-level module or package, without importing it."""
    spec = importlib.util.find_spec(package)
    if spec and spec.submodule_search_locations:
        return [p for d in spec.submodule_search_locations for p in sorted(Path(d).rglob("*.py"))]
    return [Path(spec.origin)] if spec and spec.origin else []


@functools.cache
def _get_distributions() -> Mapping[str, list[str]]:
    return importlib.metadata.packages_distributions()


@functools.cache
def _get_library_version(package: str) -> str | None:
    """Return an installed package's version ("" for Python and qdiag), or None for user code."""
    if package in QDIAG_PACKAGES:
        return ""
    try:
        spec = importlib.util.find_spec(package) if package != "__main__" else None
    except ValueError:  # An empty name, or a module without a spec.
        return None
    if spec is None:
        return None
    if spec.origin in ("built-in", "frozen"):
        return ""
    path = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    if {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        in_python = path.is_relative_to(sys.base_prefix) or path.is_relative_to(
            sysconfig.get_path("stdlib")
        )
        return "" if in_python and package in sys.stdlib_module_names else None
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        names = _get_distributions().get(package, ())
        return " ".join(map(importlib.metadata.version, names)) or None


def list_imported_packages(code: CodeType) -> Iterator[str]:
    """Yield the top-level packages of the absolute imports in `code`; "" for a relative one."""
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            yield "" if instructions[index - 2].argval else get_package_name(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from list_imported_packages(constant)


class Fingerprinter:
    """Hashes an object graph, and records the packages and strings that it contains."""

    def __init__(self) -> None:
        self.packages: set[str] = set()
        """The top-level packages of every function, class and module that was hashed."""
        self.strings: set[str] = set()
        """Every string that was hashed. Some may be paths of data files."""
        self._visited: dict[int, tuple[object, bytes]] = {}

    def compute_digest(self, obj: object) -> str | None:
        """Return the hexadecimal digest of `obj`, or None if part of it cannot be inspected."""
        self._visited = {}
        try:
            return self._hash_object(obj).hex()
        except Exception:  # A user's __reduce__ or __getstate__ can raise anything.
            return None

    def _hash_object(self, obj: Any) -> bytes:
        if type(obj) in _SCALAR_TYPES:
            if isinstance(obj, str):
                self.strings.add(obj)
            return hashlib.sha256(repr(obj).encode()).digest()
        if id(obj) not in self._visited:
            # The placeholder ends reference cycles; holding `obj` keeps its id unique.
            self._visited[id(obj)] = obj, b"cycle"
            digest = hashlib.sha256(type(obj).__qualname__.encode())
            for part in self._decompose_object(obj):
                digest.update(self._hash_object(part))
            self._visited[id(obj)] = obj, digest.digest()
        return self._visited[id(obj)][1]

    def _decompose_object(self, obj: Any) -> Any:
        """Return the parts that determine the behaviour of `obj`."""
        torch = sys.modules.get("torch")
        if type(obj) in (list, tuple):
            return obj
        if type(obj) is dict or type(obj) is type(vars(type)):
            return obj.items()
        if type(obj) in (set, frozenset):
            return sorted(map(self._hash_object, obj))
        if isinstance(obj, np.ndarray) and not obj.dtype.hasobject:
            return str(obj.dtype), obj.shape, hashlib.sha256(obj.tobytes()).digest()
        if torch and isinstance(obj, torch.Tensor):
            return str(obj.dtype), obj.detach().cpu().to(torch.float64).numpy()
        if isinstance(obj, os.PathLike):
            return (os.fspath(obj),)
        if isinstance(obj, logging.Logger):
            return ()
        return self._decompose_code(obj)

    def _decompose_code(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            signature = obj.co_argcount, obj.co_kwonlyargcount, obj.co_varnames
            return obj.co_code, obj.co_consts, obj.co_names, obj.co_exceptiontable, signature
        if isinstance(obj, FunctionType):
            return self._decompose_function(obj)
        if isinstance(obj, MethodType):
            return obj.__func__, obj.__self__
        if isinstance(obj, staticmethod | classmethod):
            return (obj.__func__,)
        if isinstance(obj, property):
            return obj.fget, obj.fset
        if isinstance(obj, functools.cached_property):
            return (obj.func,)
        if isinstance(obj, ModuleType):
            return obj.__name__, self._describe_package(get_package_name(obj.__name__))
        if isinstance(obj, type):
            if (version := self._record_package(obj.__module__)) is not None:
                return obj.__qualname__, version
            return obj.__qualname__, obj.__bases__, get_class_attributes(obj)
        if hasattr(type(obj), "cache_info"):  # functools.cache
            return (obj.__wrapped__,)
        if hasattr(obj, "__objclass__") and hasattr(type(obj), "__get__"):  # A slot or C method.
            return (obj.__name__,)
        if isinstance(obj, np.ufunc) or (
            isinstance(obj, BuiltinFunctionType) and getattr(obj, "__module__", None)
        ):
            return obj.__name__, getattr(obj, "__module__", None)
        reduced = obj.__reduce_ex__(4)
        if isinstance(reduced, str):
            return reduced, type(obj)
        return type(obj), *(list(part) if isinstance(part, Iterator) else part for part in reduced)

    def _decompose_function(self, function: FunctionType) -> Any:
        code, namespace = function.__code__, function.__globals__
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        # functools.wraps overwrites __module__, but not the globals.
        if (version := self._record_package(namespace.get("__name__"))) is not None:
            return function.__qualname__, version, cells
        names = list_referenced_names(code)
        referenced = {
            name: namespace[name] for name in names if name in namespace and name != "__builtins__"
        }
        modules = [
            module
            for module in (*referenced.values(), *cells)
            if isinstance(module, ModuleType) and self._record_package(module.__name__) is None
        ]
        # Module attributes can be assigned at run time, so the source alone is not enough.
        attributes = [vars(m)[name] for m in modules for name in names if name in vars(m)]
        own_package = get_package_name(namespace.get("__name__"))
        imports = [
            self._describe_package(name or own_package) for name in list_imported_packages(code)
        ]
        defaults = function.__defaults__, function.__kwdefaults__
        return code, cells, defaults, vars(function), referenced, attributes, imports

    def _record_package(self, module_name: str | None) -> str | None:
        package = get_package_name(module_name)
        self.packages.add(package)
        return _get_library_version(package)

    def _describe_package(self, package: str) -> dict[str, object]:
        """Return the version or source of `package` and of all that its user modules import."""
        descriptions: dict[str, object] = {}
        pending = [package]
        while pending:
            if (name := pending.pop()) in descriptions:
                continue
            descriptions[name] = self._record_package(name)
            if descriptions[name] is None:
                trees = [ast.parse(path.read_bytes()) for path in _list_source_files(name)]
                descriptions[name] = [ast.dump(tree) for tree in trees]
                for tree in trees:
                    pending += filter(None, list_imported_packages(compile(tree, name, "exec")))
        return descriptions


def get_class_attributes(cls: type) -> dict[str, Any]:
    """Return the methods and constants in the body of `cls`, without generated attributes."""
    return {key: value for key, value in vars(cls).items() if key not in _GENERATED_ATTRIBUTES}
