"""Conversion of option text to the type that each command parameter declares."""

import copy
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, get_args

from typer import BadParameter
from typer.models import OptionInfo

from cli import flag_names

Vector = tuple[float, ...]
"""Several numbers that form one value, so a repeated option does not extend it."""


class _ParameterType(NamedTuple):
    """The help placeholder and the parser of a declared type."""

    metavar: str
    parse: Callable[[str], Any]
    accumulates: bool = False
    """Whether `parse` returns a list, which a repeated option extends."""


def _load_parser(name: str, **options: Any) -> Callable[[str], Any]:
    """Return a parser that imports `rl_simulator` on first use, to keep `--help` fast."""

    def parse(text: str) -> Any:
        from rl_simulator.utils import parsing

        return getattr(parsing, name)(text, **options)

    return parse


def _parse_path(text: str) -> Path:
    """Expand a leading `~`, which a shell leaves alone in `--out=~/results`."""
    if not text.strip():
        raise ValueError("the path is empty.")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError(f"cannot determine the home directory in '{text}'.") from None


_parse_integer = _load_parser("parse_integer")
PARAMETER_TYPES: dict[Any, _ParameterType] = {
    str: _ParameterType("TEXT", str),
    int: _ParameterType("INTEGER", _parse_integer),
    float: _ParameterType("NUMBER", _load_parser("parse_number")),
    Path: _ParameterType("PATH", _parse_path),
    Vector: _ParameterType("X,Y,...", _load_parser("parse_numbers", is_vector=True)),
    list[str]: _ParameterType("TEXT", lambda text: [text], accumulates=True),
    list[int]: _ParameterType("INTEGER", lambda text: [_parse_integer(text)], accumulates=True),
    list[float]: _ParameterType("NUMBERS", _load_parser("parse_numbers"), accumulates=True),
}


def _convert_option(name: str, parameter_type: _ParameterType, texts: list[str] | None) -> Any:
    """Parse every occurrence of an option. Conflicting single values raise `BadParameter`."""
    if not texts:
        return None
    flag = f"--{name.replace('_', '-')}"
    try:
        values = [parameter_type.parse(text) for text in texts]
    except ValueError as error:
        raise BadParameter(str(error), param_hint=flag) from None
    if parameter_type.accumulates:
        return [item for value in values for item in value]
    if any(value != values[0] for value in values):
        raise BadParameter(f"it takes one value, got {' and '.join(texts)}.", param_hint=flag)
    return values[0]


def with_parameter_types(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that its options are parsed by their annotated types.

    Typer keeps only the last value of a repeated option. Each option is therefore declared to
    Typer as a list of strings, and converted here. Flags and arguments are left to Typer.
    """
    parameters, parameter_types = [], {}
    for parameter in inspect.signature(command).parameters.values():
        declared_type, option = get_args(parameter.annotation)
        if isinstance(declared_type, UnionType):
            (declared_type,) = set(get_args(declared_type)) - {NoneType}
        if isinstance(option, OptionInfo) and declared_type is not bool:
            parameter_types[parameter.name] = PARAMETER_TYPES[declared_type]
            option = copy.copy(option)
            option.metavar = option.metavar or PARAMETER_TYPES[declared_type].metavar
            default = parameter.default
            if default not in (None, parameter.empty):
                default = [str(default)]
            annotation = Annotated[list[str] | None, option]
            parameter = parameter.replace(annotation=annotation, default=default)
        parameters.append(parameter)

    def run_command(**options: Any) -> None:
        flag_names.set_active_flags(parameters)
        for name, parameter_type in parameter_types.items():
            options[name] = _convert_option(name, parameter_type, options[name])
        command(**options)

    return set_signature(run_command, command, parameters)


def set_signature(
    wrapper: Callable[..., None], command: Callable[..., None], parameters: list[inspect.Parameter]
) -> Callable[..., None]:
    """Give `wrapper` the name and help text of `command`, and `parameters` for Typer to read."""
    functools.update_wrapper(wrapper, command)
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
