"""Selection of a run's agent among its last checkpoints, by score."""

import copy
import statistics
from dataclasses import replace
from typing import Any

import torch

from q_agents import Agent
from q_agents.robustness.attacks import Attack
from rl_simulator import Runner
from robust_training.config import TrainConfig
from robust_training.evaluation import evaluate_greedy_policy

_FIRST_SELECTION_SEED = 10**6


class CheckpointSelector:
    """Evaluates `config.candidates` checkpoints of `agent`, and keeps the best one's weights.

    The evaluation uses other initial states than the final score does.
    """

    def __init__(self, config: TrainConfig, agent: Agent, runner: Runner) -> None:
        self._config, self._agent, self._runner = config, agent, runner
        self.state: dict[str, Any] = {"trials": [], "weights": {}}
        """Each evaluated checkpoint's [step, score], and the best one's weights as arrays."""

    def is_due(self, step: int) -> bool:
        """Return whether `step` has reached the next checkpoint."""
        config = self._config
        later_count = config.candidates - 1 - len(self.state["trials"])
        due_step = config.steps * (1 - later_count * config.candidate_spacing)
        return later_count >= 0 and step >= due_step

    def evaluate_checkpoint(self, step: int) -> None:
        """Score the agent's current weights as the checkpoint at `step`."""
        config, trials = self._config, self.state["trials"]
        checkpoint = self._copy_agent()
        score = self._compute_score(checkpoint) if config.candidates > 1 else 0.0
        if all(score >= earlier_score for _, earlier_score in trials):
            weights = checkpoint.network.state_dict()
            self.state["weights"] = {key: value.numpy() for key, value in weights.items()}
        trials.append([step, score])

    def get_best_agent(self) -> Agent:
        """Return the best checkpoint, with all scores in the provenance entry `candidates`."""
        agent, weights = self._copy_agent(), self.state["weights"]
        agent.network.load_state_dict({key: torch.from_numpy(weights[key]) for key in weights})
        trials = self.state["trials"] if self._config.candidates > 1 else []
        return replace(agent, provenance={"candidates": trials})

    def _copy_agent(self) -> Agent:
        """Return a CPU copy of the agent, with weights rounded as its file will store them."""
        network = copy.deepcopy(self._agent.network).cpu()
        if self._config.half:
            for weight in network.parameters():
                weight.data = weight.data.half().float()
        return replace(self._agent, network=network)

    def _compute_score(self, agent: Agent) -> float:
        episode_count = self._config.candidate_episodes or self._config.final_episodes
        first_seed = _FIRST_SELECTION_SEED
        if noop_max := agent.protocol.noop_max:  # Use the no-op counts above the protocol's.
            agent = agent.with_protocol(noop_max=2 * noop_max)
            first_seed, episode_count = noop_max, min(episode_count, noop_max)
        seeds = range(first_seed, first_seed + episode_count)
        rows = evaluate_greedy_policy(agent, seeds, self._runner)
        if self._config.candidate_attack:
            rows += evaluate_greedy_policy(agent, seeds, self._runner, Attack(self._config.eps))
        return statistics.fmean(row["score"] for row in rows)
