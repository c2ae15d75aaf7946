"""Conversion of summaries, data frames and figures to file formats."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from diagnostics.file_formats import FIGURE_FORMATS, Formats, parse_formats
from rl_simulator import atomic_path, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIGURE_METADATA: dict[str, dict[str, None]] = {
    "png": {"Software": None},
    "pdf": {"Creator": None, "Producer": None, "CreationDate": None},
    "svg": {"Creator": None, "Date": None},
}
"""Versions and dates are omitted, so that equal figures give equal files."""
_FIGURE_SETTINGS: Any = {
    "pdf.fonttype": 42,  # TrueType, as publishers reject Type 3 fonts.
    "svg.hashsalt": "qdiag",
}


def flatten_records(records: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Return JSON records as rows: `x_ci` becomes `x_low` and `x_high`, and nested values go."""
    rows = []
    for record in records:
        row = {}
        for key, value in record.items():
            if key.endswith("_ci"):
                row[f"{key[:-3]}_low"], row[f"{key[:-3]}_high"] = value or (None, None)
            elif not isinstance(value, list | dict):
                row[key] = value
        rows.append(row)
    return pd.DataFrame(rows)


def to_json(summary: dict[str, Any]) -> str:
    """Return `summary` as strict JSON. NaN and infinity raise `ValueError`."""
    return json.dumps(summary, indent=2, allow_nan=False) + "\n"


def write_csv(path: Path, table: pd.DataFrame) -> Path:
    """Write `table`. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    table = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    return write_text(path, table.to_csv(index=False, lineterminator="\n"))


def render_figure(figure: "Figure", file_format: str) -> bytes:
    """Return the content of a file in one of `FIGURE_FORMATS`."""
    import matplotlib

    buffer = io.BytesIO()
    with matplotlib.rc_context(_FIGURE_SETTINGS):
        figure.savefig(buffer, format=file_format, dpi=120, metadata=_FIGURE_METADATA[file_format])
    return buffer.getvalue()


def render_png(figure: "Figure") -> bytes:
    """Return the content of a PNG file."""
    return render_figure(figure, "png")


def write_figure(path: Path, figure: "Figure") -> Path:
    """Write `figure` atomically, in the format of the suffix of `path`."""
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(render_figure(figure, path.suffix[1:]))
    return path


def write_figures(directory: Path, stem: str, figure: "Figure", formats: Formats) -> list[Path]:
    """Write `figure` as `stem`, once for each figure format in `formats`."""
    suffixes = [suffix for suffix in parse_formats(formats) if suffix in FIGURE_FORMATS]
    return [write_figure(directory / f"{stem}.{suffix}", figure) for suffix in suffixes]
