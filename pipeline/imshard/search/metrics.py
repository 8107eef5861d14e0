"""How good a ranking is, judged by labels: a result is relevant if it has its query's label."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError


class Scores(NamedTuple):
    """(n,) scores at k, one a query, from 0 to 1. The mean of `average_precision` is mAP@k."""

    precision: NDArray[np.float64]
    recall: NDArray[np.float64]
    average_precision: NDArray[np.float64]


def score_rankings(
    labels: NDArray[Any], ranked_labels: NDArray[Any], relevant: NDArray[np.integer], *, k: int
) -> Scores:
    """Score the (n, m) labels of each query's results, best first and without the query, against its (n,) own.

    `relevant` counts the images that each query could find. Missing results, when m < k, count as wrong.
    Average precision divides by min(relevant, k), so a perfect ranking scores 1. With nothing to find, recall
    and average precision are NaN: average with `np.nanmean`.
    """
    if k < 1:
        raise UsageError(f"k must be at least 1, not {k}.")
    hits = ranked_labels[:, :k] == labels[:, None]
    found = hits.sum(axis=1)
    precisions = hits * hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    possible = np.where(relevant > 0, relevant, np.nan)
    return Scores(found / k, found / possible, precisions.sum(axis=1) / np.minimum(possible, k))


def count_relevant(labels: NDArray[Any]) -> NDArray[np.intp]:
    """For each of a collection's (n,) labels, how many other images have it."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return counts[classes] - 1
