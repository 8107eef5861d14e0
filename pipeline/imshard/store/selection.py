"""Rows of stored arrays, named by place: small enough to hand to a task, which then loads them itself."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from imshard.store.files import Store
from imshard.store.records import Array, Segment
from imshard.store.rows import by_segment, place_of, read_rows, split_places

Rows = slice | NDArray[np.int32]


@dataclass(frozen=True)
class Selection:
    """Calling it gives the rows at some places, with the named arrays side by side."""

    store: Store
    pieces: tuple[tuple[tuple[Array, ...], Rows, Rows], ...]
    """For each segment: its arrays, positions in the result, and slots."""
    count: int

    @classmethod
    def of(cls, store: Store, segments: Iterable[Segment], names: Sequence[str], places: NDArray[np.int64]) -> Self:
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
    store: Store, segments: Iterable[Segment], names: Sequence[str], places: NDArray[np.int64], rows: int
) -> list[Selection]:
    """Consecutive selections of a fixed length, so that sums over them do not depend on the size of shards."""
    numbered, blocks = {segment.number: segment for segment in segments}, []
    for block in np.split(places, range(rows, len(places), rows)) if len(places) else ():
        touched = [numbered[number] for number in np.unique(split_places(block)[0]).tolist()]
        blocks.append(Selection.of(store, touched, names, block))
    return blocks


def every_block(store: Store, segments: Iterable[Segment], names: Sequence[str], rows: int) -> list[Selection]:
    """`blocks_of` every indexed image, without holding all their places at once."""
    blocks: list[Selection] = []
    waiting: list[Segment] = []
    places: list[NDArray[np.int64]] = []
    segments, count = [segment for segment in segments if segment.indexed], 0
    for segment, own in zip(segments, store.each(segments, partial(_places_in, store)), strict=True):
        waiting.append(segment)
        places.append(own)
        if (count := count + len(own)) >= rows or segment is segments[-1]:
            whole = count if segment is segments[-1] else count - count % rows
            ready, rest = np.split(np.concatenate(places), [whole])
            blocks += blocks_of(store, waiting, names, ready, rows)
            waiting, places, count = [segment], [rest], len(rest)
    return blocks


def live_places(store: Store, segments: Iterable[Segment]) -> NDArray[np.int64]:
    """The place of every indexed image, ascending."""
    each = store.each((segment for segment in segments if segment.indexed), partial(_places_in, store))
    return np.concatenate([np.empty(0, np.int64), *each])


def _places_in(store: Store, segment: Segment) -> NDArray[np.int64]:
    if segment.indexed == segment.slots:
        return place_of(segment.number, np.arange(segment.slots))
    return np.asarray(read_rows(store, segment, [])["place"])
