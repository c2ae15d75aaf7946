"""The manual's examples run, its links and names resolve, and its tables match the results."""

import dataclasses
import inspect
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from command_lines import parse_command_line

import qdiag

ROOT = Path(__file__).parents[1]
tables = SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "generate_tables.py")))
for_each_page = pytest.mark.parametrize(
    "page", tables.list_pages(), ids=lambda path: path.relative_to(ROOT).as_posix()
)


def read_page(path):
    return (ROOT / path).read_text(encoding="utf-8")


def find_code_blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", read_page(path), re.DOTALL)


def run_examples(path, directory):
    (directory / "example.py").write_text("\n".join(find_code_blocks(path, "python")), "utf-8")
    return subprocess.check_output([sys.executable, "example.py"], cwd=directory, encoding="utf-8")


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", read_page(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_python_guide_runs(tmp_path):
    output = run_examples("docs/python.md", tmp_path)
    assert "worst" in output and "heuristic" in output and "agent.safetensors" in output


def test_extension_examples_run(tmp_path):
    output = run_examples("docs/architecture.md", tmp_path)
    assert "vanilla" in output and "push" in output
    assert "loss_margin" in (tmp_path / "runs/margin/curve.csv").read_text()


def test_readme_example_runs(capsys):
    exec(find_code_blocks("README.md", "python")[0], {})
    assert "radial" in capsys.readouterr().out


def test_example_config_loads(tmp_path):
    (tmp_path / "run.toml").write_text(find_code_blocks("docs/training.md", "toml")[0], "utf-8")
    config = qdiag.configure(file=tmp_path / "run.toml")
    assert (config.kappa, config.network.hidden, config.protocol.stack) == (0.01, (512,), 4)


@for_each_page
def test_commands_parse(page):
    for line in "".join(find_code_blocks(page, "bash")).splitlines():
        if line.startswith("diag ") and "my_module:" not in line.split()[1]:
            assert parse_command_line(shlex.split(line, comments=True)[1:])


@pytest.mark.parametrize(
    ("model", "page"), [("TrainConfig", "docs/training.md"), ("Protocol", "docs/simulator.md")]
)
def test_every_setting_is_documented(model, page):
    fields = set(getattr(qdiag, model).model_fields) - {"game", "method", "steps", "seed"}
    assert not {field for field in fields if not re.search(rf"`\[?{field}\]?`", read_page(page))}


def test_api_reference_covers_the_public_names_and_batch():
    documented = set(re.findall(r"`(\w+)[`(]", read_page("docs/api.md")))
    members = {*dir(qdiag.Batch), *(field.name for field in dataclasses.fields(qdiag.Batch))}
    expected = {name for name in (*qdiag.__all__, *members) if not name.startswith("_")}
    assert expected - documented == set()


def test_api_reference_signatures_exist():
    tables_in_page = re.findall(r"^\| (.*?) \|.*\n((?:\|.*\n)+)", read_page("docs/api.md"), re.M)
    assert len(tables_in_page) > 5
    for heading, body in tables_in_page:
        owner = getattr(qdiag, heading.split("`")[1]) if "`" in heading else qdiag
        first_cells = " ".join(line.split("|")[1] for line in body.splitlines())
        for name, arguments in re.findall(r"`(\w+)\((.*?)\)`", first_cells):
            parameters = inspect.signature(getattr(owner, name)).parameters
            assert set(re.findall(r"\w+", arguments)) <= set(parameters), name


@for_each_page
def test_links_resolve(page):
    prose = re.sub(r"```.*?```", "", read_page(page), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in list_anchors(path), f"{target}#{anchor}"


@for_each_page
def test_tables_match_the_stored_results(page):
    text = read_page(page)
    assert text == tables.update_tables(text), "Run: python docs/generate_tables.py"


def test_a_stale_figure_is_replaced():
    comment = """<!-- table
source = "results/counterfactuality/Freeway/substitution.json"
rows = "agents"
where = { agent = ["radial"] }
columns = { Game = "{game}", Gap = "{auc_gap:.2f}", Score = "{clean_score.value:.0f}" }
-->
"""
    expected = (
        "| Game | Gap | Score |\n| --- | --- | --- |\n| Freeway | -0.01 [-0.04, 0.00] | 30 |\n"
    )
    actual = tables.update_tables(f"{comment}| Freeway | 0.5 | 1 |\n<!-- end table -->")
    assert actual == f"{comment}\n{expected}\n<!-- end table -->"
