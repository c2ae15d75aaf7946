"""Clusters of episodes that repeat one trajectory. A cluster is resampled as a whole."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from rl_simulator import TaskResult

_MIN_SIMILARITY = 0.4
"""The Jaccard index of two equally long episodes that share 57% of their steps."""


def cluster_episodes(rows: Sequence[TaskResult], is_stochastic: bool) -> np.ndarray:
    """Return a cluster label, counted from 0, for each `Episode` row of one agent and policy.

    If `is_stochastic`, the environment's steps draw random numbers, so every episode is an
    independent sample, even where two coincide. Otherwise episodes that share most of their
    observations and rewards get one label. If that leaves one cluster with several scores, the
    shared steps do not determine the score, and only identical episodes are merged.
    """
    if is_stochastic:
        return np.arange(len(rows))
    sketches = np.array([np.frombuffer(bytes.fromhex(row["sketch"]), ">u2") for row in rows])
    candidates = [_find_first_indices(column) for column in sketches.T]
    indices = np.arange(len(rows))
    labels = _label_components(
        [
            np.where((sketches == sketches[other]).mean(1) >= _MIN_SIMILARITY, other, indices)
            for other in candidates
        ]
    )
    if labels.max() == 0 and len({row["score"] for row in rows}) > 1:
        return pd.factorize(np.array([row["trace"] for row in rows]))[0]
    return labels


def join_clusters(*labelings: ArrayLike) -> np.ndarray:
    """Return the cluster ids for a statistic that pairs several `labelings` of the same seeds.

    Seeds that share a cluster in any labeling get one id. A labeling with a single cluster
    describes a constant, which adds no variance, and is ignored unless all labelings are such.
    """
    links = [_find_first_indices(labels) for labels in labelings]
    return _label_components([link for link in links if link.any()] or links)


def _find_first_indices(labels: ArrayLike) -> np.ndarray:
    """Return, for each element of `labels`, the index of the first element that equals it."""
    _, first, inverse = np.unique(np.asarray(labels), return_index=True, return_inverse=True)
    return np.asarray(first[inverse])


def _label_components(links: Sequence[np.ndarray]) -> np.ndarray:
    """Label the connected components of the graph with an edge (i, link[i]) for each link."""
    size = len(links[0])
    edges = (np.tile(np.arange(size), len(links)), np.concatenate(links))
    graph = scipy.sparse.coo_array((np.ones(size * len(links)), edges), shape=(size, size))
    return np.asarray(scipy.sparse.csgraph.connected_components(graph, directed=False)[1], np.int64)
