"""A large mapped array whose rows are verified as they are read, so that opening it reads nothing."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard.store.files import Store
from imshard.store.records import Checked


@cache
def _multipliers(width: int) -> NDArray[np.uint32]:
    mixed = np.arange(1, width + 1, dtype=np.uint32) * np.uint32(0x9E3779B1)
    return (mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B) | np.uint32(1)


def row_checks(rows: NDArray[Any]) -> NDArray[np.uint32]:
    """Each row's words times fixed odd numbers, summed modulo 2**32: any change to one word changes it."""
    words: NDArray[Any] = np.ascontiguousarray(rows).view(
        np.uint16 if rows.shape[-1] * rows.itemsize % 4 else np.uint32
    )
    return np.asarray(np.einsum("...i,i->...", words, _multipliers(words.shape[-1])), np.uint32)


def write_checked(
    store: Store, name: str, blocks: Iterable[NDArray[Any]], dtype: str, shape: tuple[int, int]
) -> Checked:
    """Write consecutive blocks of rows, holding one at a time."""
    checks: list[NDArray[np.uint32]] = []

    def counted() -> Iterator[NDArray[Any]]:
        for block in blocks:
            checks.append(row_checks(block))
            yield block

    values = store.write_blocks(name, counted(), dtype, shape)
    return Checked(values=values, checks=store.write_array(f"{name}_checks", np.concatenate(checks)))


class CheckedRows:
    """(n, d) rows, indexed by a slice or by row numbers."""

    def __init__(self, store: Store, array: Checked) -> None:
        self._store, self._file = store, array.values.chunk
        self._rows = store.map_array(array.values, verify=False)
        self._checks = store.map_array(array.checks)
        self.shape, self.dtype = self._rows.shape, self._rows.dtype

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        rows = self._rows[key] if isinstance(key, slice) else self._rows.take(key, axis=0)
        if (row_checks(rows) != self._checks[key]).any():
            raise self._store.discard(self._file)
        return rows
