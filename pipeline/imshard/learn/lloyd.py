"""k-means as a plain function: Lloyd's iteration or mini-batches, in Euclidean space or on the unit sphere."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from imshard import learn
from imshard.errors import UsageError
from imshard.learn.assign import distances_to, nearest_labels, sum_by_label
from imshard.learn.blocks import RowBlocks, as_blocks, kept, map_reduce, mapped, sample_rows
from imshard.learn.seeding import TopRows, merge_top_rows, seed_centres
from imshard.learn.spans import BLOCK_VALUES, Block, as_floats
from imshard.neighbours.rows import unit_rows

if TYPE_CHECKING:
    from imshard.learn.pruning import PrunedSearch

MAX_ITER = 30
TOLERANCE = 1e-4
SAMPLE_ROWS = 1024
BATCHES_A_PASS = 16
SUM_ERROR = 1e-12  # The relative rounding of a block's sum, below which a centre has not moved.
# From this many multiply-adds an iteration, pruning repays the loading of its compiled kernels.
PRUNING_WORK = 2e9
PATIENCE = 3
"""Draws of mini-batches are noisy, so this many in a row must fit no better than the best."""


@dataclass(frozen=True)
class Clustering:
    """`centres` (k, width), each row's int32 label (n,), and its squared distance from that centre (n,)."""

    centres: NDArray
    labels: NDArray[np.int32]
    distances: NDArray
    iterations: int

    @property
    def inertia(self) -> float:
        return float(self.distances.sum(dtype=np.float64))


@dataclass(frozen=True)
class PlainSearch:
    """`PrunedSearch` without the pruning, for fits that end before its kernels would have loaded."""

    centres: NDArray
    origin: float = 0.0

    def moved_to(self, centres: NDArray) -> PlainSearch:
        return PlainSearch(centres)

    def nearest(self, block: Block) -> tuple[NDArray, NDArray]:
        labels = nearest_labels(block.rows, self.centres)
        return labels, distances_to(block.rows, self.centres, labels)

    def sums(self, block: Block) -> tuple[NDArray, NDArray]:
        return sum_by_label(block.rows, nearest_labels(block.rows, self.centres), len(self.centres))


