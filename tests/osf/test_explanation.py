"""`explain`, against independent values and a direct implementation of the definition."""

import numpy as np
import pytest
from PIL import Image
from toys import GAMMA, REWARDS, compute_ring_q_values, make_random_agent, make_table_agent

from osf import Explanations, explain
from osf.counterfactuals import Embedding
from rl_simulator import InputError, make_simulator


@pytest.fixture
def explain_mountain_car(sb3_mountain_car_agent, local_runner):
    return lambda **options: explain(sb3_mountain_car_agent, runner=local_runner, **options)


@pytest.fixture
def explain_ring(local_runner):
    agent = make_table_agent(compute_ring_q_values())
    return lambda **options: explain(agent, runner=local_runner, **options)


@pytest.mark.parametrize(
    ("state", "delta", "action", "hold_steps", "osf_state", "gap", "steps"),
    [
        ((-0.15, 0), 0.1, 0, 19, (-0.674364, -0.042738), 0.3068, (82, 77)),
        ((0, 0.001), 0.43, 0, 3, (-0.017999, -0.009499), 0.4328, (83, 82)),
        ((-0.13, -0.027), 0.5, 2, 3, (-0.218497, -0.030649), 0.5115, (72, 72)),
        ((-0.35, 0.008), 0.5, 0, 53, (-0.998692, 0.011114), 0.6464, (89, 93)),
        ((-0.5, 0.013), 0.5, 1, 5, (-0.439527, 0.011186), 0.5910, (100, 96)),
        ((-0.52, 0.013), 0.5, 2, 14, (-0.288392, 0.016032), 0.5354, (100, 100)),
    ],
)
@pytest.mark.usefixtures("data")
def test_the_papers_mountain_car_queries(
    explain_mountain_car, state, delta, action, hold_steps, osf_state, gap, steps
):
    (entry,) = explain_mountain_car(state=state, delta=delta).summary["agents"]
    assert (entry["action"], entry["hold_steps"]) == (action, hold_steps)
    assert entry["stop_reason"] == "gap"
    assert entry["osf_state"] == pytest.approx(osf_state, abs=1e-6)
    assert entry["gaps"][-1] == pytest.approx(gap, abs=1e-4)
    assert (entry["steps_after_policy"], entry["steps_after_hold"]) == steps
    assert entry["true_loss"] == pytest.approx((0.98 ** steps[0] - 0.98 ** steps[1]) / 0.02)


@pytest.mark.usefixtures("data")
def test_one_search_for_several_deltas_equals_separate_searches(explain_mountain_car):
    def get_holds(delta):
        return explain_mountain_car(state=(-0.15, 0), delta=delta).rows["hold_steps"].tolist()

    assert get_holds([0.5, 0, 0.02]) == get_holds(0.5) + get_holds(0) + get_holds(0.02)
    assert get_holds(0) == [1]


def test_with_exact_q_values_the_gap_is_the_next_steps_true_loss(explain_ring):
    (entry,) = explain_ring(step=0, delta=0).summary["agents"]
    assert entry["true_loss"] == entry["true_loss_next"] == 0
    horizon = entry["hold_steps"] + 1
    (longer,) = explain_ring(step=0, delta=99, horizon=horizon).summary["agents"]
    assert longer["true_loss_next"] == pytest.approx(GAMMA**horizon * entry["gaps"][-1], abs=1e-4)
    assert longer["stop_reason"] == "horizon"


@pytest.mark.parametrize(
    ("state", "expected"), [((0.45, 0.03), "hold ended"), ((-0.15, 0), "policy ended")]
)
def test_the_end_of_a_branch_stops_the_search(explain_mountain_car, state, expected):
    assert explain_mountain_car(state=state, delta=1e6).estimates.agents[0].stop_reason == expected


