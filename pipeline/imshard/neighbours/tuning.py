"""Finds the least effort that reaches a recall target on the collection's own vectors."""

import logging
import math

import numpy as np
from numpy.typing import NDArray

from imshard.neighbours import exact
from imshard.neighbours.lists import TUNED_K, Effort, InvertedLists
from imshard.neighbours.rows import Rows, widen

log = logging.getLogger(__name__)

MIN_DEPTH, MAX_DEPTH = 20, 4096
STEP = 1.25
CODES_A_CANDIDATE = 200  # Scanning this many codes takes as long as keeping and re-scoring one candidate.
TIE = 2e-6  # Squared distances that differ by less are equal, to the precision of the arithmetic.


def tune(lists: InvertedLists, vectors: Rows, *, target: float, seed: int) -> tuple[Effort, float]:
    """The effort, and the recall@10 that it gave. Stored rows are the queries, each left out of its own results.

    The search stops when recall is two standard errors above the target, so that other queries reach it too.
    """
    count, list_count = vectors.shape[0], len(lists.sizes)
    # Exact answers cost one product of the queries with every row.
    own = np.random.default_rng(seed).choice(count, 1000 if count <= 2_000_000 else 500, replace=False)
    queries = widen(vectors[np.sort(own)])
    truth, distances = exact.rescore(queries, vectors, TUNED_K + 1, exact.scan(queries, vectors, TUNED_K + 4)[0])
    limits = distances[:, -1:] + TIE
    unprobed, scanned = _probe_curves(lists, queries, truth[:, 1:])
    max_depth = min(MAX_DEPTH, count // 4)
    effort = Effort(1 + int(np.argmax(unprobed <= 1 - target)), MIN_DEPTH)
    while True:
        # The first result is the query, or ties with it.
        recalls = (lists.search(queries, vectors, TUNED_K + 1, effort)[1][:, 1:] <= limits).mean(axis=1)
        recall = float(recalls.mean())
        if recall - 2 * recalls.std() / math.sqrt(len(recalls)) >= target:
            return effort, recall
        lost_to_lists = unprobed[effort.probes - 1]
        lost_to_codes = 1 - recall - lost_to_lists
        can_probe, can_deepen = lost_to_lists > 0, effort.depth < max_depth
        # Spend where the loss is greatest for the time that it now takes.
        probing_pays = lost_to_lists * effort.depth * CODES_A_CANDIDATE > lost_to_codes * scanned[effort.probes - 1]
        if can_probe and (probing_pays or not can_deepen):
            effort = Effort(min(list_count, math.ceil(effort.probes * STEP)), effort.depth)
        elif can_deepen:
            effort = Effort(effort.probes, min(max_depth, math.ceil(effort.depth * STEP)))
        else:
            if recall < target:
                log.warning("Recall is %.3f, not %.3f: thousands of the vectors are nearly the same.", recall, target)
            return effort, recall


def _probe_curves(lists: InvertedLists, queries: NDArray, truth: NDArray) -> tuple[NDArray, NDArray]:
    """For 1, 2, ... probes: the share of true neighbours that lie in other lists, and the mean rows scanned."""
    order = lists.nearest_lists(queries, len(lists.sizes))
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(len(lists.sizes)), axis=1)
    needed = np.take_along_axis(ranks, lists.arrays["row_lists"][truth], axis=1)
    found = np.bincount(needed.ravel(), minlength=len(lists.sizes)).cumsum()
    return 1 - found / needed.size, lists.sizes[order].mean(axis=0).cumsum()
