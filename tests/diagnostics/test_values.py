import functools

import gymnasium
import numpy as np
import pytest
from q_tables import swap_second_and_worst
from toys import EQUIVALENT_ACTION_REWARDS, compute_ring_q_values, make_table_agent

from diagnostics import check_values, sample_on_policy_states
from diagnostics.values.state_table import summarize_agent_values
from q_agents import wrap_agent
from rl_simulator import InputError


def measure_table_agent(q, local_runner, game="Ring-v0", states=30, **options):
    result = check_values(make_table_agent(q, game), states=states, runner=local_runner, **options)
    return result.summary["agents"][0]


def test_the_true_q_has_no_bias_and_the_true_order(local_runner):
    """The ring is truncated at 20 steps, so this also shows that truncation is not terminal."""
    actual = measure_table_agent(compute_ring_q_values(), local_runner)
    assert actual["bias"] == pytest.approx(0, abs=1e-3)
    assert (actual["kendall_tau"], actual["worst_beats_second"], actual["twin_rate"]) == (1, 0, 0)
    assert actual["action_gap"] == pytest.approx(actual["true_action_gap"], abs=1e-4)
    assert [r["true"] for r in actual["regrets"]] == pytest.approx(
        [r["predicted"] for r in actual["regrets"]], abs=1e-4
    )


def test_planted_overestimation_is_measured_at_its_size(local_runner):
    actual = measure_table_agent(compute_ring_q_values() + 2.5, local_runner)
    assert actual["bias_ci"] == pytest.approx([2.5, 2.5], abs=1e-3) and actual["kendall_tau"] == 1


def test_a_planted_swap_is_measured_at_its_size(local_runner):
    exact, actual = (
        measure_table_agent(compute_ring_q_values(), local_runner),
        measure_table_agent(swap_second_and_worst(compute_ring_q_values()), local_runner),
    )
    assert actual["kendall_tau"] == pytest.approx(1 / 3) and actual["worst_beats_second"] == 1
    assert actual["second_over_worst"] == pytest.approx(-exact["second_over_worst"])
    assert actual["bias"] == pytest.approx(0, abs=1e-3)


def test_equivalent_actions_are_counted(local_runner):
    assert (
        measure_table_agent(
            compute_ring_q_values(EQUIVALENT_ACTION_REWARDS),
            local_runner,
            "EquivalentActionRing-v0",
        )["twin_rate"]
        == 1
    )


def test_shared_noise_is_averaged_out_and_its_fraction_is_reported(local_runner):
    actual = measure_table_agent(compute_ring_q_values(), local_runner, "NoisyRing-v0", repeats=4)
    # Later noise cancels between the actions. The first step's has a variance of 1 / repeats.
    spread = np.var(compute_ring_q_values(), axis=1, ddof=1).mean()
    assert actual["noise_share"] == pytest.approx(0.25 / (spread + 0.25), abs=0.08)
    assert actual["bias_ci"][0] < 0 < actual["bias_ci"][1]


def test_rank_changes_within_the_ball(local_runner):
    q = compute_ring_q_values() - compute_ring_q_values().mean(1, keepdims=True)
    small_eps, large_eps = (
        measure_table_agent(q, local_runner, eps=1e-3),
        measure_table_agent(q, local_runner, eps=0.9),
    )
    assert [small_eps[f"{rank}_changes"] for rank in ("best", "second", "worst")] == [0, 0, 0]
    assert (
        large_eps["best_changes"] == large_eps["worst_changes"] == 1
        and large_eps["second_changes"] > 0.5
    )


def test_mountain_car_returns_are_whole_numbers_of_steps(sb3_mountain_car_agent, local_runner):
    rows = check_values(sb3_mountain_car_agent, states=10, runner=local_runner).rows
    steps = np.log(1 + rows["greedy_return"] * 0.02) / np.log(0.98)
    assert steps.tolist() == pytest.approx(steps.round().tolist())
    assert (steps + rows["step"]).between(80, 125).all()


def test_states_are_uniform_over_the_episode_steps(local_runner):
    (states,) = sample_on_policy_states(
        [make_table_agent(compute_ring_q_values())], [4000], range(2), local_runner
    )
    counts = np.bincount([20 * state.seed + len(state.actions) for state in states])
    assert len(counts) == 40 and counts.min() > 65


def test_an_unknown_discount_is_an_input_error():
    with pytest.raises(InputError, match="gamma"):
        check_values(wrap_agent(lambda obs: obs[:, :3], "Ring-v0"))


def test_few_states_give_no_negative_interval_for_a_predicted_regret(local_runner):
    rows = check_values(
        make_table_agent(compute_ring_q_values()), states=3, runner=local_runner
    ).rows
    rows = rows.assign(cluster=[0, 1, 2], q_1=5.0, q_2=[5.0, 5.0, 2.0])
    second = summarize_agent_values(make_table_agent(compute_ring_q_values()), rows).regrets[1]
    assert (second.predicted.value, second.predicted.ci[0]) == (1, 0)


@pytest.mark.parametrize("game", ["Ring-v0", "NoisyRing-v0"])
def test_random_actions_do_not_change_the_bias(local_runner, game):
    """Random actions at this rate would lower the return by about 6."""
    greedy, random = (
        measure_table_agent(
            compute_ring_q_values(), local_runner, game, states=8, repeats=2, noise=noise
        )
        for noise in (0, 0.5)
    )
    assert random["bias"] == pytest.approx(greedy["bias"], abs=1e-9)
    assert random["bias"] == pytest.approx(0, abs=2)


class RouteEnv(gymnasium.Env):
    """A deterministic task of ten steps. The seed selects one of `route_count` trajectories."""

    observation_space = gymnasium.spaces.Box(0, 10, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, route_count=2):
        self.route_count = route_count

    def reset(self, *, seed=None, options=None):
        self.route, self.step_count = seed % self.route_count, 0
        return np.float32([self.route, 0]), {}

    def step(self, action):
        self.step_count += 1
        obs = np.float32([self.route, self.step_count])
        return obs, float(self.route + 1), self.step_count == 10, False, {}


def check_routes(runner, route_count):
    make_env = functools.partial(RouteEnv, route_count)
    agent = wrap_agent(lambda obs: 0 * obs, make_env, gamma=1.0)
    return check_values(agent, states=60, episodes=20, runner=runner)


def test_states_of_repeated_trajectories_are_resampled_together(local_runner):
    """The two trajectories have mean returns of 5.5 and 11, and the interval must span both."""
    result = check_routes(local_runner, route_count=2)
    assert result.rows.groupby(result.rows["seed"] % 2)["cluster"].nunique().tolist() == [1, 1]
    low, high = result.summary["agents"][0]["mean_return_ci"]
    assert low < 5.5 and high > 11


def test_states_of_the_only_trajectory_are_independent_draws(local_runner):
    """Returns are uniform on 1 to 10, so the mean of 60 has a standard error of 0.37."""
    low, high = check_routes(local_runner, route_count=1).summary["agents"][0]["mean_return_ci"]
    assert high - low == pytest.approx(4 * 0.37, rel=0.35)
