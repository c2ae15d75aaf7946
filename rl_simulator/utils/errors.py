"""User-facing errors, and helpers that build their messages."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """A file, name or option is wrong. The message is one line and names the cause."""


class RunError(RuntimeError):
    """A run failed for a reason that its one-line message names."""


def suggest_closest_match(text: str, choices: Iterable[str]) -> str:
    """Return " Did you mean X?" for the closest choice, or "" if none is close."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(text.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[matches[0]]}?" if matches else ""


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless `condition` holds."""
    if not condition:
        raise InputError(message)


def parse_choice(text: str, choices: Sequence[str], kind: str) -> str:
    """Return the choice that matches `text`, ignoring case and treating `_` as `-`."""
    normalized = text.strip().lower().replace("_", "-")
    hint = suggest_closest_match(normalized, choices) or f" Choose from {', '.join(choices)}."
    require(normalized in choices, f"unknown {kind} '{text}'.{hint}")
    return normalized
