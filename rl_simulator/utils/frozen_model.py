"""The base class of immutable, validated, JSON-serializable settings."""

from types import NoneType, UnionType
from typing import Annotated, Any, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from rl_simulator.utils.errors import InputError, suggest_closest_match
from rl_simulator.utils.parsing import FloatLiteral, parse_integer, parse_number


def _get_member_types(annotation: Any) -> set[Any]:
    """Return the members of a union annotation, without their `Annotated` metadata."""
    if get_origin(annotation) is Annotated:
        return _get_member_types(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return set().union(*map(_get_member_types, get_args(annotation)))
    return {annotation}


def _parse_value(value: Any, annotation: Any) -> Any:
    """Parse `value`, or each of its items, where `annotation` declares a number."""
    types = _get_member_types(annotation) - {NoneType}
    if isinstance(value, bool) and bool not in types and Any not in types:
        raise ValueError(f"must not be a boolean, got {value}.")
    if isinstance(value, str | FloatLiteral) and types <= {int, float}:
        return parse_number(value) if float in types else parse_integer(value)
    if isinstance(value, list | tuple) and len(types) == 1:
        item_types = get_args(types.pop())
        if item_types[1:] == (...,):
            return [_parse_value(item, item_types[0]) for item in value]
    return value


class FrozenModel(BaseModel):
    """Immutable and hashable. An unknown key or a bad value raises `InputError` with its name."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise InputError(self._format_error(error)) from None

    @field_validator("*", mode="before")
    @classmethod
    def _parse_numeric_field(cls, value: Any, info: ValidationInfo) -> Any:
        """Parse text for a numeric field, and refuse a boolean for any non-boolean field."""
        return _parse_value(value, cls.model_fields[str(info.field_name)].annotation)

    @classmethod
    def _format_error(cls, error: ValidationError) -> str:
        details = error.errors()[0]
        key = ".".join(str(part) for part in details["loc"])
        if details["type"] == "extra_forbidden":
            return f"unknown key '{key}'.{suggest_closest_match(key, cls.model_fields)}"
        if details["type"] == "missing":
            return f"'{key}' is missing."
        if details["type"] == "value_error":
            return f"{key + ': ' if key else ''}{details['ctx']['error']}"
        return f"bad value {details['input']!r:.60} for '{key}': {details['msg'].lower()}."

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with some fields changed."""
        return type(self)(**{**self.model_dump(), **changes})
