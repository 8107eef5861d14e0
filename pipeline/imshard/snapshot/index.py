"""Search a store's vector index. It has a large tier and smaller ones of later images, each in partitions."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from imshard import neighbours
from imshard.neighbours.rows import widen
from imshard.store.files import Store
from imshard.store.large_arrays import open_large
from imshard.store.place_sets import PlaceSet
from imshard.store.records import Array, Partition, Tier
from imshard.system.open_files import allow_open_files

Mask = NDArray[np.bool_]

_ROW_BITS = 40
_OPEN_PARTITIONS, _FILES_A_PARTITION = 128, 32
"""The latter allows for a server, which holds two snapshots for a while."""


class Found(NamedTuple):
    """Each query's nearest images, best first. All arrays are (queries, k)."""

    places: NDArray[np.int64]
    similarity: NDArray[np.float32]
    positions: NDArray[np.int64]
    """A partition and a row of it, for `StoredIndex.vectors`."""


class Allowed:
    """The images that a search may return, prepared once for any number of searches."""

    def __init__(self, places: PlaceSet, sizes: NDArray[np.int64]) -> None:
        self.places, self.sizes = places, sizes


def rows_in(store: Store, *arrays: Array | None) -> NDArray[np.int64]:
    """A partition's `dead` or `repeats`, or both."""
    return np.concatenate([np.empty(0, np.int64), *(store.read_array(each) for each in arrays if each)])


class OpenPartition:
    def __init__(self, store: Store, partition: Partition) -> None:
        self._store, self._partition = store, partition
        arrays = {name: _opened(store, array) for name, array in partition.arrays.items()}
        self.index = neighbours.VectorIndex.from_arrays(
            arrays, _opened(store, partition.vectors), _opened(store, partition.places)
        )
        self._selections: WeakKeyDictionary[Allowed, Any] = WeakKeyDictionary()

    def without(self, *arrays: Array | None) -> Any:
        """The index's selection of all rows but these."""
        if not len(rows := rows_in(self._store, *arrays)):
            return None
        mask = np.ones(self._partition.rows, bool)
        mask[rows] = False
        return self.index.select(mask)

    @cached_property
    def _live(self) -> Any:
        return self.without(self._partition.dead)

    def selection(self, allowed: Allowed | None) -> Any:
        if allowed is not None and allowed not in self._selections:
            self._selections[allowed] = self.index.select(allowed.places.has(self.index.ids[:]))
        return self._live if allowed is None else self._selections[allowed]


def _opened(store: Store, array: Array) -> Any:
    return store.read_array(array) if array.chunk.size < 1 << 16 else open_large(store, array)


class Router:
    """Which partitions of a tier a query must search."""

    def __init__(self, store: Store, centres: Array | None, cells: NDArray[np.int64]) -> None:
        self._centres, self._cells = centres and store.read_array(centres), cells

    @classmethod
    def of(cls, store: Store, tier: Tier) -> "Router":
        return cls(store, tier.centres, np.array([each.cell for each in tier.partitions]))

    def walls(self, queries: NDArray[np.float32]) -> NDArray[np.float32]:
        """(queries, partitions), as in `neighbours.cells`."""
        if self._centres is None:
            return np.zeros((len(queries), len(self._cells)), np.float32)
        return neighbours.cells.wall_distances(queries, cast(Any, self._centres))[:, self._cells]


