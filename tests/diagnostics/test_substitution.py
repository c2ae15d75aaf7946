import numpy as np
import pytest
from q_tables import swap_second_and_worst
from toys import EQUIVALENT_ACTION_REWARDS, REWARDS, compute_ring_q_values, make_table_agent

from diagnostics import substitution_curves, to_json
from diagnostics.ranking import rank_actions
from rl_simulator import InputError

# Per cycle of the ring, the best actions earn 7.5, the second-best 2.5, and the worst 0.
RING_OPTIONS = {"omega": [0.5, 1], "min_score": 0, "episodes": 100}


@pytest.mark.usefixtures("data")
def test_mountain_car_curves_equal_an_independent_implementation(
    sb3_mountain_car_agent, local_runner
):
    omega = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 1]
    (agent,) = substitution_curves(
        sb3_mountain_car_agent, omega=omega, episodes=200, runner=local_runner
    ).summary["agents"]
    second, worst = agent["curves"]
    assert second["drop"] == pytest.approx([0, 0.356, 0.791, 0.943, 0.987, 0.999, 1, 1], abs=0.06)
    assert worst["drop"] == pytest.approx([0, 0.771, 0.990, 1, 1, 1, 1, 1], abs=0.06)
    assert second["auc_ci"][0] < 0.858 < second["auc_ci"][1]
    assert worst["auc_ci"][0] < 0.926 < worst["auc_ci"][1]
    assert second["actual_rate"] == pytest.approx(omega, abs=0.01)
    assert (agent["verdict"], agent["min_score"], worst["capped"][-1]) == ("ordered", -200, 200)


def test_swapped_ranks_invert_the_verdict_by_the_expected_area(local_runner):
    agents = [
        make_table_agent(compute_ring_q_values(), name="exact"),
        make_table_agent(swap_second_and_worst(compute_ring_q_values()), name="swapped"),
    ]
    result = substitution_curves(agents, tau=0.1, runner=local_runner, **RING_OPTIONS)
    exact, swapped = result.summary["agents"]
    assert (exact["verdict"], swapped["verdict"]) == ("ordered", "inverted")
    assert exact["clean_score"] == 5 * REWARDS.max(1).sum()
    assert [curve["drop"][-1] for curve in exact["curves"]] == pytest.approx([2 / 3, 1])
    assert result.table["auc"].tolist() == pytest.approx([1 / 3, 1 / 2, 1 / 2, 1 / 3], abs=0.015)
    assert swapped["auc_gap"] == pytest.approx(-1 / 6, abs=0.01)
    pairs = {(d["upper"], d["lower"]): d["dominates"] for d in result.summary["domination"]}
    assert pairs == {
        ("exact:worst", "exact:2"): True,
        ("swapped:2", "exact:2"): True,
        ("exact:worst", "swapped:worst"): True,
        ("swapped:2", "swapped:worst"): True,
    }
    assert (
        not substitution_curves(agents, tau=0.2, runner=local_runner, **RING_OPTIONS)
        .domination["dominates"]
        .any()
    )


def test_distinct_skips_an_action_equivalent_to_the_greedy_one(local_runner):
    agent = make_table_agent(
        compute_ring_q_values(EQUIVALENT_ACTION_REWARDS), "EquivalentActionRing-v0"
    )
    unmerged, merged = (
        substitution_curves(
            agent,
            ranks=[2],
            omega=[1],
            min_score=0,
            episodes=3,
            distinct=distinct,
            runner=local_runner,
        )
        for distinct in (False, True)
    )
    assert (unmerged.curves["drop"].tolist(), merged.curves["drop"].tolist()) == ([0, 0], [0, 1])


def test_a_random_action_costs_the_mean_of_the_non_greedy_actions(local_runner):
    agent = make_table_agent(compute_ring_q_values())
    result = substitution_curves(agent, ranks="worst,Random,2", runner=local_runner, **RING_OPTIONS)
    assert result.table["rank"].tolist() == [2, "random", "worst"]
    curve = result.estimates.agents[0].curves[1]
    assert [drop.value for drop in curve.drop] == pytest.approx([0, 5 / 12, 5 / 6], abs=0.03)
    assert curve.actual_rate == pytest.approx([0, 0.5, 1], abs=0.03)
    assert curve.distinct_games[-1] > 50 and len(result.estimates.domination) == 3


@pytest.mark.parametrize(("distinct", "expected"), [(False, 0.5), (True, 1)])
def test_distinct_excludes_equivalent_actions_from_the_random_draw(
    distinct, expected, local_runner
):
    q_values = compute_ring_q_values(EQUIVALENT_ACTION_REWARDS)
    agent = make_table_agent(q_values, "EquivalentActionRing-v0")
    options = {"omega": [1], "min_score": 0, "episodes": 40, "runner": local_runner}
    result = substitution_curves(agent, ranks="random", distinct=distinct, **options)
    assert result.curves["drop"].tolist() == pytest.approx([0, expected], abs=0.05)


def test_curves_are_undefined_at_the_minimum_score(local_runner):
    result = substitution_curves(
        make_table_agent(-compute_ring_q_values()), runner=local_runner, **RING_OPTIONS
    )
    (agent,) = result.summary["agents"]
    assert agent["verdict"] is None and "not above the minimum score" in agent["sentence"]
    assert agent["curves"][0]["auc"] is None and "NaN" not in to_json(result.summary)
    assert result.plot().axes


def test_one_episode_is_inconclusive(local_runner):
    result = substitution_curves(
        make_table_agent(compute_ring_q_values()),
        runner=local_runner,
        **RING_OPTIONS | {"episodes": 1},
    )
    assert result.summary["agents"][0]["verdict"] == "inconclusive"


def test_ties_go_to_the_lower_index():
    assert rank_actions(np.array([1.0, 2, 2, 1])) == [1, 2, 0, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_score": None}, "`min_score`"),
        ({"ranks": "2,4"}, "no rank '4' among this agent's 3 actions. Use 2 to 3"),
        ({"ranks": "wrost"}, "Did you mean worst"),
        ({"omega": [10]}, "Did you mean 0.1"),
        ({"omega": [0]}, "above 0"),
        ({"episodes": 0}, "episodes"),
    ],
)
def test_invalid_arguments_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        substitution_curves(make_table_agent(compute_ring_q_values()), **RING_OPTIONS | options)


def test_different_protocols_are_rejected():
    agent = make_table_agent(compute_ring_q_values())
    with pytest.raises(InputError, match=r"max_steps \(20 and 8\)"):
        substitution_curves([agent, agent.with_protocol(max_steps=8)], **RING_OPTIONS)
