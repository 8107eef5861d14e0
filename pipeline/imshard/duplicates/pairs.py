"""Pairs of images, as arrays of their ids or row numbers."""

import numpy as np
from numpy.typing import NDArray

Nodes = NDArray[np.int64]
Pairs = NDArray[np.int64]
"""(m, 2)"""
NO_PAIRS: Pairs = np.empty((0, 2), np.int64)


def distinct_pairs(pairs: Pairs, *, without: Pairs = NO_PAIRS) -> Pairs:
    """Each pair of two different numbers once, sorted, the lower first, leaving out those in `without`."""
    both = np.sort(np.concatenate([without, pairs]).astype(np.int64), axis=1)
    order = np.lexsort((both[:, 1], both[:, 0]))  # Stable, so a dropped pair comes before its repeats.
    both = both[order]
    first = np.diff(both, axis=0, prepend=both[:1] - 1).any(axis=1)
    return both[first & (order >= len(without)) & (both[:, 0] != both[:, 1])]
