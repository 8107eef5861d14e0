"""Rows of stored arrays, named by place: small enough to hand to a task, which then loads them itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from imshard.store.files import Store
from imshard.store.records import Array, Segment
from imshard.store.rows import by_segment, content_keys, each_segment, gather_rows, place_of, read_rows

Rows = slice | NDArray[np.int32]


@dataclass(frozen=True)
class Selection:
    """Calling it gives the rows at some places, with the named arrays side by side."""

    store: Store
    pieces: tuple[tuple[tuple[Array, ...], Rows, Rows], ...]
    """For each segment: its arrays, positions in the result, and slots."""
    count: int

    @classmethod
    def of(cls, store: Store, segments: Sequence[Segment], names: Sequence[str], places: NDArray[np.int64]) -> Self:
        numbered = {segment.number: segment for segment in segments}
        pieces = [
            (tuple(numbered[number].arrays[name] for name in names), _briefly(positions), _briefly(slots))
            for number, positions, slots in by_segment(places)
        ]
        return cls(store, tuple(pieces), len(places))

    def __len__(self) -> int:
        return self.count

    @property
    def width(self) -> int:
        return sum(array.shape[1] for array in self.pieces[0][0])

    def __call__(self) -> NDArray[Any]:
        dtype = np.result_type(*(array.dtype for array in self.pieces[0][0]))
        rows = np.empty((len(self), self.width), dtype)
        for arrays, positions, slots in self.pieces:
            start = 0
            for array in arrays:
                rows[positions, start : start + array.shape[1]] = self.store.read_array(array)[slots]
                start += array.shape[1]
        return rows


def _briefly(rows: NDArray[np.int64]) -> Rows:
    """Most runs of rows are unbroken. As slices they cost nothing to send, and little to copy."""
    return slice(int(rows[0]), int(rows[-1]) + 1) if (np.diff(rows) == 1).all() else rows.astype(np.int32)


def blocks_of(
    store: Store, segments: Sequence[Segment], names: Sequence[str], places: NDArray[np.int64], rows: int
) -> list[Selection]:
    """Consecutive selections of a fixed length, so that sums over them do not depend on the size of shards."""
    return [Selection.of(store, segments, names, places[start : start + rows]) for start in range(0, len(places), rows)]


def live_places(store: Store, segments: Sequence[Segment]) -> NDArray[np.int64]:
    """The place of every indexed image, ascending."""

    def of(segment: Segment) -> NDArray[np.int64]:
        if segment.indexed == segment.slots:
            return place_of(segment.number, np.arange(segment.slots))
        return np.asarray(read_rows(store, segment, [])["place"])

    return np.concatenate(
        [np.empty(0, np.int64), *each_segment(store, [each for each in segments if each.indexed], of)]
    )


def sample_places(store: Store, segments: Sequence[Segment], count: int, seed: int) -> NDArray[np.int64]:
    """At most `count` places, ascending. Content decides, so the choice depends on neither names nor shards."""
    if sum(segment.indexed for segment in segments) <= count:
        return live_places(store, segments)
    rows = gather_rows(store, segments, ["digest"])
    hashes = content_keys(rows).view(np.uint64) * np.uint64(2 * seed + 1)
    limit = np.partition(hashes, count - 1)[count - 1]
    below, tied = np.flatnonzero(hashes < limit), np.flatnonzero(hashes == limit)
    return np.asarray(rows["place"])[np.sort(np.concatenate([below, tied[: count - len(below)]]))]
