"""The counterfactual baseline: the nearest states, by embedding, with another greedy action."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from diagnostics import StateReference
from q_agents import AffineReluNetwork, Agent, InferenceQFunction
from rl_simulator import (
    BatchOperation,
    InferenceRequest,
    RolloutGenerator,
    Runner,
    Simulator,
    Task,
    TaskResult,
    make_policy_rng,
    require,
)

_NEIGHBOR_COUNT = 100
_SAMPLE_COUNT = 4
_MAX_POOL_SIZE = 10_000_000
_EXPLORATION_RATE = 0.05  # A greedy Atari policy has only one trajectory per no-op start.


class Counterfactual(NamedTuple):
    """A state whose greedy `action` differs from the query's, at an embedding `distance`."""

    state: StateReference
    action: int
    distance: float


@dataclass(frozen=True)
class Embedding(BatchOperation):
    """Computes the greedy action and the last hidden layer, as an array (batch, 1 + features)."""

    batch_size = 16

    def __call__(
        self, q_function: InferenceQFunction, obs: np.ndarray, seeds: list[int]
    ) -> np.ndarray:
        assert isinstance(q_function.function, AffineReluNetwork)
        features = q_function.function.compute_features(q_function.prepare(obs))
        greedy_actions = q_function.function.head(features).argmax(1, keepdim=True)
        return torch.cat([greedy_actions, features], 1).cpu().numpy()


@dataclass(frozen=True)
class EmbeddingTask(Task):
    """Computes the `Embedding` of one state."""

    state: StateReference

    def run(self, sim: Simulator) -> RolloutGenerator[TaskResult]:
        self.state.restore_state(sim)
        return {"embedding": (yield InferenceRequest(Embedding(), sim.obs)).tolist()}


@dataclass(frozen=True)
class NeighborSearchTask(Task):
    """Rolls out one ε-greedy episode, and keeps each query's nearest (distance, step, action)."""

    seed: int
    query_embeddings: tuple[tuple[float, ...], ...]

    def run(self, sim: Simulator) -> RolloutGenerator[TaskResult]:
        sim.reset(self.seed)
        rng, queries = make_policy_rng(self.seed), np.array(self.query_embeddings)
        candidates: list[list[tuple[float, int, int]]] = [[] for _ in queries]
        while not sim.done_reason:
            embedding = yield InferenceRequest(Embedding(), sim.obs)
            action = int(embedding[0])
            for index in np.flatnonzero(queries[:, 0] != action):
                distance = float(np.linalg.norm(queries[index, 1:] - embedding[1:]))
                candidates[index].append((distance, sim.steps, action))
            explores = rng.random() < _EXPLORATION_RATE
            sim.step(int(rng.integers(sim.n_actions)) if explores else action)
        neighbors = [heapq.nsmallest(_NEIGHBOR_COUNT, entries) for entries in candidates]
        return {"actions": sim.history, "neighbors": neighbors}


def find_counterfactuals(
    agent: Agent, queries: Sequence[StateReference], pool_size: int, seed: int, runner: Runner
) -> list[list[Counterfactual]]:
    """Return, for each query, a random 4 of its 100 nearest states with another greedy action.

    The pool holds at least `pool_size` states, from episodes with the seeds after `seed`.
    """
    agent.require_q_network("the counterfactual baseline")
    require(
        0 < pool_size <= _MAX_POOL_SIZE,
        f"the counterfactual pool must hold 1 to {_MAX_POOL_SIZE:,} states, got {pool_size:,}.",
    )
    results = runner.run([(agent, EmbeddingTask(query)) for query in queries])
    embeddings = tuple(tuple(result["embedding"]) for result in results)
    first_seed = seed + 1
    episodes: list[TaskResult] = []
    while (state_count := sum(len(episode["actions"]) for episode in episodes)) < pool_size:
        mean_length = state_count / len(episodes) if state_count else agent.protocol.max_steps / 8
        next_seed = first_seed + len(episodes)
        episode_count = math.ceil((pool_size - state_count) / max(mean_length, 200))
        seeds = range(next_seed, next_seed + episode_count)
        episodes += runner.run([(agent, NeighborSearchTask(s, embeddings)) for s in seeds])

    def sample_neighbors(query_index: int) -> list[Counterfactual]:
        candidates = (
            (*neighbor, index)
            for index, episode in enumerate(episodes)
            for neighbor in episode["neighbors"][query_index]
        )
        nearest = heapq.nsmallest(_NEIGHBOR_COUNT, candidates)
        ranks = sorted(np.random.default_rng(seed).permutation(len(nearest))[:_SAMPLE_COUNT])
        return [
            Counterfactual(
                StateReference(first_seed + index, tuple(episodes[index]["actions"][:step])),
                action,
                distance,
            )
            for distance, step, action, index in (nearest[rank] for rank in ranks)
        ]

    return [sample_neighbors(query_index) for query_index in range(len(queries))]
