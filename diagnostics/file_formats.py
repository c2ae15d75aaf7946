"""The formats in which a result's figures and compact table can be written."""

from collections.abc import Sequence

from rl_simulator import parse_choice

FIGURE_FORMATS = ("png", "pdf", "svg")
TABLE_FORMATS = ("md", "tex")
_SUFFIXES_BY_NAME = {"markdown": "md", "latex": "tex"}
Formats = str | Sequence[str]
"""File formats, as a sequence or as comma-separated text."""


def parse_formats(formats: Formats) -> list[str]:
    """Return the distinct file suffixes in `formats`, with "png" if it has no figure format."""
    text = formats if isinstance(formats, str) else ",".join(formats)
    names = [name.lstrip(".") for name in text.lower().replace(",", " ").split()]
    choices = (*FIGURE_FORMATS, *TABLE_FORMATS)
    suffixes = [parse_choice(_SUFFIXES_BY_NAME.get(n, n), choices, "format") for n in names]
    default = [] if set(suffixes) & set(FIGURE_FORMATS) else ["png"]
    return list(dict.fromkeys(default + suffixes))
