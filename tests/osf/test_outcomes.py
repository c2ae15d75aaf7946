"""Outcomes with shared prefixes and merged branches, against separate rollouts from the seed."""

import pytest
from toys import make_random_agent

from diagnostics import StateReference
from diagnostics.returns import get_return_horizon
from osf.search import SearchResult, SearchTask
from q_agents import load_agent
from rl_simulator import Simulator, make_simulator
from rl_simulator.rollout.engine import get_batch_size


def compute_reference_outcome(agent, sim, query, initial_actions):
    """Return the discounted return and the length of one rollout that shares nothing."""
    protocol, rewards = agent.protocol, []
    sim.reset(query.seed, query.state)
    sim.replay(query.actions)
    for step in range(get_return_horizon(protocol)):
        is_held = step < len(initial_actions)
        # The toy agents have ties, whose rounding depends on the batch size.
        obs = sim.obs[None].repeat(1 if protocol.is_atari else get_batch_size(sim), 0)
        action = initial_actions[step] if is_held else agent.q_values(obs)[0].argmax()
        rewards.append(protocol.transform_reward(sim.step(int(action))))
        if sim.terminal:
            break
    discounted_return = sum(reward * protocol.gamma**step for step, reward in enumerate(rewards))
    return pytest.approx(discounted_return, abs=1e-9), len(rewards)


def run_search(agent, query, horizon, lengths, runner):
    task = SearchTask(query, (1e9,), horizon, outcome_lengths=lengths)
    return SearchResult.model_validate(runner.run([(agent, task)])[0])


def check_outcomes(agent, query, search):
    sim = make_simulator(agent.protocol)
    for length, outcome in search.outcomes.items():
        expected = compute_reference_outcome(agent, sim, query, [search.action] * length)
        assert (outcome.discounted_return, outcome.steps) == expected, length


@pytest.mark.parametrize("sticky", [0, 0.25])
def test_merged_atari_outcomes_are_exact(sticky, local_runner, monkeypatch):
    agent = load_agent("vanilla", "Pong", gamma=0.95, sticky=sticky)
    query, actions = StateReference(0, (0,) * 10), []
    original_step = Simulator.step
    with monkeypatch.context() as patch:
        patch.setattr(Simulator, "step", lambda sim, a: actions.append(a) or original_step(sim, a))
        search = run_search(agent, query, 12, (10, 11, 12, 13, 14, 60), local_runner)
    check_outcomes(agent, query, search)
    assert len({outcome.discounted_return for outcome in search.outcomes.values()}) > 1
    assert len(set(search.policy_actions[:10])) > 1  # No hold is the policy's own trajectory.
    assert len(actions) < 0.6 * sum(outcome.steps for outcome in search.outcomes.values())


@pytest.mark.parametrize(
    ("game", "gamma", "state"),
    [
        ("CartPole-v1", 0.9, None),  # The longest holds end the episode.
        ("MountainCar-v0", 0.3, (-0.4, 0.0)),  # The trace is longer than the return horizon.
        ("NoisyRing-v0", 0.8, None),  # The rollouts pass the time limit.
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_vector_outcomes_are_exact(game, gamma, state, seed, local_runner):
    agent, query = make_random_agent(game, seed, gamma=gamma), StateReference(seed, state=state)
    search = run_search(agent, query, 15, (1, 2, 5, 14, 15, 16, 30), local_runner)
    assert len(search.outcomes) == 8
    check_outcomes(agent, query, search)
