"""Finds the least effort that reaches a recall target on the collection's own vectors."""

import logging
import math

import numpy as np
from numpy.typing import NDArray

from imshard.neighbours import exact
from imshard.neighbours.effort import MAX_DEPTH, MEASURED_KS, Effort
from imshard.neighbours.lists import TIE, InvertedLists
from imshard.neighbours.rows import Rows, widen

log = logging.getLogger(__name__)

ASKED = MEASURED_KS[0] + 1  # The first result is the query itself, or ties with it, and is left out.
MIN_DEPTH = 20
STEP = 1.2
CODES_A_CANDIDATE = 300  # Scanning this many codes takes as long as keeping and re-scoring one more candidate.
LISTS_SHARE_OF_LOSS = 0.7


def tune(lists: InvertedLists, vectors: Rows, *, target: float, seed: int) -> tuple[float, int, list[int]]:
    """The measured recall@10, the depth, and the probes for each of MEASURED_KS. Stored rows are the queries."""
    count, random = vectors.shape[0], np.random.default_rng(seed)
    # Exact answers cost one product of the queries with every row, so a large collection gets fewer.
    queries = widen(vectors[random.choice(count, 1000 if count <= 2_000_000 else 500, replace=False)])
    recall, effort = _climb(lists, queries, vectors, target)
    if recall < target:
        log.warning("Recall is %.3f, not %.3f: thousands of the vectors are nearly the same.", recall, target)
    probes, queries = [effort.probes], queries[: len(queries) // 4]
    for k in MEASURED_KS[1:]:
        # The ten nearest in a share 10 / k of the rows are a sample of the k nearest in all, at that share of the cost.
        rows = np.flatnonzero(random.random(count, np.float32) < MEASURED_KS[0] / k)
        unprobed, _ = _probe_curves(lists, queries, exact.scan(queries, vectors, ASKED, rows)[0])
        probes.append(max(probes[-1], _fewest_probes(unprobed, LISTS_SHARE_OF_LOSS * (1 - target))))
    return recall, effort.depth, probes


def _climb(lists: InvertedLists, queries: NDArray, vectors: Rows, target: float) -> tuple[float, Effort]:
    """Add probes or depth until recall is two standard errors above the target, so that other queries reach it too."""
    truth, distances = exact.rescore(queries, vectors, ASKED, exact.scan(queries, vectors, ASKED + 4)[0])
    unprobed, scanned = _probe_curves(lists, queries, truth)
    probes, depth = _fewest_probes(unprobed, 1 - target), MIN_DEPTH
    while True:
        effort = Effort(probes, depth, probes)
        recalls = (lists.search(queries, vectors, ASKED, effort)[1][:, 1:] <= distances[:, -1:] + TIE).mean(axis=1)
        recall = float(recalls.mean())
        lost_to_lists = unprobed[probes - 1]
        lost_to_codes = 1 - recall - lost_to_lists
        reached = recall - 2 * recalls.std() / math.sqrt(len(recalls)) >= target
        if reached or (depth == MAX_DEPTH and not lost_to_lists):
            return recall, effort
        # Spend where the loss is greatest for the time that it now takes.
        probing_pays = lost_to_lists * depth * CODES_A_CANDIDATE > lost_to_codes * scanned[probes - 1]
        if lost_to_lists and (probing_pays or depth == MAX_DEPTH):
            probes = min(len(unprobed), math.ceil(probes * STEP))
        else:
            depth = min(MAX_DEPTH, math.ceil(depth * STEP))


def _probe_curves(lists: InvertedLists, queries: NDArray, truth: NDArray) -> tuple[NDArray, NDArray]:
    """For 1, 2, ... probes: the share of true neighbours that lie in other lists, and the mean rows scanned."""
    order = lists.nearest_lists(queries, len(lists.sizes))
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(len(lists.sizes)), axis=1)
    needed = np.take_along_axis(ranks, lists.arrays["row_lists"][truth[:, 1:]], axis=1)
    found = np.bincount(needed.ravel(), minlength=len(lists.sizes)).cumsum()
    return 1 - found / needed.size, lists.sizes[order].mean(axis=0).cumsum()


def _fewest_probes(unprobed: NDArray, loss: float) -> int:
    return 1 + int(np.argmax(unprobed <= loss))
