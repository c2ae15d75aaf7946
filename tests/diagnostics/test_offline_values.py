"""Offline estimates against exact tabular values and against the simulator."""

import gymnasium
import numpy as np
import pytest
import torch
from tabular_mdp import (
    GAMMA,
    LAYER_COUNT,
    LAYER_SIZE,
    REWARDS,
    STATE_COUNT,
    SUCCESSORS,
    compute_q_values,
    make_agent,
)

from diagnostics import check_values, check_values_offline
from diagnostics.values.lives import require_lost_lives
from diagnostics.values.transition_log import TransitionLog
from q_agents import load_agent
from rl_simulator import InputError, Protocol

EXACT = compute_q_values()
ORDER = np.argsort(-EXACT, axis=1, kind="stable")


def make_epsilon_greedy(epsilon):
    return epsilon / 4 + (1 - epsilon) * np.eye(4)[EXACT.argmax(1)]


def make_log(policy, episode_count=2000, seed=0):
    """Return a log of the tabular MDP in Minari's layout. Reward noise makes episodes distinct."""
    rng = np.random.default_rng(seed)
    states, actions = [rng.integers(LAYER_SIZE, size=episode_count)], []
    for _ in range(LAYER_COUNT):
        actions.append((policy[states[-1]].cumsum(1) > rng.random((episode_count, 1))).argmax(1))
        states.append(SUCCESSORS[states[-1], actions[-1]])
    states, actions = np.transpose(states), np.transpose(actions)
    return {
        "observations": states.ravel(),
        "actions": actions.ravel(),
        "rewards": REWARDS[states[:, :-1], actions].ravel() + rng.normal(0, 0.05, actions.size),
        "terminations": states[:, 1:].ravel() >= STATE_COUNT,
        "truncations": np.zeros(actions.size, bool),
    }


def compute_expected_regrets(policy):
    """Return each rank's regret under `policy`, weighted by its exact state distribution."""
    visits = np.zeros(len(EXACT))
    visits[:LAYER_SIZE] = 1 / LAYER_SIZE
    for state in range(STATE_COUNT):
        np.add.at(visits, SUCCESSORS[state], visits[state] * policy[state])
    by_rank = np.take_along_axis(compute_q_values(policy), ORDER, 1)
    return visits @ (by_rank[:, :1] - by_rank) / LAYER_COUNT


def assert_covers(estimate, expected, max_width):
    low, high = estimate.ci
    assert low <= expected <= high and high - low < max_width


def test_regrets_and_a_planted_bias_match_the_exact_values():
    policy = make_epsilon_greedy(0.2)
    (actual,) = check_values_offline(make_agent(EXACT + 0.5), make_log(policy)).estimates.agents
    for regret, expected in zip(actual.regrets, compute_expected_regrets(policy), strict=True):
        assert_covers(regret.true, expected, 0.1)
    assert_covers(actual.bias, 0.5, 0.02)
    assert actual.behavior_bias.ci[0] > 0.6  # Exploration lowers the return.


def test_the_intervals_cover_the_exact_regret_and_bias():
    policy, agent = make_epsilon_greedy(0.2), make_agent(EXACT)
    expected, hits = float(compute_expected_regrets(policy)[1]), []
    for seed in range(60):
        (actual,) = check_values_offline(agent, make_log(policy, 150, seed)).estimates.agents
        hits.append([actual.regrets[1].true.sign(expected) == 0, actual.bias.sign() == 0])
    assert np.mean(hits, axis=0).min() >= 0.9


def test_other_policies_need_their_action_probabilities():
    logits = np.exp(3 * EXACT)
    policy = logits / logits.sum(1, keepdims=True)
    log, agent = make_log(policy), make_agent(EXACT)
    with pytest.raises(InputError, match=r"not epsilon-greedy.*action_probabilities"):
        check_values_offline(agent, log)
    states = log["observations"].reshape(-1, LAYER_COUNT + 1)[:, :-1].ravel()
    log["action_probabilities"] = policy[states, log["actions"]]
    actual = check_values_offline(agent, log).estimates
    expected = compute_expected_regrets(policy)
    assert_covers(actual.agents[0].regrets[-1].true, expected[-1], 0.15)
    assert actual.agents[0].bias.value is None and "non-greedy" in actual.notes[0]
    with pytest.raises(InputError, match="inverse 'action_probabilities'"):
        check_values_offline(agent, log | {"action_probabilities": np.full(len(states), 0.25)})


