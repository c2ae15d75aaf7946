"""Building a command from the signature of a diagnostic function."""

import inspect
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from types import NoneType, UnionType
from typing import Annotated, Any, get_args

from typer import Option

from cli.options import CommonOptions, allow_local_imports, with_common_options
from cli.parameter_types import PARAMETER_TYPES, set_signature

_SIGNATURE = "(agents, *, seed, runner, ...)"


def build_diagnostic_command(function_path: str) -> Callable[..., None]:
    """Return a command that runs the diagnostic at `function_path`, a `module:function`.

    The diagnostic has the signature `(agents, *, seed, runner, ...)` and returns a `Result`.
    Each further parameter becomes an option, typed by its annotation or else by its default.
    """
    from rl_simulator import import_object, require

    allow_local_imports(function_path)
    with redirect_stdout(sys.stderr):
        function = import_object(function_path, "diagnostic")
    require(callable(function), f"{function_path} must be a function.")
    signature = inspect.signature(function, eval_str=True)
    parameters = list(signature.parameters.values())
    require(
        {"seed", "runner"} <= {parameter.name for parameter in parameters[1:]},
        f"{function_path} must have the signature {_SIGNATURE}.",
    )

    def run_command(common: CommonOptions, **settings: Any) -> None:
        from diagnostics import Result

        result, directory = common.run_diagnostic(function_path, **settings)
        require(
            isinstance(result, Result),
            f"{function_path} must return a qdiag.Result, got {type(result).__name__}.",
        )
        common.report_result(result, directory)

    options = [
        _to_option(parameter, function_path)
        for parameter in parameters[1:]
        if parameter.name not in ("seed", "runner")
        and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]
    first = inspect.Parameter("common", inspect.Parameter.POSITIONAL_ONLY)
    return with_common_options(set_signature(run_command, function, [first, *options]))


def _to_option(parameter: inspect.Parameter, function_path: str) -> inspect.Parameter:
    """Return `parameter` with the annotation of a Typer option."""
    from rl_simulator import require

    declared_type = parameter.annotation
    if declared_type is parameter.empty:
        declared_type = type(parameter.default)
    types = get_args(declared_type) if isinstance(declared_type, UnionType) else (declared_type,)
    supported = [t for t in types if t is not NoneType and (t is bool or t in PARAMETER_TYPES)]
    subject = f"the parameter {parameter.name} of {function_path}"
    require(
        supported,
        f"{subject} must be a bool, int, float, str, Path, or a list of int, float or str.",
    )
    require(
        parameter.name not in (*inspect.signature(CommonOptions).parameters, "offline"),
        f"{subject} has the name of a shared option. Rename it.",
    )
    # `CommonOptions.measure` omits None, so the function's own default list applies.
    default = None if isinstance(parameter.default, list | tuple) else parameter.default
    return parameter.replace(
        kind=parameter.KEYWORD_ONLY, annotation=Annotated[supported[0], Option()], default=default
    )
