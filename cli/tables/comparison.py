"""The tables of `diag osf compare`."""

from cli.tables.common import Blocks, build_agent_table, format_protocols
from diagnostics import Table
from osf.summary import ComparisonSummary
from rl_simulator import format_eps


def format_result(summary: ComparisonSummary) -> Blocks:
    """Format the headline estimates, the paired differences and the δ sweep."""
    loss = summary.equal_loss
    at_equal_loss = "at equal true loss" + (f" ({loss:.3g})" if loss else "")
    under_attack = f"under {summary.perturbation} at {format_eps(summary.eps)}"
    agent_rows = {
        "mean hold length (steps)": (lambda a: a.mean_hold_steps, ".1f"),
        "holds of 0 steps": (lambda a: a.zero_share, ".0%"),
        "true loss": (lambda a: a.true_loss, ".3f"),
        f"hold {at_equal_loss}": (lambda a: a.hold_steps_at_equal_loss, ".1f"),
        "Spearman's ρ of gap and true loss": (lambda a: a.gap_loss_correlation, ".2f"),
        f"hold change {under_attack} (steps)": (lambda a: a.perturbed_hold_shift, ".1f"),
        f"action changes {under_attack}": (lambda a: a.perturbed_action_changed, ".0%"),
    }
    title = f"{summary.game}: {summary.queries} shared queries, δ = {summary.delta:g}"
    blocks: Blocks = [build_agent_table(title, summary.agents, agent_rows)]
    if summary.pairs:
        pair_rows = {
            "same action held": (lambda p: p.action_agreement, ".0%"),
            "hold length difference": (lambda p: p.hold_steps_difference, "+.1f"),
            "true loss difference": (lambda p: p.true_loss_difference, "+.3f"),
            f"hold difference {at_equal_loss}": (lambda p: p.hold_difference_at_equal_loss, "+.1f"),
        }
        title = f"Paired with {summary.pairs[0].baseline}"
        blocks.append(build_agent_table(title, summary.pairs, pair_rows))
    sweep_rows = [
        [
            agent.agent,
            f"{point.delta:g}",
            point.mean_hold_steps.format(".1f"),
            point.zero_share.format(".0%"),
            point.true_loss.format(),
        ]
        for agent in summary.agents
        for point in agent.sweep
    ]
    columns = ["agent", "δ", "mean hold length", "holds of 0 steps", "true loss"]
    blocks.append(Table("δ sweep", columns, sweep_rows))
    if loss is None:
        blocks.append("Equal loss is undefined: an agent has no loss over this sweep. Increase δ.")
    if any(agent.gap_loss_correlation.value is None for agent in summary.agents):
        blocks.append(
            "ρ is undefined where the holds of two or more steps do not vary in gap or loss."
        )
    return [*blocks, *format_protocols(summary.agents)]
