"""The index as callers see it: building, searching, saving."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from imshard.errors import StoreError, UsageError
from imshard.neighbours import files
from imshard.neighbours.codec import Codec
from imshard.neighbours.effort import Tuning, effort_for
from imshard.neighbours.exact import scan
from imshard.neighbours.lists import InvertedLists
from imshard.neighbours.rows import Rows, blocks, checked_unit_rows, narrow, widen
from imshard.neighbours.selection import Selection
from imshard.neighbours.tuning import tune

EXACT_ROWS = 8192  # Brute force over this many rows takes well under a millisecond.
ONE, HALF = np.array(1, np.float32), np.array(0.5, np.float32)  # Cheaper operands than Python's numbers.


class VectorIndex:
    """Nearest neighbours among unit-length vectors. Make one with `build`, `assemble`, `from_arrays` or `load`.

    `vectors` (float16) and `ids` are indexed by row. `recall` is the recall@10 measured when the index was built.
    An index never changes, and threads may share it.
    """

    def __init__(self, arrays: Mapping[str, NDArray], vectors: Rows, ids: Rows) -> None:
        self.codec, self.vectors, self.ids = Codec.from_arrays(arrays), vectors, ids
        self._count = int(arrays["count"][0])
        if tuple(vectors.shape) != (self._count, self.codec.width) or tuple(ids.shape) != (self._count,):
            raise StoreError(
                f"The index is of {self._count} vectors of {self.codec.width} dimensions, but was given vectors of "
                f"shape {vectors.shape} and ids of shape {ids.shape}."
            )
        self._lists, self.recall = None, 1.0
        if "tuning" in arrays:
            self._lists, self._tuning = InvertedLists(self.codec, arrays), Tuning.from_array(arrays["tuning"])
            self.recall = self._tuning.recall

    @classmethod
    def build(cls, X: Any, ids: ArrayLike | None = None, *, recall: float = 0.95, seed: int = 0) -> Self:
        """Index unit rows (n, d): a NumPy, Zarr or Dask array, or anything else that can be sliced.

        `ids` (n,) are numbers or strings, and default to row numbers. `recall` is the target for recall@10.
        """
        _check_target(recall)
        source = X if hasattr(X, "shape") else checked_unit_rows(X, "vectors")
        if len(source.shape) != 2 or 0 in source.shape:
            raise UsageError(f"vectors must have the shape (rows, dimensions), both at least 1, not {source.shape}.")
        count, width = source.shape
        ids = np.arange(count) if ids is None else _checked_ids(ids, count)
        halves = (
            narrow(checked_unit_rows(source[part], "vectors", first_row=part.start)) for part in blocks(count, width)
        )
        vectors = np.concatenate(list(halves)) if count <= EXACT_ROWS else files.spill(halves, width)
        sample = np.random.default_rng(seed).choice(count, Codec.sample_size(count), replace=False)
        codec = Codec.train(widen(vectors[np.sort(sample)]), count, seed=seed)
        return cls.assemble(codec, codec.encode(vectors), vectors, ids, recall=recall, seed=seed)

    @classmethod
    def assemble(
        cls,
        codec: Codec,
        encoded: Mapping[str, NDArray],
        vectors: Rows,
        ids: Rows,
        *,
        recall: float = 0.95,
        seed: int = 0,
    ) -> Self:
        """Merge what `codec.encode` gave for `vectors` (float16, never copied whole), and tune to `recall`."""
        _check_target(recall)
        count = vectors.shape[0]
        arrays = {**codec.arrays(), "count": np.array([count])}
        if count > EXACT_ROWS and recall < 1:
            if (lengths := {len(array) for array in encoded.values()}) != {count}:
                raise UsageError(f"There are {count} vectors, but the encoded arrays have {sorted(lengths)} rows.")
            lists = InvertedLists.merge(codec, encoded)
            arrays |= {**lists.arrays, "tuning": tune(lists, vectors, target=recall, seed=seed).to_array()}
        return cls(arrays, vectors, ids)

    def arrays(self) -> dict[str, NDArray]:
        """Everything but the vectors and ids, as plain numeric arrays. None is empty."""
        arrays = {**self.codec.arrays(), "count": np.array([self._count])}
        return arrays if self._lists is None else {**arrays, **self._lists.arrays, "tuning": self._tuning.to_array()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray], vectors: Rows, ids: Rows) -> Self:
        """The inverse of `arrays`. Memory maps are searched where they lie, if they are aligned to 32 bytes."""
        return cls(arrays, vectors, ids)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the index, with its vectors and ids, as one file."""
        files.write(Path(path), {**self.arrays(), "vectors": self.vectors, "ids": self.ids})

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Memory-map a file that `save` wrote."""
        arrays = files.read(Path(path))
        return cls(arrays, arrays["vectors"], arrays["ids"])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.arrays(), self.vectors, self.ids)

    def __len__(self) -> int:
        return self._count

    @property
    def kind(self) -> str:
        if self._lists is None:
            return "exact"
        return (
            f"inverted lists of {self.codec.code_bytes}-byte codes "
            f"(probes up to {self._tuning.probes[0]} of {len(self._lists.sizes)}, re-scores {self._tuning.depth})"
        )

    def select(self, allowed: ArrayLike) -> Selection:
        """Prepare a boolean mask (n,) once, to pass as `allowed` to many searches of this index."""
        mask = np.array(allowed)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise UsageError(
                f"allowed must be {len(self)} booleans, one a row, not {mask.dtype} of shape {mask.shape}."
            )
        return Selection(mask, self, self._lists.allowed_sizes(mask) if self._lists else np.empty(0, np.int64))

    def search(
        self, queries: ArrayLike, k: int = 10, *, exact: bool = False, allowed: ArrayLike | Selection | None = None
    ) -> tuple[NDArray, NDArray]:
        """The ids and float32 similarities of each query's nearest rows, best first, both (q, min(k, rows allowed)).

        `queries` are unit rows (q, d), or one vector (d,). `allowed` is a boolean mask over the rows, or the result of
        `select`. It filters before the search. `exact` compares with every allowed row.
        """
        rows, similarity = self.search_rows(queries, k, exact=exact, allowed=allowed)
        return self.ids[rows.ravel()].reshape(rows.shape), similarity

    def search_rows(
        self, queries: ArrayLike, k: int = 10, *, exact: bool = False, allowed: ArrayLike | Selection | None = None
    ) -> tuple[NDArray, NDArray]:
        """Like `search`, but gives int64 row numbers."""
        queries = checked_unit_rows(queries, "queries", width=self.codec.width)
        if not isinstance(k, (int, np.integer)) or k < 1:
            raise UsageError(f"k must be a whole number of at least 1, not {k!r}.")
        selection = None if allowed is None else self._selection(allowed)
        count = self._count if selection is None else selection.count
        k = min(int(k), count)
        if not k or not len(queries):
            return np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32)
        if not exact and self._lists is not None and count > EXACT_ROWS:
            effort = effort_for(self._tuning, k, count / self._count)
            if 2 * effort.depth <= count:
                rows, distances = self._lists.search(queries, self.vectors, k, effort, selection)
                return rows, ONE - HALF * distances
        rows, distances = scan(queries, self.vectors, k, None if selection is None else selection.rows)
        return rows, ONE - HALF * distances

    def _selection(self, allowed: ArrayLike | Selection) -> Selection | None:
        selection = allowed if isinstance(allowed, Selection) else self.select(allowed)
        if selection.owner is not self:
            raise UsageError("allowed was prepared by another index. Call select() on this one.")
        return None if selection.count == self._count else selection


def _check_target(recall: float) -> None:
    if not 0 < recall <= 1:
        raise UsageError(f"recall must be above 0 and at most 1, not {recall}.")


def _checked_ids(values: ArrayLike, count: int) -> NDArray:
    ids = np.array(values)
    if ids.dtype.hasobject:
        ids = np.array(ids.tolist())
    if ids.dtype.hasobject or ids.shape != (count,):
        raise UsageError(f"ids must be {count} numbers or strings, one a row, not {ids.dtype} of shape {ids.shape}.")
    return ids
