"""The rollout engine in one process."""

from dataclasses import dataclass

import gymnasium
import pytest
from rollout_helpers import make_episode_work
from toys import make_random_agent

from diagnostics import evaluate
from diagnostics.substitution.policy import SubstitutionPolicy
from q_agents import Agent
from q_agents.robustness.attacks import Attack
from q_agents.robustness.policies import AttackedPolicy
from rl_simulator import Episode, Task
from rl_simulator.rollout.engine import Engine, Job


@dataclass(frozen=True)
class QValueTask(Task):
    """Returns the exact Q-values along a short trajectory."""

    seed: int

    def run(self, sim):
        sim.reset(self.seed)
        q_values = []
        for _ in range(2 + self.seed % 6):
            q_values.append((yield sim.obs).tolist())
            sim.step(self.seed % sim.n_actions)
        return {"q": q_values}


def test_the_engine_equals_a_plain_gymnasium_loop(sb3_mountain_car_agent, local_runner):
    env = gymnasium.make("MountainCar-v0")
    for seed, result in enumerate(local_runner.run(make_episode_work(sb3_mountain_car_agent, 5))):
        obs, score, is_done = env.reset(seed=seed)[0], 0, False
        while not is_done:
            obs, reward, *done_flags, _ = env.step(
                int(sb3_mountain_car_agent.q_values(obs[None]).argmax())
            )
            score, is_done = score + reward, any(done_flags)
        assert result["score"] == score


@pytest.mark.parametrize(
    ("game", "is_batched"), [("Pong", False), ("Pong", True), ("CartPole-v1", True)]
)
def test_q_values_do_not_depend_on_neighbours_or_order(game, is_batched, local_runner, monkeypatch):
    if is_batched:
        monkeypatch.setattr(Agent, "make_unbatched_q_function", lambda *_: None)
    agent = make_random_agent(game)
    work = [(agent, QValueTask(seed)) for seed in range(70 if game == "CartPole-v1" else 20)]
    expected = local_runner.run(work)
    assert local_runner.run(work[::-1]) == expected[::-1]
    assert [local_runner.run([job])[0] for job in work[::6]] == expected[::6]


def test_each_no_op_start_is_run_and_counted_once(local_runner):
    agent = make_random_agent("Pong", max_steps=30)
    short_run, long_run = (
        evaluate(agent, episodes=episode_count, runner=local_runner).summary
        for episode_count in (30, 100)
    )
    assert short_run["steps"] == long_run["steps"] == 900
    assert (
        1
        < long_run["agents"][0]["distinct_games"]
        == short_run["agents"][0]["distinct_games"]
        <= 30
    )


def test_the_inference_cache_changes_no_result(local_runner, monkeypatch):
    agents = [make_random_agent("BankHeist", seed=seed, max_steps=120) for seed in (0, 1)]
    work = [
        job for agent in agents for job in make_episode_work(agent, 3, SubstitutionPolicy(2, 0.1))
    ]
    with_cache = local_runner.run(work)
    monkeypatch.setattr(Engine, "_build_cache_key", lambda *_: None)
    assert local_runner.run(work) == with_cache


def test_an_engine_creates_only_the_simulators_that_its_batches_need():
    agent = make_random_agent("Pong", max_steps=3, noop_max=11)
    for policy, expected in (
        (SubstitutionPolicy(2, 0.5), 1),
        (AttackedPolicy(Attack(0.01)), Attack.batch_size),
    ):
        engine = Engine([agent], "cpu")
        jobs = [Job(seed, 0, Episode(policy, seed)) for seed in range(20)]
        results = engine.advance(jobs, has_more_jobs=False).results
        while len(results) < len(jobs):
            results += engine.advance([], has_more_jobs=False).results
        assert len(engine._simulator_pools[0]) == expected
