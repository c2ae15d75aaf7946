"""Keyword arguments of environment constructors: parsing, storing and checking them."""

import ast
import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from rl_simulator.utils.errors import InputError, require, suggest_closest_match
from rl_simulator.utils.parsing import parse_number

_TUPLE_KEY = "__tuple__"
_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}


class _HashableDict(dict[str, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


def _decode_value(value: Any) -> Any:
    """Return a copy of `value` that has built-in types only, with encoded tuples restored."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping) and list(value) == [_TUPLE_KEY]:
        value = value[_TUPLE_KEY]
        value = tuple(value) if isinstance(value, list) else value
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _decode_value(value[key]) for key in value}
    if type(value) in (list, tuple):
        return type(value)(map(_decode_value, value))
    if type(value) in (type(None), bool, int, str) or (
        type(value) is float and math.isfinite(value)
    ):
        return value
    raise InputError(
        f"cannot store {value!r:.40}: expected None, booleans, finite numbers, strings, and lists, "
        "tuples or string-keyed dicts of them. For other values, pass an environment factory."
    )


def _encode_value(value: Any) -> Any:
    """Return `value` as JSON data. Tuples are tagged, since `(1, 2) != [1, 2]` in Python."""
    if isinstance(value, dict):
        return {key: _encode_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = list(map(_encode_value, value))
        return {_TUPLE_KEY: items} if isinstance(value, tuple) else items
    return value


def _validate_env_kwargs(kwargs: Any) -> _HashableDict:
    require(
        isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs),
        f"expected a dict of keyword arguments, got {kwargs!r:.40}.",
    )
    return _HashableDict({key: _decode_value(kwargs[key]) for key in sorted(kwargs)})


EnvKwargs = Annotated[
    dict[str, Any], PlainValidator(_validate_env_kwargs), PlainSerializer(_encode_value)
]
"""The pydantic type of hashable keyword arguments that round-trip through JSON."""


class _BareWordReader(ast.NodeTransformer):
    """Reads an unquoted word as a constant or a string, since shells remove quotes."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(_CONSTANTS.get(node.id.lower(), node.id))


def _parse_value(key: str, text: str) -> Any:
    if re.fullmatch(r"-?\d+/\d+", text):
        return parse_number(text)
    is_container = text.startswith(("[", "(", "{"))
    require(
        is_container or text.startswith(("'", '"')) or not re.search("[,=]", text),
        f"{key}={text} is ambiguous: repeat `env_kwargs` for each argument, and write 0.5 for a "
        "number, [0,5] for a list, (0,5) for a tuple, or \"'0,5'\" for a string.",
    )
    try:
        if is_container or "#" not in text:
            return ast.literal_eval(_BareWordReader().visit(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError, TypeError, RecursionError):
        require(not is_container, f"cannot parse {key}={text}: expected a Python or JSON literal.")
    return text


def parse_env_kwargs(items: Iterable[str]) -> dict[str, Any]:
    """Parse `KEY=VALUE` strings into keyword arguments.

    A value is a Python or JSON literal, or a fraction. Anything else, such as `8x8`, is a string.

    Raises:
        InputError: An item is malformed or ambiguous, or a key has two different values.
    """
    kwargs: dict[str, Any] = {}
    for item in items:
        match = re.fullmatch(r"\s*([^\W\d]\w*)\s*[=:]\s*(\S.*?)\s*", item, re.DOTALL)
        if not match:
            raise InputError(f"`env_kwargs` expects KEY=VALUE, as in map_name=8x8, got '{item}'.")
        key, value = match[1], _parse_value(*match.groups())
        require(kwargs.setdefault(key, value) == value, f"`env_kwargs` has two values for {key}.")
    return kwargs


def format_env_kwargs(kwargs: Mapping[str, Any]) -> str:
    """Return text such as `is_slippery=False, map_name='8x8'`."""
    return ", ".join(f"{key}={value!r}" for key, value in kwargs.items())


def check_env_kwargs(constructor: Callable[..., Any], kwargs: Mapping[str, Any], game: str) -> None:
    """Raise `InputError` for an unknown keyword, or a string in place of a boolean or a number.

    The second check matters because every non-empty string, such as "no", is true in Python.
    """
    try:
        parameters = inspect.signature(constructor).parameters
    except (TypeError, ValueError):  # A compiled constructor need not have a signature.
        return
    names = [name for name, p in parameters.items() if p.kind is not p.VAR_KEYWORD]
    accepts_any_keyword = len(names) < len(parameters)
    for key, value in kwargs.items():
        if key not in names:
            hint = suggest_closest_match(key, names) or f" It takes {', '.join(names) or 'none'}."
            require(accepts_any_keyword, f"{game} has no argument '{key}' (`env_kwargs`).{hint}")
        elif isinstance(value, str) and isinstance(default := parameters[key].default, int | float):
            expected = "true or false" if isinstance(default, bool) else "a number"
            raise InputError(f"the argument {key} of {game} must be {expected}, got '{value}'.")
