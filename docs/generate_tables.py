"""Regenerate the Markdown tables of measured figures from the stored results.

Run `python docs/generate_tables.py` after a result changes. A table is the text between a
`<!-- table ... -->` comment and `<!-- end table -->`. The comment holds TOML:

    source   A JSON or CSV path relative to the repository, a glob pattern, or a list of them.
             "bundled agents" is the output of `diag agents --json`.
    rows     The key of each document's list of records. The default is "rows", or else the
             document is one record.
    sort     Optional. The key by which records are stably sorted.
    where    Optional. Maps a key to its accepted values. A record whose value is null passes.
    columns  Maps each heading to a `str.format` template of the record's and document's keys.

A key `x` with a sibling `x_ci` is formatted with its interval; `x.value` omits that interval, and
`intervals = false` omits all of them.
"""

import json
import re
import string
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

ROOT = Path(__file__).parents[1]
TABLE_BLOCK = re.compile(r"(<!-- table\n(.*?)-->\n).*?(<!-- end table -->)", re.DOTALL)


@dataclass(frozen=True)
class FormattedEstimate:
    """A value and its confidence interval, which share one format specification."""

    value: float | None
    interval: list[float] | None

    def __format__(self, spec: str) -> str:
        if self.interval is None:
            return _CellFormatter().format_field(self.value, spec)
        return f"{self.value:{spec}} [{self.interval[0]:{spec}}, {self.interval[1]:{spec}}]"


class _CellFormatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return "undefined" if value is None else format(value, format_spec)


def join_intervals(value: Any) -> Any:
    """Replace every pair of keys `x` and `x_ci` in a JSON value by a `FormattedEstimate`."""
    if isinstance(value, list):
        return [join_intervals(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: FormattedEstimate(item, value[f"{key}_ci"])
        if f"{key}_ci" in value
        else join_intervals(item)
        for key, item in value.items()
    }


def read_documents(source: str) -> Iterator[dict[str, Any]]:
    """Yield the documents that `source` names, in path order."""
    if source == "bundled agents":
        import qdiag

        yield {"rows": qdiag.list_agents()}
        return
    paths = sorted(ROOT.glob(source))
    if not paths:
        raise FileNotFoundError(f"no file matches source={source!r}")
    for path in paths:
        if path.suffix == ".csv":
            yield {"rows": pd.read_csv(path).to_dict("records")}
        else:
            yield json.loads(path.read_text(encoding="utf-8"))


def render_table(spec: dict[str, Any]) -> str:
    """Return the Markdown table for one parsed `<!-- table -->` comment."""
    sources = [spec["source"]] if isinstance(spec["source"], str) else spec["source"]
    records = [
        join_intervals(document | record) if spec.get("intervals", True) else document | record
        for source in sources
        for document in read_documents(source)
        for record in (document[spec["rows"]] if "rows" in spec else document.get("rows", [{}]))
    ]
    if "sort" in spec:
        records.sort(key=lambda record: record[spec["sort"]])
    rows = [
        [_CellFormatter().vformat(template, (), record) for template in spec["columns"].values()]
        for record in records
        if all(record[key] in (None, *values) for key, values in spec.get("where", {}).items())
    ]
    if not rows:
        return "No measurement is stored.\n"
    lines = [list(spec["columns"]), ["---"] * len(spec["columns"]), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def update_tables(text: str) -> str:
    """Return a page's `text` with every marked table regenerated."""
    return TABLE_BLOCK.sub(
        lambda match: f"{match[1]}\n{render_table(tomllib.loads(match[2]))}\n{match[3]}", text
    )


def list_pages() -> list[Path]:
    """Return the Markdown pages of the manual."""
    return [ROOT / "README.md", ROOT / "results/README.md", *sorted(ROOT.glob("docs/*.md"))]


if __name__ == "__main__":
    for page in list_pages():
        text = page.read_text(encoding="utf-8")
        if (updated := update_tables(text)) != text:
            page.write_text(updated, encoding="utf-8")
            print(f"updated {page.relative_to(ROOT)}")
