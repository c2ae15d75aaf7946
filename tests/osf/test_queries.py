"""The automatic selection of queries."""

import numpy as np
import pytest
from toys import make_table_agent

from osf import explain
from osf.queries import QueryScore, select_candidate_steps, select_top_k_separated
from q_agents import load_agent


def test_a_candidate_starts_a_run_of_switches_between_near_ties():
    decisive, tied = [[1, 0], [0, 1]], [[1, 0.99], [0.99, 1]]
    q = np.array(decisive * 2 + tied * 2 + decisive * 4)
    assert select_candidate_steps(q, delta=0.05, horizon=99, count=2) == [3, 8]
    assert select_candidate_steps(q, delta=0.05, horizon=99, count=1) == [3]


def test_selected_queries_lie_outside_each_others_holds():
    steps = [0, 30, 45, 60, 100]
    scores = [QueryScore(True, *score) for score in [(1, 2), (9, 20), (8, 9), (7, 9), (0, 0)]]
    assert select_top_k_separated(steps, scores, 3) == [1, 3, 0]
    assert select_top_k_separated(steps, scores, 5) == [1, 3, 0, 4, 2]


def test_auto_finds_the_switches_that_one_action_replaces(local_runner):
    """Action 0 is within δ of the best in the ring's first three states, and fails in the last."""
    q = np.array([[1, 0, 0], [0.99, 1, 0], [0.99, 0, 1], [-9, 1, 0]])
    (entry,) = explain(make_table_agent(q), delta=0.05, runner=local_runner).estimates.agents
    assert (entry.action, entry.hold_steps, entry.policy_switches) == (0, 2, 1)
    assert entry.query_state == [1, 0, 0, 0] and entry.stop_reason == "gap"


@pytest.mark.parametrize("name", ["vanilla", "radial"])
def test_default_queries_of_bundled_agents_have_a_hold(name, local_runner):
    (entry,) = explain(load_agent(name, "MountainCar-v0"), runner=local_runner).estimates.agents
    assert entry.hold_steps > 1 and entry.policy_switches > 0
