"""Reference sets: states with the Monte Carlo return of each action, and their `.npz` files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, ValidationError

from diagnostics.values.array_files import ArraySource, read_arrays, require_finite, to_vector
from diagnostics.values.concordance import compute_concordance
from diagnostics.values.lineage import Lineage
from diagnostics.values.observations import compute_q_values, get_interface, prepare_observations
from q_agents import Agent
from rl_simulator import InputError, Protocol, atomic_path, find_differences, require

FORMAT_VERSION = 1
_MAX_SOURCES = 100
_REQUIRED_ARRAYS = ("observations", "returns", "episode_ids")
_OPTIONAL_ARRAYS = ("sources", "steps", "action_names")


class ReferenceMetadata(BaseModel, frozen=True):
    """What qdiag records about the rollouts behind a reference set."""

    format: int = FORMAT_VERSION
    protocol: Protocol
    lineages: list[Lineage]


@dataclass(frozen=True, eq=False, repr=False)
class ReferenceSet:
    """States with the return of each action, on which agents are scored without rollouts."""

    observations: np.ndarray
    """Raw observations, of shape (states, ...)."""
    returns: np.ndarray
    """Shape (states, actions)."""
    episode_ids: np.ndarray
    """Shape (states,). States with one id are resampled together."""
    sources: np.ndarray | None = None
    """The name of the agent that visited each state, and whose policy gave its returns."""
    steps: np.ndarray | None = None
    """Each state's step index within its episode."""
    action_names: np.ndarray | None = None
    metadata: ReferenceMetadata | None = None

    def __post_init__(self) -> None:
        shape = self.returns.shape
        require(
            len(shape) == 2 and shape[0] > 0 and shape[1] > 1,
            f"'returns' must have shape (states, actions) with at least 2 actions, got {shape}.",
        )
        require(
            self.observations.shape[:1] == shape[:1],
            f"'observations' has shape {self.observations.shape}, but 'returns' has {shape[0]} "
            "states.",
        )
        require_finite(self.returns, "returns")
        require_finite(self.observations, "observations")
        object.__setattr__(self, "returns", self.returns.astype(float))
        for name in ("episode_ids", *_OPTIONAL_ARRAYS):
            if (array := getattr(self, name)) is not None:
                vector = to_vector(array, name, shape[1] if name == "action_names" else shape[0])
                if name == "steps" or vector.dtype.kind == "f":
                    require_finite(vector, name)
                is_text = name in ("sources", "action_names")
                object.__setattr__(self, name, vector.astype(str) if is_text else vector)
        require(
            self.sources is None or len(np.unique(self.sources)) <= _MAX_SOURCES,
            f"'sources' may name at most {_MAX_SOURCES} agents.",
        )

    @classmethod
    def load(cls, source: ArraySource) -> Self:
        """Read an `.npz` file, or a mapping, with `observations`, `returns` and `episode_ids`."""
        try:
            arrays = read_arrays(source, _REQUIRED_ARRAYS, (*_OPTIONAL_ARRAYS, "qdiag"))
            text = arrays.pop("qdiag", None)
            return cls(**arrays, metadata=None if text is None else _parse_metadata(str(text)))
        except InputError as error:
            name = source if isinstance(source, str | Path) else "`reference`"
            raise InputError(f"cannot use {name} as a reference set: {error}") from None

    def save(self, path: str | Path) -> Path:
        """Write the set to `path` as a compressed `.npz` file, and return that path."""
        arrays = {name: getattr(self, name) for name in (*_REQUIRED_ARRAYS, *_OPTIONAL_ARRAYS)}
        arrays["qdiag"] = self.metadata and self.metadata.model_dump_json()
        path = Path(path).expanduser()
        with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, **{k: v for k, v in arrays.items() if v is not None})
        return path

    def prepare_observations(self, agent: Agent) -> np.ndarray:
        """Return the observations as the agent takes them.

        Raises:
            InputError: If the protocol, action count, observation shape or scale does not match.
        """
        try:
            differences = self.metadata and find_differences(self.metadata.protocol, agent.protocol)
            if differences:
                shown = ["game"] if "game" in differences else list(differences)
                fields = ", ".join(
                    "{} ({} in the set, {} in the agent)".format(key, *differences[key])
                    for key in shown
                )
                raise InputError(f"the protocols differ in {fields}.")
            action_count = get_interface(agent)[1]
            require(
                action_count == self.returns.shape[1],
                f"'returns' has {self.returns.shape[1]} actions, and the agent {action_count}.",
            )
            return prepare_observations(self.observations, agent)
        except InputError as error:
            raise InputError(f"the reference set does not fit {agent.name}: {error}") from None

    def compute_q_values(self, agent: Agent, device: str = "cpu") -> np.ndarray:
        """Return the agent's Q-values, with the shape of `returns`."""
        return compute_q_values(agent, self.prepare_observations(agent), device)

    def score(self, agent: Agent, device: str = "cpu") -> float | None:
        """Return the agent's rank concordance without an interval, or None if all returns tie."""
        return compute_concordance(self.compute_q_values(agent, device), self.returns, self.sources)


def _parse_metadata(text: str) -> ReferenceMetadata:
    try:
        metadata = ReferenceMetadata.model_validate_json(text)
    except ValidationError:
        raise InputError("its 'qdiag' entry is corrupt, or from a newer qdiag.") from None
    require(metadata.format <= FORMAT_VERSION, "a newer qdiag wrote it: upgrade.")
    return metadata
