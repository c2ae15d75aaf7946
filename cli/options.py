"""The options that commands share, and the steps that every measuring command runs."""

import importlib.util
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cli import terminal
from cli.output_files import require_writable, reserve_stem
from cli.parameter_types import set_signature

if TYPE_CHECKING:
    from diagnostics import Result
    from q_agents import Agent

_NON_PROTOCOL_KEYS = ("game", "source", "env_kwargs", "model", "input_scale", "offline")
"""The other parameters of `load_agent`, which have options of their own."""

Game = Annotated[
    str | None,
    Option(help="An Atari game, a Gymnasium id, or module:Env-v0. Default: the checkpoint's."),
]
Episodes = Annotated[int, Option(help="Episodes per estimate.")]
Eps = Annotated[
    float | None,
    Option(help="Radius as a fraction of the observation range, like 1/255. Default: as trained."),
]
MinScore = Annotated[
    float | None, Option(help="The game's minimum score, if qdiag does not know it.")
]
Out = Annotated[Path | None, Option(help="Output directory. Default: under diag-out/.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document instead of tables.")]
Device = Annotated[str, Option(help="cpu, cuda or cuda:N.")]
Workers = Annotated[int | None, Option(help="Worker processes. Default: one per core.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster's address, or local.")]
Gamma = Annotated[float | None, Option(help="The discount factor, if the checkpoint lacks it.")]
Changes = Annotated[
    list[str] | None,
    Option("--protocol", metavar="KEY=VALUE", help="Override a protocol field, like sticky=0.25."),
]
EnvKwargs = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="A keyword argument of the environment. Repeatable."),
]
Model = Annotated[
    str | None,
    Option(
        metavar="MODULE:CLASS",
        help="Load a state dict into your torch module: MODULE:CLASS, or 'MODULE:CLASS(8, 4)'.",
    ),
]
InputScale = Annotated[
    float | None,
    Option(help="The factor that a state dict's training code applied to bytes: 1/255 or 1."),
]
Format = Annotated[
    list[str] | None,
    Option(metavar="LIST", help="png, pdf, svg for figures; md, tex for a table. Default: png."),
]


def parse_formats(formats: list[str] | None) -> list[str]:
    """Return the file suffixes that `--format` names."""
    from diagnostics import file_formats

    return file_formats.parse_formats(formats or ())


def parse_env_kwargs(pairs: list[str] | None) -> dict[str, Any]:
    """Return the keyword arguments that `--env-kwarg` sets."""
    import rl_simulator

    return rl_simulator.parse_env_kwargs(pairs or [])


def drop_none_values(**options: Any) -> dict[str, Any]:
    """Return the options that the user set, so that the library's defaults apply to the rest."""
    return {name: value for name, value in options.items() if value is not None}


def parse_protocol_changes(
    pairs: list[str] | None, gamma: float | None, env_kwargs: list[str] | None = None
) -> dict[str, Any]:
    """Merge `--protocol`, `--gamma` and `--env-kwarg`. A key with two values is refused."""
    from rl_simulator import require

    changes = drop_none_values(gamma=gamma, env_kwargs=parse_env_kwargs(env_kwargs) or None)
    # A comma before a digit belongs to the value, whose parser reports it as ambiguous.
    for pair in (part for text in pairs or () for part in re.split(r",(?!\d)", text)):
        key, equals, text = (part.strip() for part in pair.partition("="))
        require(equals, f"--protocol takes KEY=VALUE, like sticky=0.25, not '{pair}'.")
        key, value = key.replace("-", "_"), None if text.lower() == "none" else text
        require(key not in _NON_PROTOCOL_KEYS, f"--protocol cannot set '{key}'.")
        previous = changes.get(key, value)
        require(
            _normalize_value(previous) == _normalize_value(value),
            f"the protocol's {key} takes one value, got {previous} and {text}.",
        )
        changes[key] = value
    return changes


def _normalize_value(value: object) -> object:
    """Return a form of a protocol value in which `0.9` equals `9/10`, and `True` equals `true`."""
    from rl_simulator import InputError, parse_number

    with suppress(InputError):
        return parse_number(str(value))
    return str(value).lower()


