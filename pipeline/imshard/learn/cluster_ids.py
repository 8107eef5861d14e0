"""Cluster ids that outlive a refit."""

import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError


def match_clusters(old_ids: NDArray, labels: NDArray, count: int, *, next_id: int) -> tuple[NDArray[np.int64], int]:
    """An id for each of `count` new clusters, and the `next_id` to keep for the refit after this.

    `old_ids` (n,) is each row's cluster id before the refit, or -1 for a new row, and `labels` (n,) is its new cluster,
    from 0. Matching is by shared rows, so the vectors may have changed. A cluster inherits an id if it shares at least
    half the rows of the smaller of the two, and the largest overlap goes first: the main part of a split cluster keeps
    the id, and a merged one takes that of its main part. Others get ids from `next_id` up, largest cluster first,
    so that a retired id never returns.
    """
    if old_ids.ndim != 1 or old_ids.shape != labels.shape:
        raise UsageError(f"Expected one old id and one label a row, not shapes {old_ids.shape} and {labels.shape}.")
    if labels.min(initial=0) < 0 or labels.max(initial=-1) >= count:
        raise UsageError(f"Labels must be from 0 to {count - 1}, but run from {labels.min()} to {labels.max()}.")
    if old_ids.max(initial=-1) >= next_id:
        raise UsageError(f"next_id={next_id} must be above every id in use, and {old_ids.max()} is in use.")
    known = old_ids >= 0
    names, olds, old_sizes = np.unique(old_ids[known], return_inverse=True, return_counts=True)
    sizes = np.bincount(labels, minlength=count)
    pairs, overlaps = np.unique(olds * count + labels[known], return_counts=True)
    olds, news = np.divmod(pairs, count)
    strong = np.flatnonzero(2 * overlaps >= np.minimum(old_sizes[olds], sizes[news]))
    ids, taken = np.full(count, -1, np.int64), set()
    for pair in strong[np.argsort(-overlaps[strong], kind="stable")]:
        if ids[news[pair]] < 0 and olds[pair] not in taken:
            ids[news[pair]] = names[olds[pair]]
            taken.add(olds[pair])
    fresh = np.flatnonzero(ids < 0)
    ids[fresh[np.argsort(-sizes[fresh], kind="stable")]] = next_id + np.arange(len(fresh))
    return ids, next_id + len(fresh)