def fit_centres(
    rows: Any,
    k: int,
    *,
    seed: int | np.random.Generator,
    init: NDArray | None = None,
    max_iter: int = MAX_ITER,
    tol: float = TOLERANCE,
    spherical: bool = False,
    batch_size: int | None = None,
    pruning_work: float = PRUNING_WORK,
    labelled: bool = True,
) -> Clustering:
    """Cluster anything that `as_blocks` takes, from `init` (k, width) or else from k-means|| seeds.

    It stops when the centres' squared moves add up to at most `tol` times the mean variance of a column.
    `spherical` scales rows and centres to length one. With a `batch_size`, an iteration is 16 mini-batches.
    A cluster ends up empty only if there are fewer than k different rows, or the iterations run out.
    Unless `labelled`, the labels and distances are empty, and the caller holds nothing for each row.
    """
    blocks = mapped(as_blocks(rows), _on_sphere) if spherical else as_blocks(rows)
    check_cluster_count(k, len(blocks))
    random = np.random.default_rng(seed)
    with kept(blocks) as blocks:
        sample = sample_rows(blocks, min(SAMPLE_ROWS, 2 + BLOCK_VALUES // blocks.width), seed=random)
        start = (
            seed_centres(blocks, random.choice(sample), k, random)
            if init is None
            else starting_centres(init, k, blocks)
        )
        centres = _finish(start, sample.dtype, spherical)
        variance = float(sample.var(axis=0).mean())
        search: PlainSearch | PrunedSearch = PlainSearch(centres)
        if batch_size:
            centres, iterations = _mini_batches(blocks, centres, batch_size, max_iter, spherical, random)
            search = PlainSearch(centres)
        else:
            if len(blocks) * blocks.width * (k + 100) >= pruning_work:
                search = learn.pruning.PrunedSearch(centres, learn.pruning.choose_space(sample, centres))
            search, iterations = _iterate(blocks, search, max_iter, tol, variance, spherical)
        labels, distances = (
            map_reduce(blocks, _nearest, search) if labelled else ([np.empty(0, np.int32)], [np.empty(0)])
        )
    return Clustering(search.centres, np.concatenate(labels), np.concatenate(distances), iterations)


def check_cluster_count(k: int, rows: int) -> None:
    if not 1 <= k <= rows:
        raise UsageError(f"Cannot make {k} clusters from n_samples={rows} rows. Ask for 1 to {rows}.")


def starting_centres(init: Any, k: int, rows: RowBlocks) -> NDArray:
    """The caller's centres, checked against the rows."""
    check_cluster_count(k, len(rows))
    if np.shape(init) != (k, rows.width):
        raise UsageError(f"The starting centres have shape {np.shape(init)}, but {(k, rows.width)} is needed.")
    if not np.isfinite(init).all():
        raise UsageError("The starting centres contain NaN or infinity.")
    return as_floats(np.asarray(init))


def _finish(centres: NDArray, dtype: np.dtype, spherical: bool) -> NDArray:
    return unit_rows(centres, dtype=dtype) if spherical else centres.astype(dtype)


def _nearest(block: Block, search: PlainSearch | PrunedSearch) -> tuple[list[NDArray], list[NDArray]]:
    labels, distances = search.nearest(block)
    return [labels], [distances]


def _iterate(
    rows: RowBlocks, search: PlainSearch | PrunedSearch, max_iter: int, tol: float, variance: float, spherical: bool
) -> tuple[PlainSearch | PrunedSearch, int]:
    iterations = 0
    while iterations < max_iter:
        iterations += 1
        before = search.centres
        sizes, sums = map_reduce(rows, search.sums)
        if not sizes.all():
            search = search.moved_to(before)
            _refill(rows, search, sizes, sums, variance)
        means = np.where(sizes[:, None] > 0, sums / np.maximum(sizes, 1)[:, None] + search.origin, before)
        search = search.moved_to(_finish(means, before.dtype, spherical))
        if np.square(search.centres - before).sum() <= tol * variance + SUM_ERROR**2 * np.square(before).sum():
            break
    return search, iterations


def _refill(
    rows: RowBlocks, search: PlainSearch | PrunedSearch, sizes: NDArray, sums: NDArray, variance: float
) -> None:
    """Give each empty cluster one of the rows that lie farthest from their centres, changing `sizes` and `sums`."""
    empty = np.flatnonzero(sizes == 0)
    far = map_reduce(rows, _farthest, search, len(empty), combine=partial(merge_top_rows, len(empty)))
    # A row that is off its centre only by rounding would take its whole cluster along, and empty that one.
    rounding = (
        max(8 * np.finfo(far.rows.dtype).eps, SUM_ERROR) ** 2 * np.square(far.rows).sum(axis=1) + 1e-14 * variance
    )
    for label, row, donor, distance, least in zip(empty, far.rows, far.labels, far.scores, rounding, strict=True):
        if distance > least and sizes[donor] > 1:
            sizes[label], sums[label] = 1, row - search.origin
            sizes[donor] -= 1
            sums[donor] -= sums[label]


def _farthest(block: Block, search: PlainSearch | PrunedSearch, count: int) -> TopRows:
    labels, distances = search.nearest(block)
    return TopRows.among(distances, block.rows, labels, count)


def _mini_batches(
    rows: RowBlocks, centres: NDArray, batch_size: int, max_iter: int, spherical: bool, random: np.random.Generator
) -> tuple[NDArray, int]:
    """Sculley's running means over random batches, until they stop improving."""
    seen = np.zeros(len(centres))
    costs: list[float] = []
    while len(costs) < max_iter and not (costs and len(costs) - np.argmin(costs) > PATIENCE):
        drawn = random.permutation(sample_rows(rows, BATCHES_A_PASS * batch_size, seed=random))
        found = []
        for start in range(0, len(drawn), batch_size):
            batch = drawn[start : start + batch_size]
            labels = nearest_labels(batch, centres)
            found.append(distances_to(batch, centres, labels))
            sizes, sums = sum_by_label(batch, labels, len(centres))
            seen += sizes
            means = centres + (sums - sizes[:, None] * centres) / np.maximum(seen, 1)[:, None]
            centres = _finish(means, centres.dtype, spherical)
        distances = np.concatenate(found)
        unused = np.flatnonzero(seen == 0)[: len(drawn)]
        centres[unused] = drawn[np.argsort(-distances, kind="stable")[: len(unused)]]
        costs.append(float(distances.mean()))
    return centres, len(costs)


def _on_sphere(rows: NDArray) -> NDArray:
    return unit_rows(rows, dtype=rows.dtype)
