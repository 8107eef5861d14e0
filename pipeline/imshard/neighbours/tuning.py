"""Finds the least effort that reaches a recall target on the collection's own vectors."""

import logging
import math

import numpy as np
from numpy.typing import NDArray

from imshard.neighbours import exact
from imshard.neighbours.effort import MAX_DEPTH, MEASURED_KS, SURE_LISTS, Effort, Tuning
from imshard.neighbours.lists import TIE, InvertedLists
from imshard.neighbours.rows import Rows, gather

log = logging.getLogger(__name__)

ASKED = MEASURED_KS[0] + 1  # The first result is the query itself, or ties with it, and is left out.
MIN_DEPTH = 20
STEP = 1.15
MARGIN = 2.5  # Standard errors of recall above the target, so that other queries reach it too.
CODES_A_CANDIDATE = 200  # Scanning this many codes takes as long as keeping and re-scoring one more candidate.
LISTS_SHARE_OF_LOSS = 0.7


def tune(lists: InvertedLists, vectors: Rows, *, target: float, seed: int) -> Tuning:
    """Measure with stored rows as the queries, against exact search."""
    count, random = vectors.shape[0], np.random.default_rng(seed)
    # Exact answers cost one product of the queries with every row, so a large collection gets fewer.
    queries = gather(vectors, random.choice(count, 1000 if count <= 2_000_000 else 500, replace=False))
    recall, effort = _climb(lists, queries, vectors, target)
    if recall < target:
        log.warning("Recall is %.3f, not %.3f: thousands of the vectors are nearly the same.", recall, target)
    settings, queries = [(effort.probes, effort.stretch)], queries[: len(queries) // 4]
    for k in MEASURED_KS[1:]:
        # The ten nearest in a share 10 / k of the rows are a sample of the k nearest in all, at that share of the cost.
        rows = np.flatnonzero(random.random(count, np.float32) < MEASURED_KS[0] / k)
        spread = Spread(lists, queries, exact.scan(queries, vectors, ASKED, rows)[0])
        settings.append(spread.like(spread.fewest_lists(LISTS_SHARE_OF_LOSS * (1 - target))))
    probes, stretches = np.maximum.accumulate(settings).T
    return Tuning(recall, effort.depth, tuple(map(int, probes)), tuple(map(float, stretches)))


def _climb(lists: InvertedLists, queries: NDArray, vectors: Rows, target: float) -> tuple[float, Effort]:
    """Add lists or depth until recall is safely above the target."""
    truth, distances = exact.rescore(queries, vectors, ASKED, exact.scan(queries, vectors, ASKED + 4)[0])
    spread = Spread(lists, queries, truth)
    nearest, depth = spread.fewest_lists(1 - target), MIN_DEPTH
    while True:
        effort = Effort(*spread.like(nearest), depth)
        recalls = (lists.search(queries, vectors, ASKED, effort)[1][:, 1:] <= distances[:, -1:] + TIE).mean(axis=1)
        recall = float(recalls.mean())
        lost_to_lists = spread.lost[nearest - 1]
        lost_to_codes = 1 - recall - lost_to_lists
        reached = recall - MARGIN * recalls.std() / math.sqrt(len(recalls)) >= target
        if reached or (depth == MAX_DEPTH and not lost_to_lists):
            return recall, effort
        # Spend where the loss is greatest for the time that it now takes.
        probing_pays = lost_to_lists * depth * CODES_A_CANDIDATE > lost_to_codes * spread.scanned[nearest - 1]
        if lost_to_lists and (probing_pays or depth == MAX_DEPTH):
            nearest = min(len(lists.sizes), math.ceil(nearest * STEP))
        else:
            depth = min(MAX_DEPTH, math.ceil(depth * STEP))


class Spread:
    """In which lists the true neighbours of some queries lie.

    For scanning the nearest 1, 2, ... lists, `lost` is the share of neighbours missed and `scanned` the mean rows read.
    """

    def __init__(self, lists: InvertedLists, queries: NDArray, truth: NDArray) -> None:
        count = len(lists.sizes)
        nearness, order = lists.nearest_lists(lists.codec.transform(queries), count)
        ranks = np.empty_like(order)
        np.put_along_axis(ranks, order, np.arange(count), axis=1)
        self._ranks = np.take_along_axis(ranks, lists.arrays["row_lists"][truth[:, 1:]], axis=1)
        distances = np.maximum(1 - nearness, 1e-7)
        self._stretches = np.take_along_axis(distances, self._ranks, axis=1) / distances[:, :SURE_LISTS][:, -1:]
        self.lost = 1 - np.bincount(self._ranks.ravel(), minlength=count).cumsum() / self._ranks.size
        self.scanned = lists.sizes[order].mean(axis=0).cumsum()

    def fewest_lists(self, loss: float) -> int:
        return 1 + int(np.argmax(self.lost <= loss))

    def like(self, nearest: int) -> tuple[int, float]:
        """A limit on probes, and a stretch, that find as many neighbours as always scanning the `nearest` lists."""
        if nearest <= SURE_LISTS:
            return nearest, 1.0
        probes = min(nearest * 8 // 5, len(self.lost))
        stretches = np.sort(self._stretches[self._ranks < probes])
        return probes, max(1.0, float(stretches[np.count_nonzero(self._ranks < nearest) - 1]))
