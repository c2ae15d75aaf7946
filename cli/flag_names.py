"""Translation of the parameter names in library messages to the running command's flags.

Libraries write a parameter in backticks: `min_score`, `min_score=0` or `protocol.sticky=0.25`.
"""

import inspect
import re
from collections.abc import Iterable
from typing import get_args

from typer.models import OptionInfo

_PARAMETER = re.compile(r"`(?P<name>\w+)(?:\.(?P<key>\w+))?(?:=(?P<value>[^`]+))?`")
_active_flags: dict[str, str] = {}


def get_flag(parameter: inspect.Parameter) -> str | None:
    """Return the flag of a command's parameter, or None for a positional argument."""
    option = get_args(parameter.annotation)[1]
    if not isinstance(option, OptionInfo):
        return None
    # Inside `Annotated`, Typer stores the first declared name as the option's default.
    declared = option.default if isinstance(option.default, str) else None
    return declared.partition("/")[0] if declared else f"--{parameter.name.replace('_', '-')}"


def set_active_flags(parameters: Iterable[inspect.Parameter]) -> None:
    """Make `translate_parameter_names` use the flags of the command that has these parameters."""
    _active_flags.clear()
    for parameter in parameters:
        if flag := get_flag(parameter):
            _active_flags[parameter.name] = _active_flags[flag[2:].replace("-", "_")] = flag


def translate_parameter_names(message: str) -> str:
    """Replace each backticked parameter that the running command has an option for."""
    return _PARAMETER.sub(_format_flag, message)


def _format_flag(match: re.Match[str]) -> str:
    name, key, value = match["name"], match["key"], match["value"]
    # A repeatable option is singular: `attacks` is --attack.
    flag = _active_flags.get(name) or _active_flags.get(name.removesuffix("s"))
    if flag is None:
        return match[0]
    if key:
        return f"{flag} {key}={value}" if value else f"{flag} {key}"
    return f"{flag} {value}" if value and value != "True" else flag