def test_layouts_and_bare_q_functions_give_the_same_result(tmp_path):
    log = make_log(make_epsilon_greedy(0.3), 200)
    expected = check_values_offline(make_agent(EXACT), log).estimates.agents[0].regrets
    states = log["observations"].reshape(-1, LAYER_COUNT + 1)[:, :-1].ravel()
    columns = {name: array.astype(float)[:, None] for name, array in log.items()}
    np.savez(tmp_path / "log.npz", **columns | {"observations": np.eye(len(EXACT))[states]})
    module = torch.nn.Linear(*EXACT.shape, bias=False)
    module.load_state_dict({"weight": torch.tensor(EXACT.T)})
    for q, dataset in [
        (make_agent(EXACT), tmp_path / "log.npz"),
        (torch.nn.Sequential(module, torch.nn.Dropout()), tmp_path / "log.npz"),
        (lambda obs: np.float32(EXACT)[obs.astype(int)], log),
    ]:
        assert check_values_offline(q, dataset, gamma=GAMMA).estimates.agents[0].regrets == expected
    with pytest.raises(InputError, match="needs `gamma`"):
        check_values_offline(module, log)


@pytest.mark.parametrize(
    ("observation_count", "expected_returns", "expected_weights"),
    [
        (7, [1.5, 1, 1 + 0.5 + 0.25 * 60, 1 + 0.5 * 60], [0, 0, 0.25, 0.5]),
        (5, [1.5, 1, 1 + 0.5 * 40, 40], [0, 0, 0.5, 1]),
    ],
)
def test_returns_match_a_hand_computation(observation_count, expected_returns, expected_weights):
    """The first episode terminates, and the second is unfinished. Rewards are clipped."""
    flags = {"terminations": [0, 0, 1, 0, 0], "truncations": [0, 0, 1, 0, 0]}
    arrays = {"actions": [0] * 5, "rewards": [-7, 5, 3, 2, 9], "lives": [2, 2, 2, 1, 1], **flags}
    log = TransitionLog.load({"observations": np.zeros((observation_count, 1)), **arrays})
    protocol = Protocol(game="any", gamma=0.5, clip_rewards=True, life_terminal=True)
    actual = log.compute_returns(protocol, 10.0 * np.arange(observation_count))
    assert actual.returns[1:].tolist() == expected_returns and actual.returns[0] == -0.25
    assert actual.tail_weights[1:].tolist() == expected_weights
    log = TransitionLog.load({"observations": log.observations, **arrays, "lives": [2, 1, 1, 3, 3]})
    assert log.compute_returns(protocol, np.zeros(7)).returns[:3].tolist() == [-0.5, 1, 1]


def test_steps_near_a_truncation_are_left_out():
    """Every reward is 1, so the true value is 2. Bootstrapping from Q = 12 would hide the bias."""
    rng, length = np.random.default_rng(0), 30
    log = {
        "observations": rng.random((50 * length, 1)),
        "actions": rng.random(50 * length) < 0.1,
        "rewards": np.ones(50 * length),
        "terminations": np.zeros(50 * length),
        "truncations": np.arange(50 * length) % length == length - 1,
    }
    actual = check_values_offline(lambda obs: 0 * obs + [12, 0], log, gamma=0.5).estimates
    assert actual.agents[0].behavior_bias.value == pytest.approx(10, rel=0.025)
    assert actual.agents[0].used_steps == 50 * 28 and "first 28 steps" in actual.notes[0]
    with pytest.raises(InputError, match="truncated too early"):
        check_values_offline(lambda obs: 0 * obs + [12, 0], log, gamma=0.99)


def concatenate_logs(*logs):
    return {name: np.concatenate([log[name] for log in logs]) for name in logs[0]}


def make_state_dependent_log():
    policy = make_epsilon_greedy(0.1)
    policy[:LAYER_SIZE] = 0.25
    return make_log(policy, 300)


