import numpy as np
import pytest
from toys import make_table_agent

from diagnostics import evaluate, statistics
from q_agents import wrap_agent
from q_agents.robustness.attacks import Attack
from q_agents.robustness.policies import AttackedPolicy
from rl_simulator import Episode, InputError


def test_zero_radius_gives_the_clean_trajectories(sb3_mountain_car_agent, local_runner):
    result = evaluate(
        sb3_mountain_car_agent,
        attacks="pgd,pgd-strong",
        eps=0,
        certify=True,
        episodes=4,
        runner=local_runner,
    )
    assert result.rows.groupby("seed")["trace"].nunique().tolist() == [1] * 4
    assert result.summary["agents"][0]["certified_rate"] == 1


def test_score_interval_is_clipped_at_the_minimum_score(sb3_mountain_car_agent, local_runner):
    result = evaluate(
        sb3_mountain_car_agent.with_protocol(max_steps=100), episodes=3, seed=2, runner=local_runner
    )
    scores, (low, high) = result.rows["score"], result.summary["agents"][0]["mean_score_ci"]
    assert statistics.estimate_mean(scores).ci[0] < low == -100 < scores.mean() < high


def test_rates_and_scores_match_hand_computed_values(local_runner):
    """Q is linear in the one-hot state, so ε changes each Q-value margin by a known amount."""
    q = np.array([[3.0, 1, 0], [1.1, 1, 0], [3, 1, 0], [0.5, 1, 0]])
    # The lowest margin is 0.1 - 0.6ε in state 1 (zero at ε = 1/6), and 0.5 - 4.6ε in state 3.
    result = evaluate(
        make_table_agent(q),
        attacks="pgd-strong",
        eps=[0.1, 0.15, 0.2],
        certify=True,
        episodes=2,
        runner=local_runner,
    )
    tests = result.table.set_index(["test", "eps"])
    assert tests.loc["certified", "certified_rate"].tolist() == [1, 0.75, 0.5]
    assert tests.loc["pgd-strong", "flipped_rate"].tolist() == [0, 0.25, 0.5]
    assert tests.loc["pgd-strong", "mean_score"].tolist() == [5 * 1.25, 5 * 4.25, 5 * 6.25]
    assert result.plot().axes


def test_worst_case_takes_the_lowest_action_that_the_bounds_allow(local_runner):
    q = np.array([[1.0, 0.99, -9]] * 4)
    agent = evaluate(
        make_table_agent(q), eps=0.01, certify=True, episodes=2, runner=local_runner
    ).summary["agents"][0]
    assert (agent["mean_score"], agent["worst_case_score"]) == (5 * 4.25, 5 * 2.5)


def test_skipping_certified_states_changes_no_trajectory(sb3_mountain_car_agent, local_runner):
    def run_attack(skip_certified_states):
        policy = AttackedPolicy(Attack(0.004, "pgd-strong"), skip_certified_states)
        rows = local_runner.run(
            [(sb3_mountain_car_agent, Episode(policy, seed)) for seed in range(2)]
        )
        return [(row["trace"], row["flipped"]) for row in rows]

    assert run_attack(skip_certified_states=True) == run_attack(skip_certified_states=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attacks": "pgd"}, "needs gradients"),
        ({"certify": True}, "black-box"),
        ({"attacks": "pdg"}, "unknown attack"),
        ({"attacks": "noise", "eps": 3}, "Did you mean 3/255"),
        ({"eps": 0.1}, "without `attacks` or `certify`"),
    ],
)
def test_invalid_arguments_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(wrap_agent(lambda obs: np.tanh(obs[:, 2:]), "CartPole-v1"), **options)
