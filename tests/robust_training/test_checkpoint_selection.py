"""The evaluation of checkpoints and of the final agent."""

import numpy as np
import pytest
from toys import make_random_agent
from training_helpers import SHORT_RUN, make_config

from diagnostics import evaluate
from q_agents import Agent, load_agent
from rl_simulator import InputError
from robust_training import checkpoint_selection, configure, train
from robust_training.evaluation import (
    detect_collapse,
    evaluate_final_policy,
    evaluate_greedy_policy,
)


def test_the_best_candidate_is_kept_and_scored_on_other_seeds(tmp_path, local_runner):
    def negate_td_loss(batch):
        return -batch.td_loss()

    initial_agent = load_agent("vanilla", "MountainCar-v0")
    selection = {"candidates": 5, "candidate_spacing": 0.2, "ramp_end": 0.1}
    config = configure(init=initial_agent, **SHORT_RUN, **selection, learning_rate=0.01)
    agent = train(config, tmp_path, init=initial_agent, loss=negate_td_loss).agent
    steps, scores = zip(*agent.provenance["candidates"], strict=True)
    assert steps == (81, 162, 240, 321, 400) and scores[-1] < max(scores)
    selection_scores, final_scores = (
        [
            row["score"]
            for row in evaluate_greedy_policy(agent, range(first, first + 2), local_runner)
        ]
        for first in (10**6, 0)
    )
    assert (np.mean(selection_scores), final_scores) == (max(scores), agent.provenance["scores"])


def test_candidate_attack_averages_the_clean_and_the_attacked_score(tmp_path, local_runner):
    initial_agent = load_agent("vanilla", "MountainCar-v0")
    selection = {"candidates": 2, "candidate_attack": True, "eps": 0.05}
    config = configure(init=initial_agent, **SHORT_RUN, **selection, learning_rate=1e-6)
    agent = train(config, tmp_path, init=initial_agent).agent
    (scores,) = evaluate(
        agent, attacks="pgd", eps=0.05, episodes=2, seed=10**6, runner=local_runner
    ).summary["agents"]
    assert scores["mean_score"] < scores["clean_score"]
    best_score = max(score for _, score in agent.provenance["candidates"])
    assert best_score == (scores["mean_score"] + scores["clean_score"]) / 2


def test_the_idle_limit_applies_to_training_only(tmp_path):
    run = train(make_config("Pong", idle_limit=5, steps=60), tmp_path)
    assert run.curve.read_text().splitlines()[-1].startswith("60,12,")
    assert run.agent.protocol.stall_steps == 3000


def test_candidates_are_scored_without_the_idle_limit(tmp_path, monkeypatch):
    stall_limits = []

    def record_protocol(agent, seeds, runner):
        stall_limits.append(agent.protocol.stall_steps)
        return [{"score": 0.0}]

    monkeypatch.setattr(checkpoint_selection, "evaluate_greedy_policy", record_protocol)
    settings = {"idle_limit": 5, "steps": 60, "candidates": 2, "candidate_spacing": 0.5}
    config = make_config("Pong", protocol={"max_steps": 50}, **settings)
    provenance = train(config, tmp_path).agent.provenance
    assert stall_limits == [3000, 3000]
    assert len(provenance["held_out_scores"]) == config.final_episodes


def test_no_candidate_predates_the_full_radius():
    with pytest.raises(InputError, match="before 'ramp_end'"):
        make_config(method="radial", candidates=20)


def test_a_collapse_is_detected(sb3_mountain_car_agent, local_runner):
    assert (
        detect_collapse(-5, [-20, 19], min_score=-21) == "it scores -5.0 after having reached 19.0"
    )
    assert detect_collapse(0, [-20, 19], min_score=-21) is None
    untrained = Agent(make_random_agent("MountainCar-v0").network, sb3_mountain_car_agent.protocol)
    assert (
        "after having reached"
        in evaluate_final_policy(untrained, 3, sb3_mountain_car_agent, [], local_runner)[
            "collapsed"
        ]
    )
    assert (
        evaluate_final_policy(sb3_mountain_car_agent, 3, sb3_mountain_car_agent, [], local_runner)[
            "collapsed"
        ]
        is None
    )


def test_a_score_from_another_protocol_is_no_collapse(local_runner):
    base = load_agent("vanilla", "MountainCar-v0")
    harder = base.with_protocol(max_steps=130, env_kwargs={"goal_velocity": 1.0})
    assert base.provenance["score"] > -125  # No car reaches that velocity, so `harder` scores -130.
    for init in (base, harder):
        result = evaluate_final_policy(harder, 2, init, [], local_runner)
        assert (result["score"], result["collapsed"]) == (-130, None)
