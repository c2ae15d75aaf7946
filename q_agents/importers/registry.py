"""The importer registry, and the conversion of a model file to an agent."""

import functools
import logging
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import entry_points
from typing import Any

from q_agents.agent import Agent
from q_agents.importers.cleanrl import import_cleanrl
from q_agents.importers.imported_checkpoint import ImportedCheckpoint
from q_agents.importers.model_file import ModelFile
from q_agents.importers.native import import_native
from q_agents.importers.plain_torch import import_plain_torch
from q_agents.importers.sa_dqn import import_sa_dqn
from q_agents.importers.sb3.reader import import_sb3
from q_agents.importers.user_model import import_user_model
from q_agents.networks import QNetwork
from q_agents.wrapping.protocols import CUSTOM_PREFIX, FACTORY_KEY, infer_protocol
from rl_simulator import EnvFactory, InputError, require, resolve_game

Importer = Callable[[ModelFile], Agent | ImportedCheckpoint | None]
"""Reads one file format, and returns None for a file in any other format."""

_ENTRY_POINT_GROUP = "qdiag.importers"
_BUILT_IN_IMPORTERS: dict[str, Importer] = {
    "qdiag": import_native,
    "stable-baselines3": import_sb3,
    "user-model": import_user_model,
    "cleanrl": import_cleanrl,
    "sa-dqn": import_sa_dqn,
    "torch": import_plain_torch,
}
_registered_importers: dict[str, Importer] = {}


def register_importer(name: str, importer: Importer) -> None:
    """Make `load_agent` try `importer` before the built-in importers.

    An installed package can declare an importer in the entry point group `qdiag.importers`
    instead, which also makes it available to the command line.

    Args:
        name: Identifies the importer in error messages. Registering a name again replaces it.
        importer: Takes a `ModelFile`, and returns an `Agent` (usually from `wrap_agent`), or
            None if the file is in another format.
    """
    require(callable(importer), f"`importer` must be a function, got {type(importer).__name__}.")
    _registered_importers[name] = importer


def import_agent(
    file: ModelFile, name: str, changes: dict[str, Any], offline: bool = False
) -> Agent:
    """Return the agent `name` from the first importer that recognizes `file`.

    `changes` holds the protocol fields to replace. With `offline`, no environment is created.
    """
    result = _run_importers(file)
    if isinstance(result, ImportedCheckpoint):
        return result.build_agent(name, file.game, changes, offline)
    agent, stored_game = replace(result, name=name), result.protocol.game
    if callable(file.game):
        agent = _replace_environment(agent, file.game, changes.get("env_kwargs") or {})
    elif file.game and not (offline and file.game == stored_game):
        requested_game = resolve_game(file.game)
        require(
            stored_game == requested_game,
            f"it was trained on {stored_game}, not {requested_game}.",
        )
    agent = agent.with_protocol(**changes)
    if isinstance(network := agent.network, QNetwork) and not offline:
        require(
            agent.env or not agent.protocol.game.startswith(CUSTOM_PREFIX),
            f"its environment {stored_game} has no registered id: pass its factory to load_agent.",
        )
        if agent.provenance.get(FACTORY_KEY) and not agent.env:
            cause = f"its environment came from a factory that modifies {stored_game}"
            require(
                file.game,
                f"{cause}: pass that factory to load_agent, or set `game={stored_game}` for the "
                "unmodified environment.",
            )
            logging.getLogger("qdiag").warning("%s: %s; using the unmodified one.", name, cause)
        simulator = agent.reference_simulator
        require(
            (network.obs_shape, network.n_actions) == (simulator.obs_shape, simulator.n_actions),
            f"its observation shape {network.obs_shape} and action count {network.n_actions} do "
            f"not match {simulator.obs_shape} and {simulator.n_actions} of {agent.protocol.game} "
            "under this protocol.",
        )
    return agent


def _replace_environment(agent: Agent, make_env: EnvFactory, env_kwargs: dict[str, Any]) -> Agent:
    """Return `agent` in the environment of `make_env`, with its other protocol fields kept."""
    stored = agent.protocol
    require(not stored.is_atari, "an Atari agent's environment is defined by its protocol alone.")
    # The arguments stored for a registered id are not those of the factory.
    stored_kwargs = stored.env_kwargs if stored.game.startswith(CUSTOM_PREFIX) else {}
    inferred = infer_protocol(make_env, {**stored_kwargs, **env_kwargs})
    protocol = stored.replace(env_kwargs=None).replace(
        game=inferred.game, env_kwargs=inferred.env_kwargs, max_steps=inferred.max_steps
    )
    return replace(agent, protocol=protocol, env=make_env)


def _run_importers(file: ModelFile) -> Agent | ImportedCheckpoint:
    for name, importer in (_load_entry_point_importers() | _registered_importers).items():
        try:
            result = importer(file)
        except InputError:
            raise
        except Exception as error:  # The user's code can raise anything.
            raise InputError(f"the importer '{name}' raised {error!r}.") from error
        require(
            isinstance(result, Agent | ImportedCheckpoint | None),
            f"the importer '{name}' must return an Agent or None, got {type(result).__name__}.",
        )
        if result is not None:
            return result
    for importer in _BUILT_IN_IMPORTERS.values():
        if (result := importer(file)) is not None:
            return result
    require(not file.head.startswith(b"version https://git-lfs"), "it is a Git LFS pointer.")
    require(b"\xa6params" not in file.head, "it is a Flax file; only torch models are supported.")
    raise InputError("it is not a qdiag, torch or Stable-Baselines3 model file.")


@functools.cache
def _load_entry_point_importers() -> dict[str, Importer]:
    importers = {}
    for entry_point in entry_points(group=_ENTRY_POINT_GROUP):
        try:
            importers[entry_point.name] = entry_point.load()
        except Exception as error:  # Importing the user's module can raise anything.
            message = f"the importer '{entry_point.value}' failed to load: {error!r}."
            raise InputError(message) from error
    return importers
