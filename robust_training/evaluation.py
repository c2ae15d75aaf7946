"""Greedy evaluation of a trained agent: its scores, and whether it has collapsed."""

import statistics
from dataclasses import replace
from typing import Any

from q_agents import Agent
from q_agents.robustness.attacks import Attack
from q_agents.robustness.policies import AttackedPolicy
from rl_simulator import Episode, GreedyPolicy, Runner, TaskResult
from rl_simulator.utils.parsing import format_number

_MIN_EPISODES_FOR_PEAK = 20
"""Earlier rows of the learning curve average too few episodes to count as a peak score."""
_HELD_OUT_SEEDS = range(50_000, 50_010)
_HELD_OUT_STICKY = 0.25


def evaluate_greedy_policy(
    agent: Agent, seeds: range, runner: Runner, attack: Attack | None = None
) -> list[TaskResult]:
    """Roll out one greedy episode per seed, under any `attack`, and return their results."""
    policy = AttackedPolicy(attack, skip_certified_states=True) if attack else GreedyPolicy()
    episodes = [Episode.from_seed(agent.protocol, policy, seed) for seed in seeds]
    return runner.run([(agent, episode) for episode in episodes])


def evaluate_final_policy(
    agent: Agent,
    episode_count: int,
    init: Agent | None,
    curve: list[dict[str, Any]],
    runner: Runner,
) -> dict[str, Any]:
    """Return the provenance entries `scores`, `score` and `collapsed` (a reason, or None).

    The final score is compared with the scores in `curve` and with that of `init`'s network in
    the agent's environment.
    """
    rows = evaluate_greedy_policy(agent, range(episode_count), runner)
    scores = [row["score"] for row in rows]
    earlier_scores = [row["score"] for row in curve if row["episodes"] >= _MIN_EPISODES_FOR_PEAK]
    score = statistics.fmean(scores)

    def describe_collapse(*initial_scores: float) -> str | None:
        levels = [*earlier_scores, *initial_scores]
        return detect_collapse(score, levels, _estimate_min_score(agent, levels))

    reason = describe_collapse()
    if init:
        # The recorded score can be from another protocol, so it never establishes a collapse.
        recorded_score = init.provenance.get("score") if init.protocol == agent.protocol else None
        if recorded_score is None or (reason := describe_collapse(recorded_score)):
            initial_agent = replace(agent, network=init.network)
            initial_rows = evaluate_greedy_policy(initial_agent, range(episode_count), runner)
            reason = describe_collapse(statistics.fmean(row["score"] for row in initial_rows))
    if not reason and not any(row["switches"] for row in rows):
        reason = "the greedy policy selects a constant action in every episode"
    return {"scores": scores, "score": score, "collapsed": reason}


def evaluate_held_out(agent: Agent, episode_count: int, runner: Runner) -> dict[str, Any]:
    """Return the provenance entries `held_out_scores` and `held_out_score`, where they apply.

    Without sticky actions, an Atari game's final episodes can repeat the trajectories on which the
    checkpoint was selected. These episodes use sticky actions, and so cannot.
    """
    protocol = agent.protocol
    if not agent.provenance.get("candidates") or not protocol.is_atari or protocol.sticky:
        return {}
    sticky_agent = agent.with_protocol(sticky=_HELD_OUT_STICKY)
    rows = evaluate_greedy_policy(sticky_agent, _HELD_OUT_SEEDS[:episode_count], runner)
    scores = [row["score"] for row in rows]
    return {"held_out_scores": scores, "held_out_score": statistics.fmean(scores)}


def detect_collapse(score: float, earlier_scores: list[float], min_score: float) -> str | None:
    """Return a reason if `score - min_score` is below half of its peak value, and else None."""
    peak_score = max(earlier_scores, default=min_score)
    if peak_score > min_score and score - min_score < (peak_score - min_score) / 2:
        final, peak = (format_number(value, ",.1f") for value in (score, peak_score))
        return f"it scores {final} after having reached {peak}"
    return None


def _estimate_min_score(agent: Agent, scores: list[float]) -> float:
    """Return the game's minimum score if it is known, and else a lower bound on `scores`."""
    if agent.protocol.min_score is not None:
        return agent.protocol.min_score
    peak_score = max(scores, default=0.0)
    return min([*scores, peak_score - abs(peak_score)])
