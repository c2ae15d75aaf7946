"""The network and settings that an importer reads, and their conversion to an agent."""

import contextlib
import logging
import typing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from q_agents.agent import Agent
from q_agents.importers.atari import RAM_ASSUMPTION, AtariConventions, read_env_dynamics
from q_agents.importers.layer_stack import LayerStack
from q_agents.importers.sb3.observations import ObservationRecord
from q_agents.networks import QFunction
from q_agents.spaces import Spaces, StoredSpaces
from q_agents.wrapping.protocols import CUSTOM_PREFIX, infer_protocol
from rl_simulator import (
    EnvFactory,
    InputError,
    Protocol,
    Simulator,
    make_simulator,
    require,
    resolve_game,
)


class NetworkSource(typing.Protocol):
    """Weights or a module, from which a Q-function is built once the environment is known."""

    @property
    def first_weight(self) -> Tensor:
        """The weight of the input layer: 4-D for a CNN, and 2-D for an MLP."""

    def build_q_function(self, simulator: Simulator, /) -> QFunction:
        """Return the Q-function on the raw observations of `simulator`."""


@dataclass(frozen=True)
class ImportedCheckpoint:
    """A checkpoint from another library, before it is matched to an environment."""

    source: str
    """The library's name, which is recorded as the agent's training method."""
    network: NetworkSource
    gamma: float | None
    atari: AtariConventions = field(default_factory=AtariConventions)
    steps: int = 0
    """The number of training steps, or 0 if unknown."""
    game: str | None = None
    """The environment id stored with the file, if any."""
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    """The stored arguments of `gymnasium.make`."""
    reward_limit: float | None = None
    observations: ObservationRecord | None = None
    assumptions: list[str] = field(default_factory=list)
    """What the importer assumed because the file does not specify it, as noun phrases."""
    assumption_hint: str = ""
    """The text that follows the assumptions in the warning."""

    def build_agent(
        self,
        name: str,
        game: str | EnvFactory | None,
        changes: dict[str, Any],
        offline: bool = False,
    ) -> Agent:
        """Return the agent `name` for the requested `game`, with the protocol `changes`.

        With `offline`, a `LayerStack` is built even if its Gymnasium environment is not installed.
        """
        env = game if callable(game) else None
        if callable(game):
            protocol = infer_protocol(game, changes.get("env_kwargs"))
        elif offline and not (_is_registered(game) or _is_registered(self.game)):
            protocol = Protocol(game=(game or self.game or CUSTOM_PREFIX + name).rpartition(":")[2])
        else:
            protocol = Protocol.for_game(self._select_game(name, game))
        protocol = protocol.replace(gamma=self.gamma, reward_limit=self.reward_limit)
        if protocol.is_atari:
            protocol, changes = self._build_atari_protocol(protocol, name, str(game), changes)
        elif env is None:
            protocol = protocol.replace(env_kwargs=self.env_kwargs)
        protocol = protocol.replace(**changes)
        if offline and not protocol.is_atari and isinstance(self.network, LayerStack):
            network = self.network.build_q_function(self._infer_spaces(protocol, self.network))
        else:
            simulator = make_simulator(protocol, env)
            network = self.network.build_q_function(simulator)
            if self.observations:
                self.observations.check_bounds(simulator)
        provenance: dict[str, Any] = {"method": self.source, "steps": self.steps}
        is_ram = protocol.obs_type == "ram"
        if assumptions := self.assumptions + [RAM_ASSUMPTION] * is_ram:
            provenance["assumptions"] = assumptions
            message = f"{name}: assumed {'; '.join(assumptions)}.{self.assumption_hint}"
            logging.getLogger("qdiag").warning("%s", message)
        return Agent(network, protocol, name, provenance, env)

    def _select_game(self, name: str, game_id: str | None) -> str:
        """Reconcile the file's game with the caller's, which replaces an unregistered id."""
        requested_game = resolve_game(game_id) if game_id else None
        if self.game and _is_registered(self.game):
            stored_game = resolve_game(self.game)
            require(
                requested_game in (None, stored_game),
                f"it was trained on {stored_game}, not {requested_game}.",
            )
            return stored_game
        cause = f"it was trained on {self.game!r:.80}, which is retired or not registered"
        if not requested_game:
            raise InputError(
                f"{cause}: pass its successor or module as `game`."
                if self.game
                else f"a {self.source} file does not store its environment: pass `game`."
            )
        if self.game:
            logging.getLogger("qdiag").warning("%s: %s; using %s.", name, cause, requested_game)
        return requested_game

    def _build_atari_protocol(
        self, protocol: Protocol, name: str, game_id: str, changes: dict[str, Any]
    ) -> tuple[Protocol, dict[str, Any]]:
        """Return the training protocol, and the `changes` that remain to be applied to it."""
        weight, stored_kwargs = self.network.first_weight, dict(self.env_kwargs)
        if weight.ndim == 4:
            # A requested id is only a spelling of the title, since the wrappers are known.
            frame_skip, sticky = read_env_dynamics(self.game or "NoFrameskip-v4", stored_kwargs)
            require(
                frame_skip == 1 or "frame_skip" in changes,
                f"it wraps {self.game}, which skips frames itself: set the total frames per step "
                "with `protocol.frame_skip=N`.",
            )
            protocol = self.atari.apply_to_screen(protocol, weight.shape[1], name, changes)
        else:
            user_kwargs = dict(changes.get("env_kwargs") or {})
            frame_skip, sticky = read_env_dynamics(
                self.game or game_id, stored_kwargs | user_kwargs
            )
            user_kwargs.pop("frameskip", None)
            changes = changes | {"env_kwargs": user_kwargs}
            is_known = (frame_skip or "frame_skip" in changes) and (
                sticky is not None or "sticky" in changes
            )
            frame_skip = protocol.replace(
                frame_skip=changes.get("frame_skip", frame_skip or 4)
            ).frame_skip
            protocol = self.atari.apply_to_ram(protocol, weight.shape[1], frame_skip)
            require(
                is_known,
                "it takes Atari RAM, and does not store its frame skip and sticky actions: pass "
                f"the id used in training, as in `game=ALE/{protocol.game}-v5`, or set "
                "`protocol.frame_skip=N` and `protocol.sticky=P`.",
            )
        stored_kwargs.pop("frameskip", None)
        return protocol.replace(sticky=sticky or 0.0, env_kwargs=stored_kwargs), changes

    def _infer_spaces(self, protocol: Protocol, stack: LayerStack) -> Spaces:
        """Return the stored observation bounds, else the environment's, else unbounded ones."""
        record, weight = self.observations, stack.first_weight
        if record and record.shape and record.low is not None and record.high is not None:
            low, high = record.low.reshape(record.shape), record.high.reshape(record.shape)
        else:
            with contextlib.suppress(InputError):  # The environment need not be installed.
                return make_simulator(protocol)
            require(weight.ndim == 2, "it does not store its image size: pass `game`.")
            low, high = np.full(weight.shape[1], -np.inf), np.full(weight.shape[1], np.inf)
        return StoredSpaces(protocol, low.shape, int(stack.action_count), low, high)


def _is_registered(game_id: str | None) -> bool:
    try:
        return bool(game_id and resolve_game(game_id))
    except InputError:
        return False
