"""The index as callers see it."""

from collections.abc import Mapping
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from imshard.neighbours.codec import Codec
from imshard.neighbours.selection import Selection


class VectorIndex:
    kind = "exact"
    recall = 1.0

    def __init__(self, codec: Codec, vectors: Any, ids: Any) -> None:
        self.codec, self.vectors, self.ids = codec, vectors, ids

    def __len__(self) -> int:
        return self.vectors.shape[0]

    @classmethod
    def build(cls, X: Any, ids: Any = None, *, recall: float = 0.95, seed: int = 0) -> "VectorIndex":
        return cls(Codec(), np.asarray(X[:], np.float16), np.arange(len(X)) if ids is None else np.asarray(ids))

    @classmethod
    def assemble(
        cls,
        codec: Codec,
        encoded: Mapping[str, NDArray],
        vectors: Any,
        ids: Any,
        *,
        recall: float = 0.95,
        seed: int = 0,
    ) -> "VectorIndex":
        return cls(codec, vectors, ids)

    def arrays(self) -> dict[str, NDArray]:
        return self.codec.arrays()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray], vectors: Any, ids: Any) -> "VectorIndex":
        return cls(Codec.from_arrays(arrays), vectors, ids)

    def select(self, allowed: NDArray) -> Selection:
        return Selection(np.flatnonzero(allowed))

    def search(self, queries: Any, k: int = 10, *, exact: bool = False, allowed: Any = None) -> tuple[NDArray, NDArray]:
        rows, similarity = self.search_rows(queries, k, exact=exact, allowed=allowed)
        return self.ids[rows.ravel()].reshape(rows.shape), similarity

    def search_rows(
        self, queries: Any, k: int = 10, *, exact: bool = False, allowed: Any = None
    ) -> tuple[NDArray, NDArray]:
        if not isinstance(allowed, Selection):
            allowed = self.select(np.ones(len(self), bool) if allowed is None else allowed)
        queries = np.atleast_2d(np.asarray(queries, np.float32))
        k = min(k, len(allowed.rows))
        if not k:
            return np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0), np.float32)
        distances, found = faiss.knn(queries, self.vectors[allowed.rows].astype(np.float32), k)
        return allowed.rows[found], 1 - distances / 2
