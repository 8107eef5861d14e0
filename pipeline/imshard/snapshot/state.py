"""One snapshot, opened. Whatever is read from it is kept, since a snapshot never changes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard import snapshot
from imshard.errors import StoreError, UsageError
from imshard.store.files import Store
from imshard.store.locations import absolute
from imshard.store.records import Manifest, Model, Segment
from imshard.store.rows import by_segment, each_segment, gather_rows, read_rows
from imshard.store.selection import Selection, live_places

Stored = int | str | os.PathLike[str]
"""A stored image's id or path."""

ROWS_A_PART = 1 << 20
"""All their columns take about 0.3 GB."""
_CACHED_SEGMENTS = 2048


class State:
    def __init__(self, store: Store, manifest: Manifest, config: dict[str, Any]) -> None:
        self.store, self.manifest, self.config = store, manifest, config
        self.segments = [segment for segment in manifest.segments if segment.indexed]
        self._numbered = {segment.number: segment for segment in self.segments}
        self._columns: dict[str, pa.ChunkedArray] = {}
        self._parts: dict[str, pa.Table] = {}
        # Not a bound method: a cycle would keep each part of a large store in memory until a collection of garbage.
        self._names = lru_cache(_CACHED_SEGMENTS)(partial(_read_names, store, self._numbered))

    @cached_property
    def index(self) -> "snapshot.index.StoredIndex":
        if not self.manifest.tiers:
            raise self.incomplete("index")
        return snapshot.index.StoredIndex(self.store, self.manifest.tiers)

    def model(self, name: str) -> Model:
        if name not in self.manifest.models:
            raise self.incomplete(name)
        return self.manifest.models[name]

    def has(self, part: str) -> bool:
        """Whether there are images, and all have an array or a table of this name."""
        return bool(self.segments) and all(each.has(part) for each in self.segments)

    def require_part(self, name: str) -> None:
        if not self.has(name):
            raise self.incomplete(name)

    def incomplete(self, part: str) -> StoreError:
        if not self.segments:
            return StoreError(f"{self.store.location} holds no images. `imshard errors` says why files were left out.")
        return StoreError(f"{self.store.location} has no {part} at present. Run `imshard index` to make it.")

    def rows(self, columns: Sequence[str]) -> pa.Table:
        """Some stored columns of every indexed image, in order, with `place`."""
        if missing := [name for name in columns if name not in self._columns]:
            read = gather_rows(self.store, self.segments, missing)
            for name in missing:  # In one piece, which `take` needs. Each column's parts are freed as it is joined.
                self._columns[name], read = pa.chunked_array([read[name].combine_chunks()]), read.drop_columns(name)
        return pa.table({name: self._columns[name] for name in columns} | {"place": self.places})

    def names_at(self, places: NDArray[np.int64]) -> tuple[NDArray[np.int64], list[str]]:
        """The id and path at each place."""
        ids, paths = np.empty(len(places), np.int64), np.empty(len(places), object)
        for number, positions, slots in by_segment(places):
            stored_slots, stored_ids, stored_paths = self._names(number)
            rows = stored_slots.searchsorted(slots.astype(np.int32))
            ids[positions] = stored_ids[rows]
            paths[positions] = (
                stored_paths.take(rows).to_pylist() if len(rows) > 4 else [stored_paths[row].as_py() for row in rows]
            )
        return ids, paths.tolist()

    @cached_property
    def _by_id(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Every id, ascending, and the place of each."""
        ids = self.rows(["id"])["id"].to_numpy()
        order = np.argsort(ids)
        return ids[order], self.places[order]

    def find(self, image: Stored) -> int | None:
        """The place of a stored image, given its id or its path."""
        if isinstance(image, int | np.integer):
            ids, places = self._by_id
            position = ids.searchsorted(image) if 0 <= image < 2**63 else len(ids)
            return int(places[position]) if position < len(ids) and ids[position] == image else None
        path = absolute(image)
        return self._places_of_paths([path]).get(path)

    def _places_of_paths(self, paths: Sequence[str]) -> dict[str, int]:
        wanted, found = pa.array(set(paths), pa.large_string()), dict[str, int]()
        for part in self.in_parts():
            if len(found) == len(wanted):
                break
            rows = part.rows(["path"])
            rows = rows.filter(pc.is_in(rows["path"], wanted))
            found |= zip(rows["path"].to_pylist(), rows["place"].to_pylist(), strict=True)
        return found

    def in_parts(self) -> Iterator["State"]:
        """The same images in order, in parts whose columns are freed one after another. A small store is one part."""
        if self.manifest.indexed <= ROWS_A_PART:
            yield self
            return
        starts = accumulate((segment.indexed for segment in self.segments), initial=0)
        for _, group in groupby(self.segments, lambda _: next(starts) // ROWS_A_PART):
            yield State(self.store, self.manifest.replace(segments=tuple(group)), self.config)

    def require(self, image: Stored) -> int:
        """Like `find`, also for an id written as text, and with an error for an image that is not stored."""
        place = self.find(int(image)) if isinstance(image, str) and image.isascii() and image.isdigit() else None
        place = self.find(image) if place is None else place
        if place is None:
            raise UsageError(f"{image} is not the path or id of an image in this store.")
        return place

    def require_all(self, images: Iterable[Stored]) -> NDArray[np.int64]:
        """`require` for many images, with one pass over the paths for them all."""
        images = list(images)
        paths = [
            absolute(each) if isinstance(each, str | os.PathLike) and not str(each).isdigit() else None
            for each in images
        ]
        known = self._places_of_paths(list(filter(None, paths)))
        places = (
            known[path] if path in known else self.require(each) for each, path in zip(images, paths, strict=True)
        )
        return np.fromiter(places, np.int64)

    def array_part(self, name: str) -> NDArray[Any]:
        """One of the segments' arrays, with a row for each indexed image in order."""
        self.require_part(name)
        return Selection.of(self.store, self.segments, [name], self.places)()

    @cached_property
    def places(self) -> NDArray[np.int64]:
        """The place of every indexed image, ascending."""
        return live_places(self.store, self.segments)

    def table_part(self, name: str) -> pa.Table:
        """One of the segments' tables, with a row for each indexed image in order."""

        def read(segment: Segment) -> pa.Table:
            table = self.store.read_table(segment.tables[name])
            whole = segment.indexed == segment.slots
            return table if whole else table.take(read_rows(self.store, segment, ["slot"])["slot"])

        if name not in self._parts:
            self.require_part(name)
            self._parts[name] = pa.concat_tables(each_segment(self.store, self.segments, read))
        return self._parts[name]


def _read_names(
    store: Store, segments: dict[int, Segment], number: int
) -> tuple[NDArray[np.int32], NDArray[np.int64], pa.Array]:
    rows = read_rows(store, segments[number], ["slot", "id", "path"])
    return rows["slot"].to_numpy(), rows["id"].to_numpy(), rows["path"].combine_chunks()
