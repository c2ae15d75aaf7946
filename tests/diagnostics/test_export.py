"""Figures as PDF and SVG, and compact tables as Markdown and LaTeX."""

import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from diagnostics import Table
from diagnostics.file_formats import parse_formats
from diagnostics.text_tables import escape_latex
from osf import load_stored_results
from rl_simulator import InputError

RESULTS = Path(__file__).parents[2] / "results"
AWKWARD_NAMES = (
    *("radial#2", "a_b & 50%", "[x]", "*y*", "$z^2$", "{~}", "a|b", "<b>", "a--b", '"q"'),
    *(r"\input{missing}", r"\end{tabular}", "^^5cinput", "ε=1/255", "naïve", "模型", "a\nb"),
)


def load_one_result_of_each_type():
    studies = ("counterfactuality", "seeds", "osf", "osf-invariance", "linear-mdp")
    stored = (result for study in studies for _, result in load_stored_results(study, out=RESULTS))
    return {result.name: result for result in stored}.values()


@pytest.mark.parametrize(
    ("formats", "expected"),
    [
        ("PDF, .svg", ["pdf", "svg"]),
        (["pdf", "latex,pdf"], ["pdf", "tex"]),
        ("md", ["png", "md"]),
    ],
)
def test_formats_as_users_type_them(formats, expected):
    assert parse_formats(formats) == expected


def test_an_unknown_format_is_refused():
    with pytest.raises(InputError, match="unknown format 'gif'"):
        parse_formats("png,gif")


def test_vector_figures_are_valid_and_repeatable(tmp_path):
    ((_, result),) = load_stored_results("linear-mdp", out=RESULTS)
    first, second = (result.save(tmp_path / name, formats="pdf,svg")[2:] for name in "ab")
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]
    assert first[0].read_bytes().startswith(b"%PDF") and b"/Type3" not in first[0].read_bytes()
    assert ElementTree.parse(first[1]).getroot().tag.endswith("svg")


@given(st.sampled_from(AWKWARD_NAMES) | st.text("ab_*[]()!<>|\\`&#;~ ", min_size=1))
def test_a_markdown_cell_renders_as_its_text(text):
    markdown = Table("title", ["agent", "score"], [[text, "1"]]).to_markdown()
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    *_, cell, score = (token for token in tokens if token.type == "inline")
    assert {child.type for child in cell.children} <= {"text"} and score.content == "1"
    assert "".join(child.content for child in cell.children) == " ".join(text.split())


def test_latex_escaping():
    assert escape_latex("-1.5 [-2, 3] a-1") == "$-$1.5 {[}$-$2, 3{]} a-1"
    assert escape_latex("é 模 50%") == r"\'{e} U+6A21 50\%"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="requires pdflatex with booktabs")
def test_latex_tables_compile(tmp_path):
    table = Table("a\n\\title", ["agent", "τ [95%]"], [[name, "-1"] for name in AWKWARD_NAMES])
    tables = [table.to_latex(), *(result.to_latex() for result in load_one_result_of_each_type())]
    body = "\n\n".join(tables)
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "tables.tex").write_text(f"{preamble}\n{body}\n\\end{{document}}", "ascii")
    command = ["pdflatex", "-no-shell-escape", "-interaction=batchmode", "-halt-on-error", "tables"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True)
    log = (tmp_path / "tables.log").read_text(errors="replace")
    assert process.returncode == 0 and "Missing character" not in log, log


def test_every_compact_table_is_rectangular_and_not_empty():
    for result in load_one_result_of_each_type():
        table = result.get_compact_table()
        assert 1 < len(table.columns) <= 9, result.name
        assert {len(row) for row in table.rows} == {len(table.columns)}, result.name
