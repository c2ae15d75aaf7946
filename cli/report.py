"""Rendering an audit as a self-contained HTML page."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from cli.tables import common
from diagnostics import Table, plot_style, render_png
from osf import Audit, ExplanationCase, render_frames
from osf.auditing.verdicts import MIN_CONCORDANCE
from rl_simulator import FEATURE_NAMES, write_text

_MAX_FEATURE_COUNT = 8


def write_report(audit: Audit, path: str | Path, command: str = "") -> Path:
    """Write the page of `audit` to `path`. `command` is shown as the way to reproduce it."""
    protocols = common.format_protocols(audit.estimates.agents)
    sections = {}
    for name, result in audit.parts.items():
        blocks = common.format_blocks(result)
        sections[name] = {
            "image": _to_data_uri(render_png(result.plot())),
            "tables": [block for block in blocks if isinstance(block, Table)],
            "notes": [
                block for block in blocks if isinstance(block, str) and block not in protocols
            ],
        }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cli"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    cases = audit.example.cases if audit.example else []
    states_figure = audit.values.plot_states()
    page = environment.get_template("audit.html").render(
        summary=audit.estimates,
        agent_colors=[plot_style.get_color(index) for index in range(len(audit.estimates.agents))],
        min_concordance=MIN_CONCORDANCE,
        states_image=states_figure and _to_data_uri(render_png(states_figure)),
        sections=sections,
        protocols=protocols,
        command=command,
        slider=cases and {"deltas": cases[0].deltas, "cases": [*map(_serialize_case, cases)]},
    )
    return write_text(path, page)


def _to_data_uri(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _encode_frame(frame: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "png")
    return _to_data_uri(buffer.getvalue())


def _serialize_case(case: ExplanationCase) -> dict[str, Any]:
    """Return the slider's data for the hold branch: Atari frames, or else the first features."""
    search, protocol = case.search, case.agent.protocol
    actions = [search.action] * len(search.gaps)
    entry = {
        "agent": case.agent.name,
        "action": case.action_name,
        "gaps": search.gaps,
        "stopReason": search.stop_reason,
    }
    if protocol.is_atari:
        frames = render_frames(case.agent, case.query, actions)
        return entry | {"frames": [_encode_frame(frame) for frame in frames]}
    states = case.replay_observations(actions).reshape(len(actions) + 1, -1)
    return entry | {
        "states": states[:, :_MAX_FEATURE_COUNT].tolist(),
        "features": FEATURE_NAMES.get(protocol.game),
    }
