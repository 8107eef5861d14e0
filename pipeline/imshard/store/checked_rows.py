"""A large mapped array whose rows are verified as they are read, so that opening it reads nothing."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard.store.files import Store
from imshard.store.records import Array


@cache
def _multipliers(width: int) -> NDArray[np.uint32]:
    mixed = np.arange(1, width + 1, dtype=np.uint32) * np.uint32(0x9E3779B1)
    return (mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B) | np.uint32(1)


def row_checks(rows: NDArray[np.float16]) -> NDArray[np.uint32]:
    """Each row's words times fixed odd numbers, summed modulo 2**32: any change to one word changes it."""
    words = np.ascontiguousarray(rows).view(np.uint16 if rows.shape[-1] % 2 else np.uint32)
    return np.asarray(np.einsum("...i,i->...", words, _multipliers(words.shape[-1])), np.uint32)


class CheckedRows:
    """(n, d) float16 rows, indexed by a slice or by row numbers."""

    def __init__(self, store: Store, array: Array, checks: Array) -> None:
        self._store, self._file = store, array.chunk
        self._rows = store.map_array(array, verify=False)
        self._checks = store.map_array(checks)
        self.shape, self.dtype = self._rows.shape, self._rows.dtype

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Any) -> NDArray[np.float16]:
        rows = self._rows[key] if isinstance(key, slice) else self._rows.take(key, axis=0)
        if (row_checks(rows) != self._checks[key]).any():
            raise self._store.discard(self._file)
        return rows