def compute_reference_gaps(agent, query, step_count):
    """Return the gaps, and whether the branches diverge. Each has its own simulator."""
    policy_sim, hold_sim = make_simulator(agent.protocol), make_simulator(agent.protocol)
    for sim in (policy_sim, hold_sim):
        sim.reset(query.seed)
        sim.replay(query.actions)

    q_function = agent.make_unbatched_q_function("cpu")  # As rollouts use, so the gaps are exact.

    def compute_q(sim):
        return q_function(sim.obs)

    action, gaps = int(compute_q(hold_sim).argmax()), []
    for _ in range(step_count):
        policy_sim.step(int(compute_q(policy_sim).argmax()))
        hold_sim.step(action)
        gaps.append(float(compute_q(policy_sim).max()) - float(compute_q(hold_sim)[action]))
    return gaps, policy_sim.history != hold_sim.history


@pytest.mark.parametrize(("game", "sticky"), [("MsPacman", 0.25), ("Qbert", 0), ("Tetris", 0)])
def test_atari_gaps_equal_the_definition(game, sticky, local_runner, tmp_path):
    agent = make_random_agent(game, seed=1, sticky=sticky, gamma=0.5)
    result = explain(agent, step=70, delta=9, horizon=25, repeats=3, seed=2, runner=local_runner)
    (entry,), (case,) = result.summary["agents"], result.cases
    expected, has_diverged = compute_reference_gaps(agent, case.query, len(entry["gaps"]))
    assert entry["gaps"] == expected and has_diverged
    assert len(entry.get("hold_steps_by_noise", [])) == (3 if sticky else 0)
    if sticky:
        with Image.open(result.save(tmp_path)[-1]) as gif:
            assert gif.n_frames == 26


def test_counterfactuals_are_near_states_with_another_action(explain_mountain_car):
    result = explain_mountain_car(state=(-0.5, 0.013), counterfactuals=3000)
    (case,) = result.cases
    sim, observations = case.agent.reference_simulator, []
    for state in (case.query, *(counterfactual.state for counterfactual in case.counterfactuals)):
        state.restore_state(sim)
        observations.append(sim.obs)
    with case.agent.inference_mode("cpu") as q_function:
        query, *others = Embedding()(q_function, np.array(observations), [])
    assert len(others) == 4 and all(other[0] != query[0] for other in others)
    expected = [np.linalg.norm(other[1:] - query[1:]) for other in others]
    assert [c.distance for c in case.counterfactuals] == pytest.approx(expected, rel=1e-3)
    assert np.abs(np.array(observations) - observations[0])[:, 0].max() < 0.2
    assert result.plot().axes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 20}, "has the steps 0 to 19"),
        ({"step": -1}, "`step` must be >= 0"),
        ({"delta": -0.1}, "`delta` must be finite and >= 0"),
        ({"step": 1, "auto": 1}, "only one of"),
    ],
)
def test_invalid_queries_are_refused(explain_ring, options, message):
    with pytest.raises(InputError, match=message):
        explain_ring(**options)


def test_a_hold_of_zero_steps_still_plots_the_following_steps(local_runner):
    agent = make_table_agent(np.eye(3)[[0, 1, 0, 1]])
    result = explain(agent, step=0, delta=0.5, runner=local_runner)
    (entry,), figure = result.estimates.agents, result.plot()
    assert (entry.hold_steps, entry.gaps, entry.stop_reason) == (0, [1], "gap")
    assert list(figure.axes[0].lines[0].get_ydata()) == [0, 1] * 6 + [0]
    assert "cannot be held" in figure.get_suptitle()


def test_a_stochastic_true_loss_is_a_mean_over_noise_seeds(local_runner, tmp_path):
    """The rewards have unit noise, so one rollout's loss is far from the expected loss."""
    agent = make_table_agent(compute_ring_q_values(), "NoisyRing-v0")
    result = explain(agent, step=0, delta=99, horizon=4, repeats=60, runner=local_runner)
    (entry,) = result.estimates.agents
    rewards = np.roll(REWARDS, -np.argmax(entry.query_state), axis=0)
    expected = (rewards.max(1) - rewards[:, entry.action]) @ GAMMA ** np.arange(4)
    mean, (low, high) = entry.true_loss
    assert mean == pytest.approx(result.rows["fixed_hold_loss"][1:].mean())
    assert low < expected < high and high - low < result.rows["true_loss"].std()
    assert result.summary["agents"][0]["true_loss_ci"] == [low, high]
    assert Explanations.load(result.save(tmp_path)[0]).estimates == result.estimates