VALID_LOG = make_log(make_epsilon_greedy(0.3), 100)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (make_log(make_epsilon_greedy(0), 50), "every logged action is the greedy one"),
        (make_log(make_epsilon_greedy(0.02), 100), "each rank needs 20"),
        (make_state_dependent_log(), "rate of non-greedy actions varies"),
        (
            concatenate_logs(*(make_log(make_epsilon_greedy(e), 200) for e in (0.6, 0.1))),
            "varies with the position in the log",
        ),
        (VALID_LOG | {"actions": VALID_LOG["actions"] + 1}, "'actions' reaches 4"),
        (VALID_LOG | {"actions": VALID_LOG["actions"] / 2}, "integers from 0"),
        (VALID_LOG | {"rewards": VALID_LOG["rewards"][1:]}, r"'rewards' must have shape \(600,\)"),
        (VALID_LOG | {"observations": VALID_LOG["observations"][1:]}, "600 rows, or 700"),
        (VALID_LOG | {"rewards": np.full(600, np.nan)}, "'rewards' holds NaN"),
        ({name: array[:0] for name, array in VALID_LOG.items()}, "one action index per step"),
        ({name: VALID_LOG[name] for name in list(VALID_LOG)[:4]}, "no array 'truncations'"),
    ],
)
def test_an_unusable_log_is_refused_with_its_reason(log, message):
    with pytest.raises(InputError, match=message):
        check_values_offline(make_agent(EXACT), log)


def log_mountain_car(agent, epsilon, episode_count):
    """Log ε-greedy episodes with Gymnasium alone, all in step."""
    rng = np.random.default_rng(0)
    envs = [
        gymnasium.make("MountainCar-v0", disable_env_checker=True) for _ in range(episode_count)
    ]
    observations = [[env.reset(seed=seed)[0]] for seed, env in enumerate(envs)]
    steps, running = [[] for _ in envs], range(episode_count)
    while running:
        greedy = agent.q_values(np.array([observations[index][-1] for index in running])).argmax(1)
        for index, action in zip(running, greedy, strict=True):
            action = rng.integers(3) if rng.random() < epsilon else action
            observation, *outcome, _ = envs[index].step(action)
            observations[index].append(observation)
            steps[index].append((action, *outcome))
        running = [index for index in running if not any(steps[index][-1][2:])]
    names = ("actions", "rewards", "terminations", "truncations")
    log = dict(zip(names, np.concatenate(steps).T, strict=True))
    return log | {"observations": np.concatenate(observations)}


def test_the_estimates_agree_with_the_simulator_in_mountain_car(local_runner):
    agent = load_agent("vanilla", "MountainCar-v0")
    log = log_mountain_car(agent, epsilon=0.05, episode_count=400)
    (offline,) = check_values_offline(agent, log).estimates.agents
    (simulated,) = check_values(
        agent, states=100, episodes=40, noise=0.05, repeats=2, runner=local_runner
    ).estimates.agents
    pairs = [(a.true, b.true) for a, b in zip(offline.regrets, simulated.regrets, strict=True)]
    for logged, expected in [*pairs[1:], (offline.bias, simulated.bias)]:
        tolerance = np.hypot(np.ptp(logged.ci), np.ptp(expected.ci)) / 2
        assert abs(logged.value - expected.value) < tolerance < 0.6
    assert offline.regrets[2].true.sign() > 0 and offline.behavior_bias.ci[0] > simulated.bias.ci[1]


def test_an_atari_log_must_show_lost_lives():
    agent = load_agent("vanilla", "Breakout")
    sim, rng, steps = agent.reference_simulator, np.random.default_rng(0), []
    for seed in range(2):
        sim.reset(seed)
        while not sim.done_reason:
            obs, action = sim.obs, rng.integers(sim.n_actions)
            steps.append((obs, action, sim.step(action), sim.terminal, bool(sim.done_reason)))
    observations, actions, rewards, is_life_end, is_game_end = map(
        np.array, zip(*steps, strict=True)
    )
    arrays = {"observations": observations, "actions": actions, "rewards": rewards}
    arrays["truncations"] = np.zeros(len(actions))
    assert (is_life_end.sum(), is_game_end.sum()) == (10, 2)
    with pytest.raises(InputError, match="lost life"):
        check_values_offline(agent, arrays | {"terminations": is_game_end})
    log = TransitionLog.load(arrays | {"terminations": is_life_end})
    require_lost_lives(agent, log, observations)
