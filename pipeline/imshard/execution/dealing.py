"""Deal rows out to numbered receivers, such as the partitions of an index, in shares of a bounded size."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

_SPREAD_BITS = 32
_ODD = np.uint64(0x9E3779B97F4A7C15)


def dealt_keys(receivers: NDArray[np.int64], places: NDArray[np.int64]) -> NDArray[np.int64]:
    """The rows of one receiver are spread evenly over a range of keys."""
    spread = places.astype(np.uint64) * _ODD >> np.uint64(64 - _SPREAD_BITS)
    return receivers.astype(np.int64) << _SPREAD_BITS | spread.astype(np.int64)


def shares(counts: NDArray[np.int64], most: int) -> Iterator[tuple[int, int, int, int]]:
    """For each share: its receiver, about how many rows it has, and its least and greatest key."""
    for receiver in np.flatnonzero(counts).tolist():
        parts = -(-int(counts[receiver]) // most)
        for part in range(parts):
            low, stop = ((receiver << _SPREAD_BITS) + (each << _SPREAD_BITS) // parts for each in (part, part + 1))
            yield receiver, int(counts[receiver]) // parts, low, stop - 1
