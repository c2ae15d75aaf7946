"""`compare`, and hold lengths at equal loss."""

import numpy as np
import pytest
from toys import compute_ring_q_values, make_table_agent

from osf import compare
from osf.equal_loss import interpolate_hold_at_loss


def test_scale_changes_the_hold_at_one_delta_but_not_at_equal_loss(local_runner):
    q = compute_ring_q_values()
    agents = [make_table_agent(q, name="exact"), make_table_agent(8 * q, name="scaled")]
    deltas = [1.1 * 2.0**power for power in (1, -3, -2, -1, 0, 2, 3, 4, 5)]
    result = compare(agents, delta=deltas, queries=24, horizon=8, eps=1e-4, runner=local_runner)
    (exact, scaled), (pair,) = result.summary["agents"], result.summary["pairs"]
    assert result.rows.drop_duplicates("query")["source"].value_counts().tolist() == [12, 12]
    assert pair["action_agreement"] == 1 and pair["hold_steps_difference"] < 0
    assert pair["hold_difference_at_equal_loss"] == pytest.approx(0)
    assert result.summary["equal_loss"] > 0
    assert [point["mean_hold_steps"] for point in scaled["sweep"][3:]] == [
        point["mean_hold_steps"] for point in exact["sweep"][:-3]
    ]
    assert exact["perturbed_hold_shift"] == 0 and result.plot().axes


@pytest.mark.parametrize(("loss", "expected"), [(0.5, 1), (4, 6), (9, 8)])
def test_the_hold_at_a_loss_is_interpolated(loss, expected):
    assert interpolate_hold_at_loss(np.array([2.0, 4, 8]), np.array([1.0, 3, 5]), loss) == expected


def test_every_axis_and_line_is_labelled(local_runner):
    q = compute_ring_q_values()
    agents = [make_table_agent(q, name="exact"), make_table_agent(2 * q, name="scaled")]
    figure = compare(agents, delta=1, queries=6, horizon=8, eps=0.01, runner=local_runner).plot()
    assert all(ax.get_title() and ax.get_xlabel() and ax.get_ylabel() for ax in figure.axes)
    legends = [*figure.legends, *filter(None, (ax.get_legend() for ax in figure.axes))]
    labels = [text.get_text().partition(" (")[0] for legend in legends for text in legend.texts]
    assert labels == ["exact", "scaled", "equal loss"]