def allow_local_imports(*names: str | None) -> None:
    """Let `module:name` find a module in the working directory, as `python -m` would.

    Raises `InputError` if that module is shadowed by an installed one of the same name.
    """
    from rl_simulator import InputError

    modules = [re.split("[:.]", name)[0] for name in names if name and ":" in name]
    if modules:
        sys.path.append(str(Path.cwd()))
    for module in filter(str.isidentifier, modules):
        local_files = (Path(f"{module}.py"), Path(module, "__init__.py"))
        if sources := [path.resolve() for path in local_files if path.is_file()]:
            origin = getattr(importlib.util.find_spec(module), "origin", None)
            if origin and Path(origin).resolve() not in sources:
                raise InputError(f"{origin} shadows your module {sources[0]}. Rename yours.")


@dataclass(frozen=True)
class CommonOptions:
    """The shared options of every command that measures agents."""

    agent: Annotated[
        list[str],
        Option(help="A bundled name such as radial, a path, or hf://owner/repo. Repeatable."),
    ]
    game: Game = None
    seed: Annotated[int, Option(help="Episode k uses seed + k.")] = 0
    workers: Workers = None
    device: Device = "cpu"
    ray: Ray = None
    gamma: Gamma = None
    protocol: Changes = None
    env_kwarg: EnvKwargs = None
    model: Model = None
    input_scale: InputScale = None
    out: Out = None
    format: Format = None
    json: Json = False

    @property
    def formats(self) -> list[str]:
        """The file suffixes that `--format` names."""
        return parse_formats(self.format)

    def run_diagnostic(
        self, function: str, *, offline: bool = False, **settings: Any
    ) -> tuple[Any, Path]:
        """Load the agents and run a diagnostic on them, with a progress bar.

        Args:
            function: The diagnostic's import path, such as "diagnostics.evaluate".
            offline: Whether the diagnostic runs without a simulator. It then takes `device`
                instead of `seed` and `runner`.
            settings: Its keyword arguments. Those that are None are omitted.

        Returns:
            The diagnostic's result and the output directory.
        """
        from rl_simulator import Protocol, Runner, freeze_imports, get_core_count, start_workers

        allow_local_imports(self.game, self.model)
        parse_formats(self.format)  # Raises before the work starts.
        load_options = parse_protocol_changes(self.protocol, self.gamma, self.env_kwarg)
        load_options |= drop_none_values(model=self.model, input_scale=self.input_scale)
        load_options |= {"offline": True} if offline else {}
        if self.out:
            require_writable(self.out)
        with redirect_stdout(sys.stderr), terminal.progress_bar() as progress:
            if self.game and not (offline or self.ray) and Protocol.for_game(self.game).is_atari:
                # The workers import torch while this process does.
                worker_count = min(self.workers or get_core_count(), get_core_count())
                start_workers(worker_count - 1, "q_agents")
            with freeze_imports():
                from q_agents import check_device, load_agent, to_agent_list

                diagnostic = pkgutil.resolve_name(function)
            agents = [load_agent(name, self.game, **load_options) for name in self.agent]
            agents = to_agent_list(agents)
            directory = self.out or require_writable(_get_default_directory(agents))
            device = check_device(self.device)
            settings = drop_none_values(**settings)
            if offline:
                return diagnostic(agents, device=device, **settings), directory
            runner = Runner(self.workers, device, self.ray, directory, progress)
            return diagnostic(agents, seed=self.seed, runner=runner, **settings), directory

    def run(self, function: str, **settings: Any) -> None:
        """Call `run_diagnostic`, then write the result's files and print it."""
        self.report_result(*self.run_diagnostic(function, **settings))

    def report_result(
        self, result: "Result", directory: Path, extra_files: Sequence[Path] = ()
    ) -> None:
        """Write the files of `result` to `directory`, and print it."""
        from cli.tables.common import format_blocks

        with reserve_stem(directory, result.name, result.summary) as stem:
            files = [*result.save(directory, stem=stem, formats=self.formats), *extra_files]
        terminal.print_result(result.summary, files, self.json, format_blocks(result))


def _get_default_directory(agents: list["Agent"]) -> Path:
    names = "-".join([agents[0].protocol.game, *(agent.name for agent in agents)])
    return Path("diag-out", re.sub(r"[^\w.-]+", "_", names)[:100])


def with_common_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter, a `CommonOptions`, by that class's options."""
    common = list(inspect.signature(CommonOptions).parameters.values())
    specific = list(inspect.signature(command).parameters.values())[1:]

    def run_command(**options: Any) -> None:
        command(CommonOptions(**{p.name: options.pop(p.name) for p in common}), **options)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*common[:2], *specific, *common[2:])]
    return set_signature(run_command, command, parameters)
