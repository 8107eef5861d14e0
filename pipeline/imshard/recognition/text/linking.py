"""Single-link clustering of boxes."""

import numpy as np
from numpy.typing import NDArray

Pairs = tuple[NDArray[np.intp], NDArray[np.intp]]


def pairs_within(places: NDArray[np.float64], reach: NDArray[np.float64] | float) -> Pairs:
    """Each item, with each item whose place is at least its own and less than `reach`, which is positive, beyond."""
    order = np.argsort(places)
    counts = np.searchsorted(places[order], (places + reach)[order]) - np.arange(len(order)) - 1
    starts = np.repeat(np.arange(len(order)), counts)
    return order[starts], order[starts + 1 + np.arange(len(starts)) - (np.cumsum(counts) - counts)[starts]]


def single_link(count: int, firsts: NDArray[np.intp], seconds: NDArray[np.intp]) -> NDArray[np.intp]:
    """The least member of each one's cluster. SciPy's routine takes longer to import than a page takes to read."""
    groups = np.arange(count)
    while np.any(groups[firsts] != groups[seconds]):
        ends = groups[firsts], groups[seconds]
        np.minimum.at(groups, np.maximum(*ends), np.minimum(*ends))
        while np.any(groups != groups[groups]):
            groups = groups[groups]
    return groups
