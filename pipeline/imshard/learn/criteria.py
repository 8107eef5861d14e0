"""How good a clustering is, judged from the rows alone, and the choice of k that follows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.learn.assign import distances_to, squared_distances, sum_by_label, tiles
from imshard.learn.blocks import as_blocks, kept, map_reduce, sample_positions, sample_rows, take_rows
from imshard.learn.lloyd import fit_centres
from imshard.learn.spans import Block
from imshard.learn.statistics import class_scatter

SILHOUETTE_ROWS = 3000
MOST_CLUSTERS = 256


@dataclass(frozen=True)
class Criteria:
    """Sums of squares `within` clusters (the inertia) and `between` them, and three ratios of the two kinds.

    Higher is better for `calinski_harabasz` and `silhouette` (-1 to 1), lower for `davies_bouldin`. A ratio is None
    where it has no meaning, as for one cluster. `sizes` and `spreads`, the mean distance of a cluster's rows from
    their mean, follow the sorted `clusters`.
    """

    within: float
    between: float
    calinski_harabasz: float | None
    davies_bouldin: float | None
    silhouette: float | None
    clusters: NDArray
    sizes: NDArray
    spreads: NDArray


def cluster_criteria(X: Any, labels: Any, *, seed: int = 0) -> Criteria:
    """Judge `labels` (n,) over anything that `as_blocks` takes. The silhouette is of a sample of 3,000 rows."""
    clusters, numbers = np.unique(np.asarray(labels), return_inverse=True)
    numbers = numbers.astype(np.int32)
    with kept(X) as rows:
        statistics = class_scatter(rows, numbers)
        spreads = map_reduce(rows, _summed_distances, numbers, statistics.means) / statistics.counts
        positions = sample_positions(len(rows), SILHOUETTE_ROWS, seed=seed)
        sample = take_rows(rows, positions)
    within = float(statistics.squares.sum())
    between = float(statistics.counts @ np.square(statistics.means - statistics.mean).sum(axis=1))
    count, judged = len(clusters), 1 < len(clusters) < len(numbers)
    return Criteria(
        within,
        between,
        between * (len(numbers) - count) / (within * (count - 1)) if judged and within else None,
        _davies_bouldin(statistics.means, spreads) if judged else None,
        _silhouette(_pairwise_distances(sample), numbers[positions]) if judged else None,
        clusters,
        statistics.counts,
        spreads,
    )


def _summed_distances(block: Block, all_labels: NDArray, means: NDArray) -> NDArray:
    labels = all_labels[block.positions]
    return np.bincount(labels, np.sqrt(distances_to(block.rows, means, labels)), len(means))


def _davies_bouldin(means: NDArray, spreads: NDArray) -> float:
    worst = np.empty(len(means))
    for tile in tiles(len(means), len(means)):
        gaps = np.sqrt(squared_distances(means[tile], means))
        np.fill_diagonal(gaps[:, tile], 0)
        worst[tile] = ((spreads[tile, None] + spreads) / np.where(gaps > 0, gaps, np.inf)).max(axis=1)
    return float(worst.mean())


def _pairwise_distances(rows: NDArray) -> NDArray:
    distances = squared_distances(rows, rows)
    np.fill_diagonal(distances, 0)
    return np.sqrt(distances, out=distances)


def _silhouette(distances: NDArray, labels: NDArray) -> float:
    """Rousseeuw's mean silhouette, from distances that many labellings can share. A row alone scores zero."""
    clusters, labels = np.unique(labels, return_inverse=True)
    if len(clusters) < 2:
        return 0.0
    sizes, sums = sum_by_label(distances, labels, len(clusters))
    own = labels, np.arange(len(labels))
    inside = sums[own] / np.maximum(sizes[labels] - 1, 1)
    sums[own] = np.inf
    outside = (sums / sizes[:, None]).min(axis=0)
    widths = (outside - inside) / np.maximum(np.maximum(inside, outside), 1e-300)
    return float(np.where(sizes[labels] > 1, widths, 0).mean())


def choose_k(sample: Any, *, seed: int, most: int = MOST_CLUSTERS) -> int:
    """The number of k-means clusters whose silhouette most exceeds chance, on up to 3,000 of the rows.

    Any long cloud splits well in two, so the bare silhouette nearly always picks 2. Chance is the silhouette of one
    Gaussian with the rows' covariance. It tries sizes that about double, then closes in on the best. It leaves at
    least three rows a cluster, and gives 1 if the rows are too few to split or all the same.
    """
    if most < 1:
        raise UsageError(f"most must be at least 1, not {most}.")
    rows = sample_rows(as_blocks(sample), SILHOUETTE_ROWS, seed=seed)
    most = min(most, len(rows) // 3, len({row.tobytes() for row in rows}))
    if most < 2:
        return 1
    sizes = sorted({round(k) for k in np.geomspace(2, most, 1 + round(np.log2(most)))})
    chance = list(map(_silhouette_by_k(_gaussian_like(rows, seed), seed), sizes))
    silhouette = _silhouette_by_k(rows, seed)
    scores: dict[int, float] = {}
    untried = set(sizes)
    while untried:
        scores |= {k: silhouette(k) - float(np.interp(np.log(k), np.log(sizes), chance)) for k in untried}
        tried = sorted(scores)
        best = max(tried, key=scores.__getitem__)
        place = tried.index(best)
        beside = [k for k in tried[max(place - 1, 0) : place + 2] if abs(k - best) > best // 25]
        untried = {(best + k) // 2 for k in beside} - set(tried)
    return best


def _silhouette_by_k(rows: NDArray, seed: int) -> Callable[[int], float]:
    distances = _pairwise_distances(rows)
    return lambda k: _silhouette(distances, fit_centres(rows, k, seed=seed, max_iter=10).labels)


def _gaussian_like(rows: NDArray, seed: int) -> NDArray:
    """As many rows from one Gaussian of the same covariance, as random mixes of the centred rows."""
    mixes = np.random.default_rng(seed).standard_normal((len(rows), len(rows)), dtype=np.float32)
    return mixes @ (rows - rows.mean(axis=0)) / len(rows) ** 0.5
