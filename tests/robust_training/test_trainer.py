"""The learner's updates."""

import csv

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from toys import GAMMA, compute_ring_q_values, make_random_agent
from training_helpers import SHORT_RUN, flatten_weights, make_config

from diagnostics import evaluate
from q_agents import load_agent
from rl_simulator import InputError
from robust_training import DivergedError, configure, train
from robust_training.plan import plan_run
from robust_training.sharding import count_shards
from robust_training.trainer import open_trainer


def test_it_learns_the_exact_values_of_a_small_mdp(tmp_path):
    settings = {
        "steps": 8000,
        "n_step": 1,
        "target_period": 40,
        "explore_end": 1,
        "learning_rate": 1e-2,
    }
    config = configure("Ring-v0", protocol={"gamma": GAMMA}, network={"hidden": [16]}, **settings)
    run = train(config, tmp_path)
    # The ring never ends, so a truncation mistaken for a terminal state would show here.
    assert run.agent.q_values(np.eye(4, dtype=np.float32)) == pytest.approx(
        compute_ring_q_values(), abs=0.1
    )
    assert run.agent.provenance["collapsed"] is None
    with run.curve.open() as file:
        assert [int(row["step"]) for row in csv.DictReader(file)][-1] == 8000


def test_l1_decay_shrinks_hidden_weights_by_its_rate(tmp_path):
    initial_agent = make_random_agent("CartPole-v1")
    config = configure(
        init=initial_agent, **SHORT_RUN, l1_decay=0.5, decay_to=1, learning_rate=1e-3
    )
    agent = train(
        config, tmp_path, init=initial_agent, loss=lambda batch: 0 * batch.td_loss()
    ).agent
    total = (300 * 2 // 16) * 1e-3 * 0.5  # Updates, rate and decay.
    (*before, old_head), (*after, new_head) = initial_agent.network.layers, agent.network.layers
    for old, new in zip(before, after, strict=True):
        expected = old.weight.sign() * (old.weight.abs() - total).relu()
        assert torch.allclose(new.weight, expected, atol=1e-6) and torch.equal(new.bias, old.bias)
    assert torch.equal(new_head.weight, old_head.weight)


def test_priorities_ignore_the_importance_weights_and_the_regulariser():
    priorities = []
    for method, beta in (("vanilla", 0), ("vanilla", 1), ("radial", 1)):
        config = make_config(
            method=method, importance_start=beta, ramp_start=0, ramp_end=0, eps=0.2
        )
        with open_trainer(plan_run(config, None, None, None)) as trainer:
            while trainer.steps < 90:
                trainer.run_iteration()
            trainer.replay.update_priorities(torch.arange(9), torch.arange(9.0))
            while not trainer.updates:
                trainer.run_iteration()
            priorities.append(trainer.replay.get_state()["priorities"].tolist())
    assert priorities[0] == priorities[1] == priorities[2] and len(set(priorities[0])) > 12


def test_weights_are_independent_of_the_worker_count_and_of_a_killed_worker(tmp_path):
    killed = []

    def kill_worker(step, total, score):
        if step == 240:
            workers = psutil.Process().children()
            killed.extend(worker for worker in workers if "popen_loky" in str(worker.cmdline()))
            for worker in killed:
                worker.kill()

    config = make_config("Pong", "radial", batch_size=128, steps=300, samples_per_step=3)
    serial = train(config, tmp_path / "serial").agent
    parallel = train(config, tmp_path / "parallel", workers=2, progress=kill_worker).agent
    assert count_shards(serial.network, config.batch_size) == 2
    assert killed and torch.equal(flatten_weights(serial), flatten_weights(parallel))


def test_fine_tuning_starts_from_an_imported_agent(sb3_mountain_car_agent, tmp_path):
    before = flatten_weights(sb3_mountain_car_agent).clone()
    run = train(
        configure(init=sb3_mountain_car_agent, method="radial", learning_rate=1e-9, **SHORT_RUN),
        tmp_path,
        init=sb3_mountain_car_agent,
    )
    assert (
        run.agent.protocol == sb3_mountain_car_agent.protocol
        and run.agent.provenance["score"] > -115
    )
    assert torch.equal(flatten_weights(sb3_mountain_car_agent), before) and not torch.equal(
        flatten_weights(run.agent), before
    )


def test_divergence_stops_the_run_and_leaves_no_agent(tmp_path):
    with pytest.raises(DivergedError, match="not finite"):
        train(make_config(), tmp_path, loss=lambda batch: batch.td_loss() / 0)
    with pytest.raises(InputError, match="unfinished"):
        load_agent(tmp_path)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("reward", [np.nan, np.inf, 1e39])
def test_a_non_finite_reward_is_reported(tmp_path, reward):
    def make_env():
        return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: reward)

    with pytest.raises(InputError, match="reward"):
        train(make_config(), tmp_path, env=make_env)


def test_robust_training_certifies_more_actions_than_its_control(tmp_path, local_runner):
    base, rates = load_agent("vanilla", "MountainCar-v0"), {}
    settings = SHORT_RUN | {"steps": 1600, "batch_size": 32, "samples_per_step": 8, "envs": 8}
    for method in ("vanilla", "sa-dqn", "radial"):
        config = configure(method=method, init=base, **settings)
        agent = train(config, tmp_path / method, init=base).agent
        result = evaluate(agent, certify=True, eps=config.eps, episodes=3, runner=local_runner)
        rates[method] = result.summary["agents"][0]["certified_rate"]
    assert min(rates["sa-dqn"], rates["radial"]) > rates["vanilla"] + 0.1
