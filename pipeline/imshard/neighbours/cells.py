"""Split a large collection into cells that are indexed apart, and choose the cells that a query must search.

A vector belongs to the cell of its nearest centre. A query searches its own cell, and then those whose wall is near
beside the distance of its last result, since whatever lies beyond a wall is further away than that wall.
"""

import math

import numpy as np
from numpy.typing import NDArray

from imshard.neighbours.codec import fit_centres
from imshard.neighbours.lists import TIE
from imshard.neighbours.rows import unit_rows
from imshard.neighbours.tuning import MARGIN

_ROUNDS = 15
_REACHES = np.geomspace(0.005, 1, 110)


def train_centres(sample: NDArray[np.float32], count: int, seed: int) -> NDArray[np.float32]:
    """(count, d) unit centres."""
    return unit_rows(fit_centres(sample, count, np.random.default_rng(seed), rounds=_ROUNDS, spherical=True))


def wall_distances(queries: NDArray[np.float32], centres: NDArray[np.float32]) -> NDArray[np.float32]:
    """(q, cells): how far each query is from the plane that parts its own cell from each other. Its own has 0."""
    nearness = queries @ centres.T
    own, inverse = np.unique(nearness.argmax(axis=1), return_inverse=True)
    spans = np.sqrt(np.maximum(2 - 2 * centres[own] @ centres.T, 1e-12))
    return np.asarray((nearness.max(axis=1, keepdims=True) - nearness) / spans[inverse])


def first_choice(walls: NDArray[np.float32], sizes: NDArray[np.int64], k: int) -> NDArray[np.bool_]:
    """Which of the (q, partitions) to search at once: the nearest, until they hold `k` rows between them."""
    order = np.argsort(walls, axis=1, kind="stable")
    last = (sizes[order].cumsum(axis=1) < k).sum(axis=1, keepdims=True).clip(max=len(sizes) - 1)
    return np.asarray(
        (walls <= np.take_along_axis(walls, np.take_along_axis(order, last, axis=1), axis=1)) & (sizes > 0)
    )


def in_reach(walls: NDArray[np.float32], similarity: NDArray[np.float32], reach: float | None) -> NDArray[np.bool_]:
    """Which of the (q, partitions) may hold something nearer than results of these (q,) cosines."""
    if reach is None:
        return np.ones(walls.shape, bool)
    return np.asarray(walls < reach * np.sqrt(np.maximum(2 - 2 * similarity, 0))[:, None])


def tune_reach(walls: NDArray[np.float32], found: NDArray, true: NDArray, target: float) -> tuple[float | None, float]:
    """The least reach that is safely above a target of recall, and its recall.

    `found` and `true` are the (q, partitions, k) cosines that each partition gives for stored vectors, by its index
    and by exact search. The best is the query itself.
    """
    count, _, k = found.shape
    last = np.sort(true.reshape(count, -1), axis=1)[:, -k]
    hits = (found >= last[:, None, None] - TIE).sum(axis=2)
    own = walls == 0
    bound = np.sort(np.where(own[..., None], found, -np.inf).reshape(count, -1), axis=1)[:, -k]
    for reach in (*(_REACHES.tolist() if target < 1 else ()), None):
        recalls = ((hits * (own | in_reach(walls, bound, reach))).sum(axis=1).clip(1, k) - 1) / (k - 1)
        if recalls.mean() - MARGIN * recalls.std() / math.sqrt(count) >= target:
            break
    return reach, float(recalls.mean())
