"""Loading an agent from a bundled name, a file, a directory or the Hugging Face Hub."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

from q_agents.agent import Agent
from q_agents.catalog import NAMES, get_bundled_path, get_canonical_name
from q_agents.checkpoint import hash_file
from q_agents.importers.locate import download_model, find_model_file
from q_agents.importers.model_file import ModelFile, ModelSpecification
from q_agents.importers.registry import import_agent
from q_agents.importers.sb3.live import import_live_sb3, is_sb3_model
from q_agents.wrapping.protocols import CUSTOM_PREFIX, infer_protocol
from rl_simulator import EnvFactory, InputError, require, resolve_game, suggest_closest_match
from rl_simulator.games import is_ram_id


def load_agent(
    source: Any,
    game: str | EnvFactory | None = None,
    *,
    model: ModelSpecification | None = None,
    input_scale: float | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    offline: bool = False,
    **protocol: Any,
) -> Agent:
    """Load a bundled, trained or imported agent.

    Args:
        source: A bundled name, `hf://owner/repo`, a run directory, a Stable-Baselines3 DQN or
            QR-DQN object, or a file: from qdiag, Stable-Baselines3, CleanRL or the SA_DQN family,
            or any state dict.
        game: The Atari title, the Gymnasium id, or a function that creates the environment.
            Required unless `source` stores it.
        model: The module into which a state dict is loaded: an instance, a class, a function, or
            text such as "my_module:QNetwork(hidden_size=64)". Constructor arguments with
            conventional names, such as `state_size` and `n_actions`, are filled in. qdiag and
            Stable-Baselines3 files ignore it.
        input_scale: The factor that training applied to observations outside a hand-written
            network, such as 1 / 255.
        env_kwargs: Arguments of the environment's constructor, merged into the stored ones.
        offline: Whether only the agent's Q-values are needed. Its environment then need not be
            installed.
        **protocol: Protocol fields to replace, such as `sticky=0.25` or `gamma=0.99`.

    Raises:
        InputError: `source` is missing, corrupt or unsupported, or does not match `game`.
    """
    require(
        game is None or isinstance(game, str) or callable(game),
        f"`game` must be an id or an environment factory, got {type(game).__name__}.",
    )
    require(
        input_scale is None or (isinstance(input_scale, Real) and 0 < input_scale < math.inf),
        f"`input_scale` must be a positive number, got {input_scale!r}.",
    )
    if game and isinstance(game, str) and not offline:
        resolve_game(game)  # Report an unknown id first, and run the module of `module:Env-v0`.
    changes = protocol if env_kwargs is None else {**protocol, "env_kwargs": env_kwargs}
    if is_sb3_model(source):
        algorithm = type(source).__name__
        try:
            return import_live_sb3(source, game or None).build_agent(
                algorithm, game or None, changes
            )
        except InputError as error:
            raise InputError(f"cannot load the {algorithm} model: {error}") from error.__cause__
    require(
        isinstance(source, str | os.PathLike),
        f"expected a name, a path or a Stable-Baselines3 model, got {type(source).__name__}. "
        "Pass a torch module or a function to wrap_agent.",
    )
    text = os.fspath(source).strip()
    name = get_canonical_name(text) if isinstance(source, str) else None
    path = (
        get_bundled_path(name, _get_game_id(game, env_kwargs)) if name else Path(text).expanduser()
    )
    location = f"bundled:{path.parent.name}/{name}" if name else None
    is_remote = text.startswith("hf://")
    if not is_remote and not (text and path.exists()):
        siblings = [str(path.with_name(other.name)) for other in path.parent.glob("*") if path.name]
        hint = (
            suggest_closest_match(text, [*NAMES, *siblings])
            or f" The bundled agents are {', '.join(NAMES)}."
        )
        raise InputError(f"'{text}' is neither a bundled agent nor a file.{hint}")
    with _report_load_errors(text):
        if is_remote:
            path, name, location = download_model(text), text.removeprefix("hf://"), text
        path = find_model_file(path) if path.is_dir() else path
        name = name or (path.resolve().parent.name if path.stem == "agent" else path.stem)
        file = ModelFile(path, game or None, model, input_scale)
        agent = import_agent(file, name, changes, offline)
        require(
            not (agent.protocol.has_screen and isinstance(game, str) and is_ram_id(game)),
            f"it observes the screen, and {game} is a RAM environment.",
        )
        agent = replace(agent, path=location or str(path), file_sha256=hash_file(path))
    if load_options := _describe_load_options(model, input_scale):
        agent = replace(agent, provenance=agent.provenance | {"load_options": load_options})
    agent.warn_if_collapsed()
    return agent


def _describe_load_options(
    model: ModelSpecification | None, input_scale: float | None
) -> dict[str, str | float]:
    """Return the options that give one file different Q-values, as JSON values."""
    options: dict[str, str | float] = {}
    if model is not None:
        name = getattr(model, "__name__", type(model).__name__)
        options["model"] = model if isinstance(model, str) else name
    if input_scale is not None:
        options["input_scale"] = float(input_scale)
    return options


def _get_game_id(game: str | EnvFactory | None, env_kwargs: Mapping[str, Any] | None) -> str | None:
    """Return `game`, or the id of the environment that the factory `game` creates or modifies."""
    if callable(game):
        return infer_protocol(game, env_kwargs).game.removeprefix(CUSTOM_PREFIX)
    return game


@contextmanager
def _report_load_errors(source: str) -> Iterator[None]:
    """Convert any error to an `InputError` that names `source`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"cannot load {source}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"cannot load {source}: {error.strerror or error}.") from None
    except Exception as error:  # The zip, JSON, YAML and torch parsers raise many types.
        raise InputError(
            f"cannot load {source}: the file is truncated or corrupt ({type(error).__name__})."
        ) from error


def to_agent_list(agents: Agent | Sequence[Agent]) -> list[Agent]:
    """Return `agents` as a list with unique names: a repeated name gets the suffix #2, #3, ..."""
    agents = [agents] if isinstance(agents, Agent) else list(agents)
    require(
        agents and all(isinstance(agent, Agent) for agent in agents),
        "expected an Agent or a list of them: create one with load_agent or wrap_agent.",
    )
    name_counts = Counter[str]()
    for index, agent in enumerate(agents):
        name = agent.name
        while name_counts[name]:
            name_counts[agent.name] += 1
            name = f"{agent.name}#{name_counts[agent.name]}"
        name_counts[name] += 1
        agents[index] = agent if name == agent.name else replace(agent, name=name)
    return agents
