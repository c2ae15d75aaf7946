"""The typed parts of a result, and their one serialization to the documented JSON summary."""

from typing import Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from diagnostics.statistics import Estimate
from q_agents import Agent
from rl_simulator import Protocol

FORMAT_VERSION = 1
OPTIONAL: Any = Field(default=None, exclude_if=lambda value: value is None)
"""The default of a field whose key is omitted from the summary while its value is None."""


class SummaryModel(BaseModel):
    """An immutable record whose field names are the keys of a JSON summary.

    A field `x` of type `Estimate` is serialized as the keys `x` and `x_ci`, and one of type
    `list[Estimate]` as two parallel lists. `model_validate` reads that form back.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _join_intervals(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        fields = dict(fields)
        for name in cls.model_fields:
            if f"{name}_ci" in fields:
                value, interval = fields[name], fields.pop(f"{name}_ci")
                is_list = isinstance(value, list)
                fields[name] = (
                    [*zip(value, interval, strict=True)] if is_list else (value, interval)
                )
        return fields

    @model_serializer(mode="wrap")
    def _split_intervals(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        entries = {}
        for name, serialized in serialize(self).items():
            value = getattr(self, name)
            if isinstance(value, Estimate):
                entries[name], entries[f"{name}_ci"] = serialized
            elif isinstance(value, list) and value and isinstance(value[0], Estimate):
                entries[name], entries[f"{name}_ci"] = map(list, zip(*serialized, strict=True))
            else:
                entries[name] = serialized
        return entries

    def to_dict(self) -> dict[str, Any]:
        """Return the record as JSON values."""
        return self.model_dump(mode="json")


class GameSummary(SummaryModel):
    """The fields that begin the summary of a measurement in one game."""

    format: int = FORMAT_VERSION
    game: str


class AgentSummary(SummaryModel):
    """The fields that identify an agent in a summary. Subclasses add its estimates."""

    agent: str
    """The agent's name."""
    path: str | None = None
    sha256: str | None = None
    protocol: Protocol
    collapsed: str | None
    """The reason why the agent's training run counts as collapsed, or None."""
    assumptions: list[str] | None = OPTIONAL
    """What the importer assumed about a file that does not describe itself."""
    load_options: dict[str, str | float] | None = OPTIONAL
    """The `model` and `input_scale` with which the file was loaded."""

    @classmethod
    def from_agent(cls, agent: Agent, /, **fields: Any) -> Self:
        """Build the record of `agent`, with the subclass's own `fields`."""
        return cls(
            agent=agent.name,
            path=agent.path,
            sha256=agent.sha256,
            protocol=agent.protocol,
            collapsed=agent.provenance.get("collapsed"),
            assumptions=agent.provenance.get("assumptions"),
            load_options=agent.provenance.get("load_options"),
            **fields,
        )
