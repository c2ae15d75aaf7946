"""The rollout tasks of `check_values`."""

import base64
import io
import zlib
from dataclasses import dataclass

import numpy as np

from diagnostics.action_equivalence import make_action_equivalence_test
from diagnostics.merged_rollouts import RandomActions, Rollout, RolloutScheduler
from diagnostics.ranking import rank_actions
from diagnostics.robustness.rank_changes import RankChanges
from diagnostics.state_reference import StateReference
from rl_simulator import (
    InferenceRequest,
    RolloutGenerator,
    Simulator,
    Task,
    TaskResult,
    select_greedy_action,
)


@dataclass(frozen=True)
class InspectStateTask(Task):
    """Records a state's observation and Q-values, action equivalence and rank changes."""

    state: StateReference
    eps: float | None
    """The radius of the rank change attack, or None for no attack."""

    def run(self, sim: Simulator) -> RolloutGenerator[TaskResult]:
        self.state.restore_state(sim)
        q_values = yield sim.obs
        best, second = rank_actions(q_values)[:2]
        result = {
            "observation": encode_array(sim.obs),
            "q": q_values.tolist(),
            "twin": make_action_equivalence_test(sim, best)(second, best),
        }
        if self.eps is not None:
            result["changes"] = (yield InferenceRequest(RankChanges(self.eps), sim.obs)).tolist()
        return result


@dataclass(frozen=True)
class StateReturnsTask(Task):
    """Samples the return of each action of a state, and that of the greedy policy."""

    state: StateReference
    repeats: int
    noise: float
    """The ε-greedy rate of the policy that follows the first action."""

    def run(self, sim: Simulator) -> RolloutGenerator[TaskResult]:
        self.state.restore_state(sim)
        best = yield from select_greedy_action(sim)
        scheduler = RolloutScheduler(sim)
        seeds = _make_noise_seeds(self.state.seed, sim.steps, self.repeats)
        streams = {s: RandomActions(s, self.noise, sim.n_actions, sim.steps + 1) for s in seeds}
        greedy_seeds = (seeds if sim.is_stochastic else seeds[:1]) if self.noise else ()
        greedy = [scheduler.add_rollout([best], None, seed) for seed in greedy_seeds]
        rollouts = {
            action: _add_rollouts(scheduler, action, streams)
            for action in sorted(range(sim.n_actions), key=lambda action: action != best)
        }
        yield from scheduler.finish_rollouts()
        non_greedy_steps = sum(_count_steps(rollouts[a]) for a in rollouts if a != best)
        return {
            "returns": [_get_returns(rollouts[action]) for action in range(sim.n_actions)],
            "greedy_returns": _get_returns(greedy or rollouts[best]),
            "steps": _count_steps(greedy + rollouts[best]) + non_greedy_steps,
            "non_greedy_steps": non_greedy_steps,
        }


@dataclass(frozen=True)
class EpisodeReturnsTask(Task):
    """Runs one ε-greedy episode, and samples each action's return at some of its states.

    If `epsilon` equals `noise`, the first repeat takes the episode's own random actions. A rollout
    that merges with the episode then needs no further simulation.
    """

    seed: int
    epsilon: float
    """The ε-greedy rate of the episode."""
    sampling_rate: float
    """The probability with which each state is sampled."""
    repeats: int
    noise: float
    """The ε-greedy rate of the rollouts."""

    def run(self, sim: Simulator) -> RolloutGenerator[TaskResult]:
        sim.reset(self.seed)
        scheduler, rng = RolloutScheduler(sim), np.random.default_rng([self.seed, 2])
        episode_actions = RandomActions(self.seed, self.epsilon, sim.n_actions, 0)
        episode = scheduler.start_episode(episode_actions)
        states, rollouts, step = [], [], -1
        while True:
            step += int(rng.geometric(self.sampling_rate))
            if (observation := (yield from scheduler.advance_episode(step))) is None:
                break
            seeds = _make_noise_seeds(self.seed, step, self.repeats)
            streams = {s: RandomActions(s, self.noise, sim.n_actions, step + 1) for s in seeds}
            if self.epsilon == self.noise:
                streams[seeds[0]] = episode_actions
            states.append({"step": step, "observation": encode_array(observation)})
            rollouts.append([_add_rollouts(scheduler, a, streams) for a in range(sim.n_actions)])
        yield from scheduler.finish_rollouts()
        steps = episode.simulated_steps
        for state, action_rollouts in zip(states, rollouts, strict=True):
            state["returns"] = list(map(_get_returns, action_rollouts))
            steps += sum(map(_count_steps, action_rollouts))
        return {"states": states, "steps": steps}


def _make_noise_seeds(episode_seed: int, step: int, repeats: int) -> range:
    """Return `repeats` seeds for one state, so that two states' noise is independent."""
    first = int(np.random.default_rng([episode_seed, step]).integers(2**62))
    return range(first, first + repeats)


def _add_rollouts(
    scheduler: RolloutScheduler, action: int, streams: dict[int, RandomActions]
) -> list[Rollout]:
    """Add a rollout of `action` for each environment seed and its random actions."""
    return [scheduler.add_rollout([action], actions, seed) for seed, actions in streams.items()]


def _get_returns(rollouts: list[Rollout]) -> list[float]:
    return [rollout.discounted_return for rollout in rollouts]


def _count_steps(rollouts: list[Rollout]) -> int:
    return sum(rollout.simulated_steps for rollout in rollouts)


def encode_array(array: np.ndarray) -> str:
    """Return `array` as text, since a task's result holds JSON values only."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    return base64.b64encode(zlib.compress(buffer.getvalue())).decode()


def decode_array(text: str) -> np.ndarray:
    """Return the array that `encode_array` encoded."""
    return np.asarray(np.load(io.BytesIO(zlib.decompress(base64.b64decode(text)))))
