"""Search a store's vector index: a large tier, a small one for recent images, and the rows that have gone."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from imshard import neighbours
from imshard.neighbours.rows import widen
from imshard.store.files import Store
from imshard.store.large_arrays import open_large
from imshard.store.records import Tier


class Found(NamedTuple):
    """Each query's nearest images, best first. All arrays are (queries, k)."""

    places: NDArray[np.int64]
    similarity: NDArray[np.float32]
    positions: NDArray[np.int64]
    """Counted through the tiers, for `StoredIndex.vectors`."""

    def taken(self, columns: NDArray[np.intp]) -> "Found":
        """The given (queries, n) columns of each row."""
        return Found._make(np.take_along_axis(array, columns, axis=1) for array in self)


class StoredIndex:
    """Memory-mapped and unchanging, so threads may share it."""

    def __init__(self, store: Store, tiers: Sequence[Tier]) -> None:
        self._store, self._tiers = store, tiers
        self._indexes = [_open(store, tier) for tier in tiers]
        self._starts = np.cumsum([0, *map(len, self._indexes)])
        self._everything = self.excluding(np.empty(0, np.int64))

    def restrict(self, places: NDArray[np.int64]) -> list[Any]:
        """Prepare `allowed` for searches among only these live places."""
        mask = np.zeros(self._starts[-1], bool)
        mask[self.positions_of(places)] = True
        return self._selections(mask)

    def excluding(self, places: NDArray[np.int64]) -> list[Any]:
        """Prepare `allowed` for searches among all live places but these."""
        dead = [
            self._store.read_array(tier.dead) + start
            for tier, start in zip(self._tiers, self._starts, strict=False)
            if tier.dead
        ]
        if not dead and not len(places):
            return [None] * len(self._indexes)
        mask = np.ones(self._starts[-1], bool)
        mask[np.concatenate([self.positions_of(places), *dead])] = False
        return self._selections(mask)

    def _selections(self, mask: NDArray[np.bool_]) -> list[Any]:
        return [
            index.select(part) for index, part in zip(self._indexes, np.split(mask, self._starts[1:-1]), strict=True)
        ]

    def search(
        self, queries: NDArray[np.float32], k: int, *, exact: bool = False, allowed: list[Any] | None = None
    ) -> Found:
        parts = []
        for index, start, selection in zip(self._indexes, self._starts, allowed or self._everything, strict=False):
            rows, similarity = index.search_rows(queries, k, exact=exact, allowed=selection)
            parts.append(Found(index.ids[rows], similarity, rows + start))
        if len(parts) == 1:
            return parts[0]
        joined = Found(*(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)))
        best = np.argsort(-joined.similarity, axis=1, kind="stable")[:, :k]
        return joined.taken(best)

    def positions_of(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """Places ascend within a tier, and from each tier to the next."""
        return np.sum([cast(Any, index.ids).searchsorted(places) for index in self._indexes], axis=0)

    def places_of(self, allowed: list[Any]) -> NDArray[np.int64]:
        """The places that `restrict` or `excluding` left."""
        return np.concatenate([index.ids[each.rows] for index, each in zip(self._indexes, allowed, strict=True)])

    def vectors(self, positions: NDArray[np.int64]) -> NDArray[np.float32]:
        """(n, dimensions) unit vectors."""
        return widen(self._gather([index.vectors for index in self._indexes], positions))

    def sketches(self, positions: NDArray[np.int64]) -> NDArray[np.uint8]:
        return self._gather(self._sketches, positions)

    @cached_property
    def _sketches(self) -> list[Any]:
        return [open_large(self._store, tier.sketches) for tier in self._tiers if tier.sketches]

    def _gather(self, arrays: Sequence[Any], positions: NDArray[np.int64]) -> NDArray[Any]:
        if len(arrays) == 1:
            return np.asarray(arrays[0][positions])
        rows = np.empty((len(positions), arrays[0].shape[1]), arrays[0].dtype)
        for array, start in zip(arrays, self._starts, strict=False):
            inside = (positions >= start) & (positions < start + len(array))
            rows[inside] = array[positions[inside] - start]
        return rows


def shared_index(store: Store, tiers: Sequence[Tier]) -> StoredIndex:
    """One mapping for all the tasks of this process that use these tiers at the same time."""
    key = (store.location, *(file.name for tier in tiers for file in tier.files()))
    with _opening:
        index = _in_use.get(key) or StoredIndex(store, tiers)
        _in_use[key] = index
    return index


_opening = threading.Lock()
_in_use: WeakValueDictionary[tuple[str, ...], StoredIndex] = WeakValueDictionary()


def _open(store: Store, tier: Tier) -> "neighbours.VectorIndex":
    arrays = {name: open_large(store, array) for name, array in (tier.codec | tier.arrays).items()}
    return neighbours.VectorIndex.from_arrays(arrays, open_large(store, tier.vectors), open_large(store, tier.places))
