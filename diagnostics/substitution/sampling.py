"""Running the episodes of a substitution measurement in stages."""

import dataclasses
import zlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from diagnostics.clustering import cluster_episodes
from diagnostics.rollouts import Variant, build_episode_rows
from diagnostics.substitution.allocation import MAX_POINT_EPISODES
from diagnostics.substitution.policy import SubstitutionPolicy
from diagnostics.substitution.welch import CurveLayout, PointSample
from rl_simulator import Episode, Runner, TaskResult


@dataclasses.dataclass
class _Point:
    """The episodes of one agent and policy."""

    variant: Variant
    seeds: range
    """Every seed that the point may use, in order."""
    clean_index: int
    """The index of the agent's clean point."""
    results: list[TaskResult] = dataclasses.field(default_factory=list)
    rows: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)

    def count_unique_episodes(self) -> float:
        """Return the number of different episodes that the seeds give, or infinity."""
        agent, policy, _ = self.variant
        count = len(set(map(agent.protocol.get_canonical_seed, self.seeds)))
        return np.inf if policy.is_random or count == len(self.seeds) else count

    def get_priority(self) -> float:
        """Return a sort key that is lowest for the longest episodes, which must start first."""
        if self.results:
            return -float(self.rows["steps"].mean())
        # Episodes are longest at one end of a curve: the agent survives, or it idles.
        rate = self.variant.labels["omega"]
        return rate if rate <= 0.5 else -rate


class StagedSampler:
    """Extends each point's episodes on request. Variants with equal policies share a point.

    Args:
        variants: For each agent, its clean variant and then its substitutions, in increasing Ω.
        seed: The first seed of the clean points. Each other point adds its own fixed offset, so
            that an agent's points are independent.
        runner: Where the episodes run and are cached.
    """

    def __init__(self, variants: Sequence[Variant], seed: int, runner: Runner) -> None:
        self._variants, self._runner = variants, runner
        self._points: list[_Point] = []
        self._point_indices: list[int] = []
        """The index of each variant's point."""
        self._finished_count = 0
        self.step_count = 0
        indices: dict[tuple[str, object], int] = {}
        clean_indices: dict[str, int] = {}
        for variant in variants:
            index = indices.setdefault((variant.agent.name, variant.policy), len(indices))
            self._point_indices.append(index)
            if index == len(self._points):
                first_seed = seed + _get_seed_offset(variant.policy)
                seeds = range(first_seed, first_seed + MAX_POINT_EPISODES)
                clean_index = clean_indices.setdefault(variant.agent.name, index)
                self._points.append(_Point(variant, seeds, clean_index))
        self._max_counts = [point.count_unique_episodes() for point in self._points]

    def build_layout(self, ranks: Sequence[int | str], min_score: float) -> CurveLayout:
        """Return the points of each agent's curve for each of `ranks`."""
        point_indices = {
            (name, rank): [
                index
                for variant, index in zip(self._variants, self._point_indices, strict=True)
                if variant.agent.name == name and variant.labels["rank"] in ("clean", str(rank))
            ]
            for name in dict.fromkeys(variant.agent.name for variant in self._variants)
            for rank in ranks
        }
        rates = sorted({variant.labels["omega"] for variant in self._variants})
        return CurveLayout(rates, point_indices, min_score)

    def collect_samples(self, counts: np.ndarray) -> list[PointSample]:
        """Run each point's missing episodes up to its entry of `counts`, and return all samples."""
        # An engine batches one agent's observations at a time, so agents are not interleaved.
        order = sorted(
            zip(self._points, counts.tolist(), strict=True),
            key=lambda item: (item[0].clean_index, item[0].get_priority()),
        )
        pending = [(p, seed) for p, count in order for seed in p.seeds[len(p.results) : count]]
        for (point, _), result in zip(pending, self._run_episodes(pending), strict=True):
            point.results.append(result)
        for point in self._points:
            seeds = point.seeds[: len(point.results)]
            point.rows = build_episode_rows(point.variant, seeds, point.results)
            point.rows["cluster"] = self._cluster_episodes(point)
        return [
            PointSample(
                point.rows["score"].to_numpy(float),
                point.rows["steps"].to_numpy(),
                point.rows["cluster"].to_numpy(),
                max_count,
            )
            for point, max_count in zip(self._points, self._max_counts, strict=True)
        ]

    def build_rows(self) -> pd.DataFrame:
        """Return one row for each variant and episode, with the columns of `run_episodes`."""
        tables = [
            self._points[index].rows.assign(**variant.labels)
            for variant, index in zip(self._variants, self._point_indices, strict=True)
        ]
        rows = pd.concat(tables, ignore_index=True)
        return rows[[*rows.columns.drop("cluster"), "cluster"]]

    def _run_episodes(self, pending: Sequence[tuple[_Point, int]]) -> list[TaskResult]:
        runner, offset = self._runner, self._finished_count
        if report := runner.progress:
            runner = dataclasses.replace(
                runner, progress=lambda done, total: report(offset + done, offset + total)
            )
        tasks = [
            (agent, Episode.from_seed(agent.protocol, policy, seed))
            for point, seed in pending
            for agent, policy, _ in [point.variant]
        ]
        results = runner.run(tasks)
        # Equal tasks run once, and share one result object.
        step_counts = {id(result): result["steps"] for result in results}
        self._finished_count += len(step_counts)
        self.step_count += sum(step_counts.values())
        return results

    def _cluster_episodes(self, point: _Point) -> np.ndarray:
        agent, policy, _ = point.variant
        cluster_ids = cluster_episodes(point.results, agent.reference_simulator.is_stochastic)
        if policy.is_random and not (
            cluster_ids.any() and self._points[point.clean_index].rows["cluster"].any()
        ):
            # With one trajectory to repeat, the policy's draws are the only source of variance.
            return np.arange(len(cluster_ids))
        return cluster_ids


def _get_seed_offset(policy: object) -> int:
    """Return an offset that depends on the policy alone, so that other grids reuse the cache."""
    if not isinstance(policy, SubstitutionPolicy):
        return 0
    return MAX_POINT_EPISODES + zlib.crc32(f"{policy.rank}:{policy.omega}".encode()) % 2**30
