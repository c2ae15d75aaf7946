"""`substitution_curves(precision=...)` on real rollouts."""

import pandas as pd
import pytest
from gymnasium.wrappers import TimeLimit
from toys import REWARDS, Ring, compute_ring_q_values, make_table_agent

from diagnostics import Substitution, substitution_curves
from q_agents import load_agent
from rl_simulator import InputError, Runner
from rl_simulator.rollout.engine import Engine

RING_OPTIONS = {"omega": [0.25, 0.5, 1], "min_score": 0}


@pytest.fixture(scope="module")
def agent():
    return make_table_agent(compute_ring_q_values())


def test_the_default_reaches_its_precision_around_the_exact_areas(agent, local_runner):
    result = substitution_curves(agent, runner=local_runner, **RING_OPTIONS)
    summary = result.estimates
    second, worst = summary.agents[0].curves
    estimates = [second.auc, worst.auc, summary.agents[0].auc_gap]
    half_widths = [(high - low) / 2 for _, (low, high) in estimates]
    assert (summary.precision, summary.stop_reason) == (0.02, "precision")
    assert (
        0.015 < max(half_widths) == pytest.approx(summary.half_width) and summary.half_width <= 0.02
    )
    assert [value for value, _ in estimates] == pytest.approx([1 / 3, 1 / 2, 1 / 6], abs=0.02)
    assert 4 <= min(worst.episodes) < worst.episodes[2] <= summary.episodes
    assert summary.steps == 20 * len(result.rows) == 20 * sum(second.episodes + worst.episodes[1:])


def test_only_agents_share_seeds(agent, local_runner):
    other = make_table_agent(compute_ring_q_values() + 1, name="other")
    rows = substitution_curves([agent, other], seed=7, runner=local_runner, **RING_OPTIONS).rows
    assert not rows.duplicated(["agent", "seed"]).any()
    first_seeds = rows.groupby(["rank", "omega", "agent"])["seed"].min().unstack()
    assert first_seeds["other"].equals(first_seeds[agent.name])
    assert first_seeds.loc[("clean", 0), "other"] == 7


def test_a_spent_budget_is_reported(agent, local_runner, caplog):
    options = {"precision": 0.001, "budget": 5000, "runner": local_runner}
    summary = substitution_curves(agent, **options, **RING_OPTIONS).estimates
    assert (summary.precision_reached, summary.stop_reason) == (False, "budget")
    assert 4000 < summary.steps <= 5000 and summary.half_width > 0.001
    assert "budget of 5,000 steps ran out" in caplog.text


def test_an_agent_at_the_minimum_score_stops_after_20_clean_episodes(local_runner):
    agent = make_table_agent(-compute_ring_q_values())
    result = substitution_curves(agent, runner=local_runner, **RING_OPTIONS)
    assert result.estimates.stop_reason == "undefined"
    assert result.estimates.agents[0].curves[0].episodes == [20, 4, 4, 4]
    assert result.table["auc"].isna().all() and result.plot().axes


def test_a_drop_interval_is_clipped_at_the_minimum_score(local_runner):
    agent = load_agent("vanilla", "MountainCar-v0")
    result = substitution_curves(
        agent, ranks="worst", omega=[1], precision=0.5, runner=local_runner
    )
    value, (low, high) = result.estimates.agents[0].curves[0].drop[1]
    assert low < value == high == 1


def test_ranks_with_one_policy_share_their_episodes(local_runner):
    rewards = REWARDS[:, :2]
    agent = make_table_agent(rewards, lambda: TimeLimit(Ring(rewards), 20))
    result = substitution_curves(agent, ranks="2,random,worst", runner=local_runner, **RING_OPTIONS)
    assert result.estimates.agents[0].auc_gap == (0, (0, 0))
    assert result.estimates.steps == 20 * result.rows["seed"].nunique()


def test_an_interrupted_run_resumes_to_the_result_of_two_workers(tmp_path, monkeypatch):
    agent, options = load_agent("vanilla", "MountainCar-v0"), {"omega": [0.1], "precision": 0.007}
    expected = substitution_curves(agent, runner=Runner(workers=2), **options)
    assert len(expected.rows) > 30

    def raise_interrupt(done, total):
        if done > 12:  # The first stage has 12 episodes.
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        substitution_curves(
            agent, runner=Runner(1, out=tmp_path, progress=raise_interrupt), **options
        )
    job_counts, advance = [], Engine.advance
    monkeypatch.setattr(
        Engine,
        "advance",
        lambda self, jobs, *args: job_counts.append(len(jobs)) or advance(self, jobs, *args),
    )
    actual = substitution_curves(agent, runner=Runner(1, out=tmp_path), **options)
    assert 0 < sum(job_counts) < len(expected.rows) - 12
    assert actual.summary == expected.summary
    pd.testing.assert_frame_equal(actual.rows, expected.rows)
    assert Substitution.load(actual.save(tmp_path)[0]).summary == expected.summary


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": 0.1, "episodes": 5}, "cannot be combined"),
        ({"budget": 1000, "episodes": 5}, "cannot be combined"),
        ({"precision": 0}, "above 0"),
        ({"precision": float("nan")}, "above 0"),
        ({"precision": 2}, "Did you mean 0.02"),
        ({"budget": 0}, "`budget` must be at least 1"),
    ],
)
def test_invalid_arguments_raise_input_error(agent, options, message):
    with pytest.raises(InputError, match=message):
        substitution_curves(agent, **RING_OPTIONS, **options)
