"""Finds a stored row from its own value, even among more near copies than the codes can tell apart.

The table is one sorted uint64 a row: a hash of the vector in the high bits, and the row's number in the low bits.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray


@cache
def _weights(width: int, row_bits: int) -> NDArray:
    # Stored tables depend on these numbers. NumPy keeps a bit generator's raw stream the same in every release.
    return (np.random.PCG64(0).random_raw(width) | 1) << row_bits


def fingerprint(halves: NDArray, *, row_bits: int = 0) -> NDArray:
    """Hash float16 (n, d) to uint64 (n,), shifted left by `row_bits`."""
    return halves.view(np.uint16).astype(np.uint64).dot(_weights(halves.shape[1], row_bits))


def make_table(fingerprints: NDArray) -> NDArray:
    table = fingerprints << len(fingerprints).bit_length()
    table |= np.arange(len(table), dtype=np.uint64)
    table.sort()
    return table


def add_own_rows(table: NDArray, queries: NDArray, candidates: NDArray, mask: NDArray | None) -> None:
    """Where a query is a stored vector that `mask` allows and `candidates` lacks, make it the last candidate."""
    hashes = fingerprint(queries.astype(np.float16), row_bits=len(table).bit_length())
    rows = table[np.minimum(table.searchsorted(hashes), len(table) - 1)] ^ hashes
    if min(rows.tolist()) < len(table):
        (stored,) = (rows < len(table)).nonzero()
        rows = rows[stored].view(np.int64)
        lacking = (candidates[stored] != rows[:, None]).all(axis=1)
        if mask is not None:
            lacking &= mask[rows]
        candidates[stored[lacking], -1] = rows[lacking]
