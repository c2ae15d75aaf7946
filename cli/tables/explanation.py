"""The table and notes of `diag osf explain`."""

from cli.tables.common import Blocks, format_protocols, format_value
from diagnostics import Table
from osf.summary import ExplanationsSummary, ExplanationSummary
from rl_simulator import InputError

_MAX_PRINTED_FEATURES = 16


def format_result(summary: ExplanationsSummary) -> Blocks:
    """Format one row for each agent, query and δ, followed by the details of each."""
    rows = [
        [
            entry.agent,
            str(entry.step),
            f"{entry.delta:g}",
            entry.action_name,
            str(entry.hold_steps),
            format_value(entry.policy_switches, ".0f"),
            entry.stop_reason,
            format_value(entry.true_loss, ".4f"),
            format_value(entry.true_loss_next, ".4f"),
        ]
        for entry in summary.agents
    ]
    columns = ["agent", "step", "δ", "action", "hold n", "policy switches", "stop reason"]
    columns += ["true loss at n", "at n + 1"]
    blocks: Blocks = [Table(f"Outcome-based semifactuals in {summary.game}", columns, rows)]
    blocks += [line for entry in summary.agents for line in _format_details(entry)]
    if any(entry.hold_steps_by_noise for entry in summary.agents):
        blocks.append(
            "n is found under the episode's own noise. The true loss is the mean, over the other "
            "noise seeds, of holding for that n."
        )
    for protocol in dict.fromkeys(entry.protocol for entry in summary.agents):
        try:
            protocol.validate_return_settings()
        except InputError as error:
            blocks.append(f"The true loss is undefined: {error}")
    return [*blocks, *format_protocols(summary.agents)]


def _format_details(entry: ExplanationSummary) -> list[str]:
    state = entry.osf_state or []
    if len(state) > _MAX_PRINTED_FEATURES:
        state = []
    details = {
        "gaps": " ".join(format_value(gap, ".4f") for gap in entry.gaps),
        "OSF state": ", ".join(format_value(value, ".6f") for value in state),
        "n under each noise seed": " ".join(map(str, entry.hold_steps_by_noise or ())),
        "counterfactuals": "; ".join(
            f"{c.action_name} at distance {c.distance:.3g}" for c in entry.counterfactuals
        ),
    }
    lines = [f"{entry.agent}, step {entry.step}, δ = {entry.delta:g}:"]
    lines += [f"  {label}: {text}" for label, text in details.items() if text]
    if not entry.hold_steps and entry.stop_reason == "gap":
        lines.append(
            "  The first gap is above δ, so the OSF state is the query itself. "
            "Use a larger --delta, or --auto to find a state with a longer hold."
        )
    return lines
