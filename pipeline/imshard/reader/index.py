"""Search a store's vector index: a large tier, a small one for recent images, and the rows that have gone."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from imshard.neighbours import VectorIndex
from imshard.neighbours.rows import widen
from imshard.store.checked_rows import CheckedRows
from imshard.store.files import Store
from imshard.store.records import Tier


class Found(NamedTuple):
    """Each query's nearest images, best first. All arrays are (queries, k)."""

    places: NDArray[np.int64]
    similarity: NDArray[np.float32]
    positions: NDArray[np.int64]
    """Counted through the tiers, for `StoredIndex.vectors`."""


class StoredIndex:
    """Memory-mapped and unchanging, so threads may share it."""

    def __init__(self, store: Store, tiers: Sequence[Tier]) -> None:
        self._indexes = [_open(store, tier) for tier in tiers]
        self._starts = np.cumsum([0, *map(len, self._indexes)])
        self._everything = [
            index.select(_alive(len(index), store.read_array(tier.dead))) if tier.dead else None
            for index, tier in zip(self._indexes, tiers, strict=True)
        ]

    def restrict(self, places: NDArray[np.int64]) -> list[Any]:
        """Prepare `allowed` for searches among only these live places."""
        masks = [np.zeros(len(index), bool) for index in self._indexes]
        positions = self.positions_of(places)
        for mask, start in zip(masks, self._starts, strict=False):
            mask[positions[(positions >= start) & (positions < start + len(mask))] - start] = True
        return [index.select(mask) for index, mask in zip(self._indexes, masks, strict=True)]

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
        return Found(*(np.take_along_axis(array, best, axis=1) for array in joined))

    def positions_of(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """Places ascend within a tier, and from each tier to the next."""
        return np.sum([np.searchsorted(np.asarray(index.ids), places) for index in self._indexes], axis=0)

    def vectors(self, positions: NDArray[np.int64]) -> NDArray[np.float32]:
        """(n, dimensions) unit vectors."""
        if len(self._indexes) == 1:
            return widen(self._indexes[0].vectors[positions])
        vectors = np.empty((len(positions), self._indexes[0].codec.width), np.float32)
        for index, start in zip(self._indexes, self._starts, strict=False):
            inside = (positions >= start) & (positions < start + len(index))
            vectors[inside] = widen(index.vectors[positions[inside] - start])
        return vectors


def use_one_thread() -> None:
    """Keep FAISS calls from this thread on it, where the caller already has a thread a core."""
    faiss.omp_set_num_threads(1)


def _open(store: Store, tier: Tier) -> VectorIndex:
    arrays = {name: store.map_array(array) for name, array in (tier.codec | tier.arrays).items()}
    return VectorIndex.from_arrays(
        arrays, CheckedRows(store, tier.vectors, tier.row_checks), store.map_array(tier.places)
    )


def _alive(count: int, dead: NDArray[np.int64]) -> NDArray[np.bool_]:
    alive = np.ones(count, bool)
    alive[dead] = False
    return alive