class StoredIndex:
    """Memory-mapped and unchanging, so threads may share it. A partition is opened when a query first needs it."""

    def __init__(self, store: Store, tiers: Sequence[Tier]) -> None:
        self._store, self._tiers = store, tiers
        self._partitions = [partition for tier in tiers for partition in tier.partitions]
        self._routers = [Router.of(store, tier) for tier in tiers]
        self._sizes = np.array([each.live for each in self._partitions])
        self._cuts = np.cumsum([len(tier.partitions) for tier in tiers])[:-1]
        allow_open_files(_FILES_A_PARTITION * min(len(self._partitions), _OPEN_PARTITIONS))
        self._open = lru_cache(_OPEN_PARTITIONS)(partial(_open, store, self._partitions))

    def restrict(self, places: PlaceSet) -> Allowed:
        """Prepare `allowed` for searches among only these live places."""
        return Allowed(places, np.array([places.has(each).sum() for each in self._places()]))

    def places_of(self, allowed: Allowed) -> NDArray[np.int64]:
        return np.sort(np.concatenate([each[allowed.places.has(each)] for each in self._places()]))

    def _places(self) -> Iterator[NDArray[np.int64]]:
        return self._store.each(self._partitions, lambda partition: self._store.read_array(partition.places))

    def search(
        self,
        queries: NDArray[np.float32],
        k: int,
        *,
        exact: bool = False,
        allowed: Allowed | None = None,
        sure: int = 0,
    ) -> Found:
        """Other cells are searched until the first `sure` results, or all k, are as good as the index's recall."""
        if len(self._partitions) == 1:
            return self._search(0, queries, k, exact, allowed)
        sizes = self._sizes if allowed is None else allowed.sizes
        k = min(k, int(sizes.sum()))
        best = Found(*(np.full((len(queries), k), *fill) for fill in ((-1,), (-np.inf, np.float32), (-1,))))
        if not k or not len(queries):
            return best
        walls, cells = [router.walls(queries) for router in self._routers], neighbours.cells
        first = np.hstack(
            [cells.first_choice(*each, k) for each in zip(walls, np.split(sizes, self._cuts), strict=True)]
        )
        self._improve(best, first, queries, exact, allowed)
        bound = best.similarity[:, min(sure or k, k) - 1]
        everywhere = exact or (allowed is not None and sizes.sum() <= neighbours.index.EXACT_ROWS)
        near = [
            cells.in_reach(each, bound, None if everywhere else tier.reach)
            for each, tier in zip(walls, self._tiers, strict=True)
        ]
        self._improve(best, np.hstack(near) & ~first & (sizes > 0), queries, exact, allowed)
        return best

    def _improve(
        self, best: Found, wanted: Mask, queries: NDArray[np.float32], exact: bool, allowed: Allowed | None
    ) -> None:
        k, arrays = best.places.shape[1], list[Any](best)
        for number in np.flatnonzero(wanted.any(axis=0)).tolist():
            asking = np.flatnonzero(wanted[:, number])
            found: Any = self._search(number, queries[asking], k, exact, allowed)
            joined = [np.hstack([ours[asking], theirs]) for ours, theirs in zip(arrays, found, strict=True)]
            order = np.arange(len(asking))[:, None], np.argsort(-joined[1], axis=1, kind="stable")[:, :k]
            for ours, both in zip(arrays, joined, strict=True):
                ours[asking] = both[order]

    def _search(self, number: int, queries: NDArray[np.float32], k: int, exact: bool, allowed: Allowed | None) -> Found:
        opened = self._open(number)
        rows, similarity = opened.index.search_rows(queries, k, exact=exact, allowed=opened.selection(allowed))
        return Found(opened.index.ids[rows], similarity, rows + (number << _ROW_BITS))

    def vectors(self, positions: NDArray[np.int64]) -> NDArray[np.float32]:
        """(n, dimensions) unit vectors."""
        if len(self._partitions) == 1:
            return widen(self._open(0).index.vectors[positions])
        numbers, found = positions >> _ROW_BITS, np.empty((len(positions), self._tiers[0].dimensions), np.float16)
        for number in set(numbers.tolist()):
            found[numbers == number] = self._open(number).index.vectors[
                positions[numbers == number] - (number << _ROW_BITS)
            ]
        return widen(found)


def _open(store: Store, partitions: Sequence[Partition], number: int) -> OpenPartition:
    return OpenPartition(store, partitions[number])
