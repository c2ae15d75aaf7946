"""Merged rollouts against independent rollouts, on the real emulator."""

from dataclasses import dataclass

import numpy as np
import pytest

from diagnostics import estimate_monte_carlo_return
from diagnostics.merged_rollouts import RandomActions, RolloutScheduler
from diagnostics.values.tasks import EpisodeReturnsTask, decode_array
from q_agents import load_agent
from rl_simulator import Task, make_policy_rng, select_epsilon_greedy_action, select_greedy_action


@dataclass(frozen=True)
class CompareReturnsTask(Task):
    """Measures every action's return at a step of a greedy episode, with and without merging."""

    step: int
    noise: float

    def run(self, sim):
        sim.reset(0)
        for _ in range(self.step):
            sim.step((yield from select_greedy_action(sim)))
        snapshot, scheduler = sim.snapshot(), RolloutScheduler(sim)
        branches = [(action, seed) for action in range(sim.n_actions) for seed in (1, 2)]
        rollouts = [
            scheduler.add_rollout(
                [action], RandomActions(seed, self.noise, sim.n_actions, self.step + 1), seed
            )
            for action, seed in branches
        ]
        yield from scheduler.finish_rollouts()
        separate = []
        for action, seed in branches:
            sim.restore(snapshot)
            sim.reseed(seed)
            rng = make_policy_rng(seed)
            separate.append(
                (yield from estimate_monte_carlo_return(sim, [action], self.noise, rng))
            )
        merged = [(rollout.discounted_return, rollout.simulated_steps) for rollout in rollouts]
        return {"merged": merged, "separate": separate}


@pytest.mark.parametrize(
    ("game", "protocol", "noise", "max_step_fraction"),
    [
        ("BankHeist", {"gamma": 0.9}, 0.03, 0.6),
        ("BankHeist", {"gamma": 0.9, "sticky": 0.25}, 0, 0.8),
        ("MountainCar-v0", {}, 0.1, 1),
    ],
)
def test_merging_saves_steps_and_changes_no_return(
    local_runner, game, protocol, noise, max_step_fraction
):
    agent = load_agent("vanilla", game, **protocol)
    results = local_runner.run([(agent, CompareReturnsTask(step, noise)) for step in (5, 30, 60)])
    merged, separate = (np.concatenate([r[k] for r in results]) for k in ("merged", "separate"))
    assert merged[:, 0].tolist() == separate[:, 0].tolist()
    assert len(set(merged[:, 0])) > 4
    assert merged[:, 1].sum() <= max_step_fraction * separate[:, 1].sum()


@dataclass(frozen=True)
class SeparateEpisodeReturnsTask(Task):
    """Measures the returns at one step of an ε-greedy episode, under its own random actions."""

    seed: int
    epsilon: float
    step: int

    def run(self, sim):
        sim.reset(self.seed)
        rng = make_policy_rng(self.seed)
        for _ in range(self.step):
            sim.step((yield from select_epsilon_greedy_action(sim, self.epsilon, rng)))
        snapshot, observation = sim.snapshot(), sim.obs.tolist()
        yield from select_epsilon_greedy_action(sim, self.epsilon, rng)  # The replaced action.
        rng_state, returns = rng.bit_generator.state, []
        for action in range(sim.n_actions):
            sim.restore(snapshot)
            rng.bit_generator.state = rng_state
            value, _ = yield from estimate_monte_carlo_return(sim, [action], self.epsilon, rng)
            returns.append([value])
        return {"observation": observation, "returns": returns}


@pytest.mark.parametrize(
    ("game", "protocol", "epsilon"),
    [
        ("Freeway", {"gamma": 0.92, "max_steps": 90}, 0.05),
        ("BankHeist", {"gamma": 0.85, "max_steps": 90}, 0.6),
        ("MountainCar-v0", {"max_steps": 90}, 0.05),
    ],
)
def test_rollouts_that_merge_into_their_episode_keep_their_returns(
    local_runner, game, protocol, epsilon
):
    """The horizon reaches past the time limit, where the episode ends and the rollouts go on."""
    agent = load_agent("vanilla", game, **protocol)
    (actual,) = local_runner.run([(agent, EpisodeReturnsTask(3, epsilon, 0.1, 1, epsilon))])
    states = actual["states"]
    expected = local_runner.run(
        [(agent, SeparateEpisodeReturnsTask(3, epsilon, state["step"])) for state in states]
    )
    assert len(states) > 4 and states[-1]["step"] < 90
    assert np.ptp([state["returns"] for state in states]) > 0
    for state, separate in zip(states, expected, strict=True):
        assert state["returns"] == separate["returns"]
        assert decode_array(state["observation"]).tolist() == separate["observation"]
