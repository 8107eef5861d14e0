"""A large array with a checksum for each block, so that using some of its rows neither reads nor fetches the rest."""

import mmap
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from imshard.store.files import Store
from imshard.store.records import Array

BLOCK_BYTES = 1 << 12
"""A block is as many whole rows as fit in this. It is part of the format."""
_BLOCKS_A_REQUEST = 2048
_REQUESTS_AT_ONCE = 16
_PIECEMEAL_SHARE = 0.02
"""A run that has fetched this share of an array piece by piece is likely to want it all, which is then quicker."""


def write_large(store: Store, name: str, parts: Iterable[NDArray[Any]], dtype: str, shape: tuple[int, ...]) -> Array:
    """Write consecutive parts of an array, holding one at a time."""
    size, checks, rest = _block_rows(dtype, shape) * _row_bytes(dtype, shape), list[int](), b""

    def checked() -> Iterator[NDArray[Any]]:
        nonlocal rest
        for part in parts:
            content = np.ascontiguousarray(part, dtype).reshape(-1).view(np.uint8).data
            start = -len(rest) % size
            blocks: list[Any] = [rest + content[:start]] if rest else []
            blocks += [content[at : at + size] for at in range(start, len(content), size)]
            rest = bytes(blocks.pop()) if len(blocks[-1]) < size else b""
            checks.extend(map(xxhash.xxh3_64_intdigest, blocks))
            yield part

    array = store.write_blocks(name, checked(), dtype, shape)
    checks += [xxhash.xxh3_64_intdigest(rest)] if rest else []
    if len(checks) < 2:
        return array
    return array.replace(blocks=store.write(f"{name}.blocks", [np.array(checks, "<u8").tobytes()]))


def open_large(store: Store, array: Array) -> Any:
    """Its rows, for indexing. An array without checksums of blocks is verified, and fetched, whole."""
    return LargeArray(store, array) if array.blocks else store.map_array(array)


class LargeArray:
    """A block is verified when it is first used. A remote one is fetched then, into a sparse file in the cache.

    That file needs no record of what it holds: a block is there if it has its checksum. Threads may share one.
    """

    def __init__(self, store: Store, array: Array) -> None:
        assert array.blocks is not None
        self._store, self._file, self.shape, self.dtype = store, array.chunk, array.shape, np.dtype(array.dtype)
        self._checks = np.frombuffer(store.read(array.blocks), "<u8")
        self._block_rows = _block_rows(array.dtype, array.shape)
        self._block_bytes = self._block_rows * _row_bytes(array.dtype, array.shape)
        self._ready, self._is_whole, self._fetched = np.zeros(len(self._checks), bool), False, 0
        with store.access("read", self._file.name):
            self._opened = store.open_sparse(self._file)
            if self._opened.seek(0, os.SEEK_END) != self._file.size:
                raise store.damaged(self._file.name)
            self._map = mmap.mmap(self._opened.fileno(), 0, access=mmap.ACCESS_READ)
        self._bytes = memoryview(self._map)
        if not store.remote:
            self._opened.close()
        self.unverified: NDArray[Any] = np.frombuffer(self._bytes, array.dtype).reshape(array.shape)
        """The whole array, of which only what has been loaded may be used."""

    def __len__(self) -> int:
        return self.shape[0]

    def __del__(self) -> None:
        if hasattr(self, "_opened"):
            self._opened.close()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self[:], dtype, copy=copy)

    def __getitem__(self, rows: slice | NDArray[Any]) -> NDArray[Any]:
        """By a slice, by row numbers, or by a mask."""
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            self.load([start], [stop])
            return self.unverified[rows]
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        if not self._is_whole:
            self._load_blocks(rows % len(self) // self._block_rows)
        return self.unverified.take(rows, axis=0)

    def searchsorted(self, values: NDArray[Any]) -> NDArray[np.intp]:
        """For an ascending array. A few values are found without reading the rest."""
        if self._is_whole or values.size * (len(self).bit_length() if self._store.remote else 2) > len(self._ready):
            return self[:].searchsorted(values)
        if not self._store.remote:  # Wherever damage leads a search, the two rows that it ends between show it.
            found = self.unverified.searchsorted(values)
            self._load_blocks(np.append(found - 1, found).clip(0, len(self) - 1) // self._block_rows)
            return found
        low, high = np.zeros(values.shape, np.intp), np.full(values.shape, len(self))
        while (low < high).any():
            middle = np.minimum((low + high) // 2, len(self) - 1)
            is_past = self[middle] < values
            low, high = np.where(is_past, middle + 1, low), np.where(is_past, high, np.minimum(middle, high))
        return low

    def load(self, starts: Iterable[int], stops: Iterable[int]) -> None:
        """Make these ranges of rows usable in `unverified`."""
        if not self._is_whole:
            step = self._block_rows
            spans = [np.arange(start // step, -(-stop // step)) for start, stop in zip(starts, stops, strict=True)]
            self._load_blocks(np.concatenate([np.empty(0, np.intp), *spans]))

    def _load_blocks(self, blocks: NDArray[Any]) -> None:
        if not len(blocks := blocks[~self._ready[blocks]]):
            return
        if self._store.remote and not self._store.cached and self._fetched > _PIECEMEAL_SHARE * len(self._ready):
            blocks = np.flatnonzero(~self._ready)
        blocks = np.unique(blocks)
        if not self._store.remote and 2 * len(blocks) < len(self._ready):
            self._ask_for(blocks)
        absent = self._failing(blocks)
        if len(absent) and self._store.remote:
            self._fetched += len(absent)
            breaks = np.flatnonzero((np.diff(absent) > 1) | (absent[1:] % _BLOCKS_A_REQUEST == 0)) + 1
            with self._store.access("read", self._file.name), ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
                list(pool.map(self._fetch, np.split(absent, breaks)))
            absent = self._failing(absent)
        if len(absent):
            raise self._store.damaged(self._file.name)
        self._ready[blocks] = True
        self._is_whole = bool(self._ready.all())

    def _ask_for(self, blocks: NDArray[Any]) -> None:
        """From a cold disk they then come together, and without the half megabyte that it would read around each."""
        firsts = np.flatnonzero(np.diff(blocks, prepend=-2) > 1)
        starts, lengths = blocks[firsts] * self._block_bytes, np.diff(firsts, append=len(blocks)) * self._block_bytes
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            self._map.madvise(mmap.MADV_WILLNEED, start - start % mmap.PAGESIZE, length + start % mmap.PAGESIZE)

    def _failing(self, blocks: NDArray[Any]) -> NDArray[Any]:
        size = self._block_bytes
        found = (xxhash.xxh3_64_intdigest(self._bytes[start : start + size]) for start in (blocks * size).tolist())
        return blocks[np.fromiter(found, np.uint64, len(blocks)) != self._checks[blocks]]

    def _fetch(self, run: NDArray[Any]) -> None:
        start, stop = int(run[0]) * self._block_bytes, min((int(run[-1]) + 1) * self._block_bytes, self._file.size)
        content = memoryview(self._store.read_range(self._file.name, start, stop))
        while len(content):
            written = os.pwrite(self._opened.fileno(), content, start)
            content, start = content[written:], start + written


def _row_bytes(dtype: str, shape: tuple[int, ...]) -> int:
    return np.dtype(dtype).itemsize * prod(shape[1:])


def _block_rows(dtype: str, shape: tuple[int, ...]) -> int:
    return max(1, BLOCK_BYTES // _row_bytes(dtype, shape))
