"""The audit, and its page in Chromium."""

import shutil
from dataclasses import replace

import pytest
from matplotlib.colors import to_hex, to_rgb
from q_tables import swap_second_and_worst
from toys import compute_ring_q_values, make_random_agent, make_table_agent

from cli.report import write_report
from diagnostics import plot_style
from osf import Audit, audit, explain

HTML_NAME = '<img src=x onerror="document.title=1"></script><b>bold</b>'


@pytest.fixture(scope="module")
def ring_audit(local_runner):
    agents = [
        make_table_agent(compute_ring_q_values(), name="true"),
        make_table_agent(swap_second_and_worst(compute_ring_q_values()) + 5, name=HTML_NAME),
    ]
    return audit(agents, min_score=0, eps=0.001, episodes=8, runner=local_runner)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


def open_page(browser, path, width):
    context = browser.new_context(viewport={"width": width, "height": 800}, offline=True)
    page, errors = context.new_page(), []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: request.url == path.as_uri() or errors.append(request.url))
    page.goto(path.as_uri())
    return page, errors


def test_verdicts_detect_swapped_ranks_and_a_value_offset(ring_audit):
    answers = [
        [verdict["answer"] for verdict in agent["verdicts"]]
        for agent in ring_audit.summary["agents"]
    ]
    # A black-box agent gets only a random attack.
    assert answers == [
        ["unknown", "inconclusive", "yes", "no"],
        ["unknown", "inconclusive", "no", "yes"],
    ]


def test_the_summary_holds_the_paired_verdict(ring_audit):
    (pair,) = ring_audit.summary["pairs"]
    assert pair == ring_audit.values.summary["pairs"][0]
    assert (pair["agent"], pair["baseline"], pair["verdict"]) == (HTML_NAME, "true", "degraded")
    assert pair["rank_concordance_difference"] == -2


def test_a_saved_audit_has_every_part_and_loads(ring_audit, tmp_path):
    paths = ring_audit.save(tmp_path, formats=["svg", "tex"])
    parts = [
        f"audit-parts/{name}" for name in ("evaluation", "substitution", "values", "comparison")
    ]
    expected = {
        f"{stem}.{suffix}" for stem in ("audit", *parts) for suffix in ("json", "csv", "svg", "tex")
    }
    names = {path.relative_to(tmp_path).as_posix() for path in paths if path.stat().st_size}
    assert names == expected | {"audit-parts/values-states.svg"}
    loaded = Audit.load(paths[0])
    assert loaded.summary == ring_audit.summary
    assert loaded.comparison.summary == ring_audit.comparison.summary
    assert "degraded" in write_report(loaded, tmp_path / "audit.html").read_text(encoding="utf-8")


def test_figures_use_only_their_agents_colors(ring_audit):
    figures = [(result.plot(), (0, 1)) for result in ring_audit.parts.values()]
    for figure, indices in [*figures, (ring_audit.values.plot_states(), (1,))]:
        colors = {to_hex(line.get_color()) for ax in figure.axes for line in ax.lines}
        colors |= {to_hex(patch.get_facecolor()) for ax in figure.axes for patch in ax.patches}
        hues = {color for color in colors if len(set(to_rgb(color))) > 1}
        assert hues == {to_hex(plot_style.get_color(index)) for index in indices}
    for index, ax in enumerate(ring_audit.substitution.plot().axes):
        curves = [line for line in ax.lines if "AUC" in line.get_label()]
        assert {line.get_color() for line in curves} == {plot_style.get_color(index)}
        assert len({line.get_linestyle() for line in curves}) == 2


@pytest.mark.parametrize("width", [1366, 375])
def test_the_page_fits_the_viewport_and_escapes_names(ring_audit, browser, tmp_path, width):
    page, errors = open_page(
        browser, write_report(ring_audit, tmp_path / "a.html", f"diag {HTML_NAME}"), width
    )
    assert page.locator("h3").all_inner_texts() == ["true", HTML_NAME] * 2
    assert page.locator(".verdict:first-of-type .badge").all_inner_texts() == [
        "accurate",
        "degraded",
    ]
    assert page.locator(".measures strong").all_inner_texts()[2:] == ["degraded", "inverted"]
    assert page.locator("#states img").count() == 1
    assert page.locator("b").count() == 0 and page.title().startswith("qdiag audit")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    marker_positions = []
    for value in ("0", "200"):
        page.locator("#delta").fill(value)
        marker_positions.append(page.locator(".osf-point").nth(1).get_attribute("cx"))
    assert marker_positions[0] != marker_positions[1] and not errors


def test_the_slider_moves_the_atari_frame(ring_audit, browser, local_runner, tmp_path):
    example = explain(
        make_random_agent("MsPacman", seed=1, gamma=0.1),
        step=70,
        delta=[0.001, 0.1],
        horizon=25,
        runner=local_runner,
    )
    page, errors = open_page(
        browser, write_report(replace(ring_audit, example=example), tmp_path / "a.html"), 1366
    )
    for entry, value in zip(example.summary["agents"], (None, "200"), strict=True):
        if value:
            before = page.locator(".osf-frame").get_attribute("src")
            page.locator("#delta").fill(value)
            assert page.locator(".osf-frame").get_attribute("src") != before
        assert f"for {entry['hold_steps']} steps" in page.locator(".hold").inner_text()
    assert not errors
