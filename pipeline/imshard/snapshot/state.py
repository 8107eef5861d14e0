"""One snapshot, opened. A small one keeps whatever is read from it; a large one is read in parts, or by lookups."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard import snapshot
from imshard.errors import StoreError, UsageError
from imshard.neighbours.rows import widen
from imshard.store.files import Store
from imshard.store.locations import absolute
from imshard.store.lookups import IDS, KINDS, NAMES, PATHS, look_up, places_of_ids, places_of_paths, rows_for
from imshard.store.pages import read_page, segments_of
from imshard.store.parts import VECTORS
from imshard.store.records import Manifest, Model, Page, Segment, paged
from imshard.store.rows import by_segment, gather_rows, read_rows, rows_at, split_places
from imshard.store.selection import Selection, live_places
from imshard.store.sorted_tables import Held, Sorted, in_key_order, keys_of

Stored = int | str | os.PathLike[str]
"""A stored image's id or path."""
Places = NDArray[np.int64]

ROWS_A_PART = 1 << 20
"""All their columns take about 0.3 GB."""
_CACHED_PAGES, _CACHED_SEGMENTS, _MAPPED_ARRAYS = 512, 2048, 64


class State:
    def __init__(self, store: Store, manifest: Manifest, config: dict[str, Any]) -> None:
        self.store, self.manifest, self.config = store, manifest, config
        self.pages = [page for page in manifest.pages if page.indexed]
        self.is_one_part = manifest.indexed <= ROWS_A_PART or len(self.pages) == 1
        self._firsts = np.array([page.first for page in self.pages])
        self._columns: dict[str, pa.ChunkedArray] = {}
        self._parts: dict[str, pa.Table] = {}
        self._lookups: dict[str, list[Sorted]] = {}
        # Not bound methods: a cycle would keep each part of a large store in memory until a collection of garbage.
        self._page = lru_cache(_CACHED_PAGES)(partial(_read_numbered, store, self.pages))
        self._names = lru_cache(_CACHED_SEGMENTS)(partial(_read_names, store, self._page))
        self._mapped = lru_cache(_MAPPED_ARRAYS)(store.map_array)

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
        return bool(self.pages) and not any(page.lacks(part) for page in self.pages)

    def require_part(self, name: str) -> None:
        if not self.has(name):
            raise self.incomplete(name)

    def incomplete(self, part: str) -> StoreError:
        if not self.pages:
            return StoreError(f"{self.store.location} holds no images. `imshard errors` says why files were left out.")
        return StoreError(f"{self.store.location} has no {part} at present. Run `imshard index` to make it.")

    def of_pages(self, pages: Iterable[Page]) -> "State":
        """Some of the images, for reading their columns."""
        return State(self.store, self.manifest.replace(pages=tuple(pages)), self.config)

    def in_parts(self) -> Iterator["State"]:
        """The same images in order, in parts whose columns are freed one after another."""
        if self.is_one_part:
            return iter([self])
        return map(self.of_pages, in_groups(self.pages, [page.indexed for page in self.pages]))

    def sample(self) -> "State":
        """About a part's worth of the images, from all through the store."""
        return self if self.is_one_part else self.of_pages(self.pages[:: -(-self.manifest.indexed // ROWS_A_PART)])

    def around(self, places: Places) -> "State":
        """Images among which these are, and that are quick to read."""
        return self if self.is_one_part else self.of_pages(paged(self.segments_at(places)))

    @cached_property
    def segments(self) -> list[Segment]:
        """All that have images."""
        return [segment for segment in segments_of(self.store, self.pages) if segment.indexed]

    @property
    def first_segment(self) -> Segment:
        """It shows the shapes of everyone's parts."""
        return next(iter(self._page(0).values()))

    def segments_at(self, places: Places) -> Iterator[Segment]:
        """The segments of these images, in order."""
        numbers = np.unique(split_places(places)[0])
        positions = self._firsts.searchsorted(numbers, side="right") - 1
        for at, page in self.store.each(np.unique(positions).tolist(), lambda at: (at, self._page(at))):
            yield from (page[number] for number in numbers[positions == at].tolist())

    @cached_property
    def places(self) -> Places:
        """The place of every indexed image, ascending."""
        return live_places(self.store, self.segments)

    def rows(self, columns: Sequence[str]) -> pa.Table:
        """Some stored columns of every indexed image, in order, with `place`."""
        if missing := [name for name in columns if name not in self._columns]:
            read = gather_rows(self.store, self.segments, missing)
            for name in missing:  # In one piece, which `take` needs. Each column's parts are freed as it is joined.
                self._columns[name], read = pa.chunked_array([read[name].combine_chunks()]), read.drop_columns(name)
        return pa.table({name: self._columns[name] for name in columns} | {"place": self.places})

    def array_part(self, name: str) -> NDArray[Any]:
        """One of the segments' arrays, with a row for each indexed image in order."""
        self.require_part(name)
        return Selection.of(self.store, self.segments, [name], self.places)()

    def table_part(self, name: str) -> pa.Table:
        """One of the segments' tables, with a row for each indexed image in order."""

        def read(segment: Segment) -> pa.Table:
            table = self.store.read_table(segment.tables[name])
            whole = segment.indexed == segment.slots
            return table if whole else table.take(read_rows(self.store, segment, ["slot"])["slot"])

        if name not in self._parts:
            self.require_part(name)
            self._parts[name] = pa.concat_tables(self.store.each(self.segments, read)).combine_chunks()
        return self._parts[name]

    def rows_at(self, places: Places, columns: Sequence[str]) -> pa.Table:
        return rows_at(self.store, self.segments_at(places), places, columns)

    def arrays_at(self, places: Places, names: Sequence[str]) -> NDArray[Any]:
        """Some of the segments' arrays, side by side."""
        return Selection.of(self.store, self.segments_at(places), names, places)()

    def vectors_at(self, places: Places) -> NDArray[np.float32]:
        self.require_part(VECTORS)
        found = np.empty((len(places), self.first_segment.arrays[VECTORS].shape[1]), np.float16)
        arrays = self.store.each(self.segments_at(places), lambda segment: self._mapped(segment.arrays[VECTORS]))
        for (_, positions, slots), vectors in zip(by_segment(places), arrays, strict=True):
            found[positions] = vectors[slots]
        return widen(found)

    def names_at(self, places: Places) -> tuple[NDArray[np.int64], list[str]]:
        """The id and path at each place."""
        if not self.is_one_part and NAMES in self.manifest.lookups:
            entries = look_up(self.store, self.lookup(NAMES), KINDS[NAMES].schema, places)
            rows = keys_of(entries).searchsorted(places)
            return keys_of(entries, "id")[rows], entries["path"].take(rows).to_pylist()
        ids, paths = np.empty(len(places), np.int64), np.empty(len(places), object)
        for number, positions, slots in by_segment(places):
            stored_slots, stored_ids, stored_paths = self._names(int(self._firsts.searchsorted(number + 1)) - 1, number)
            rows = stored_slots.searchsorted(slots.astype(np.int32))
            ids[positions] = stored_ids[rows]
            paths[positions] = (
                stored_paths.take(rows).to_pylist() if len(rows) > 4 else [stored_paths[row].as_py() for row in rows]
            )
        return ids, paths.tolist()

    def lookup(self, name: str) -> Sequence[Sorted]:
        """The manifest's. After a repair, or in format 1, there is none until the next run, and it is made here."""
        if name in self.manifest.lookups:
            return self.manifest.lookups[name].tables
        if name not in self._lookups:
            kind = KINDS[name]
            entries = (kind.entries(rows_for(self.store, part.segments, [name])) for part in self.in_parts())
            self._lookups[name] = [
                Held(in_key_order(each.cast(kind.schema)).combine_chunks()) for each in entries if each
            ]
        return self._lookups[name]

    def places_of_ids(self, ids: NDArray[np.int64]) -> Places:
        """-1 for an id that no image has."""
        return places_of_ids(self.store, self.lookup(IDS), ids) if len(ids) else ids

    def places_of_paths(self, paths: pa.Array) -> Places:
        """-1 for a path that no image has."""
        return places_of_paths(self.store, self.lookup(PATHS), paths) if len(paths) else np.empty(0, np.int64)

    def find_all(self, images: Sequence[Stored]) -> Places:
        """The place of each image, or -1, given its path, or its id as a number or as text."""
        places, ids = np.full(len(images), -1), {at: id for at, each in enumerate(images) if (id := _as_id(each)) >= 0}
        places[list(ids)] = self.places_of_ids(np.fromiter(ids.values(), np.int64))
        named = [at for at in np.flatnonzero(places < 0).tolist() if not isinstance(images[at], int | np.integer)]
        places[named] = self.places_of_paths(pa.array([absolute(images[at]) for at in named], pa.large_string()))  # type: ignore[arg-type]
        return places

    def require_all(self, images: Iterable[Stored]) -> Places:
        places = self.find_all(images := list(images))
        if (places < 0).any():
            raise UsageError(f"{images[places.argmin()]} is not the path or id of an image in this store.")
        return places

    def require(self, image: Stored) -> int:
        return int(self.require_all([image])[0])


def in_groups(pages: Sequence[Page], sizes: Sequence[int]) -> Iterator[list[Page]]:
    """Consecutive pages whose sizes come to about a part's."""
    starts = accumulate(sizes, initial=0)
    return (list(group) for _, group in groupby(pages, lambda _: next(starts) // ROWS_A_PART))


def _as_id(image: Stored) -> int:
    """-1 for what cannot be one."""
    is_number = isinstance(image, int | np.integer) or (isinstance(image, str) and image.isascii() and image.isdigit())
    return number if is_number and 0 <= (number := int(image)) < 2**63 else -1  # type: ignore[arg-type]


def _read_numbered(store: Store, pages: Sequence[Page], at: int) -> dict[int, Segment]:
    return {segment.number: segment for segment in read_page(store, pages[at]) if segment.indexed}


def _read_names(store: Store, page: Any, at: int, number: int) -> tuple[NDArray[np.int32], NDArray[np.int64], pa.Array]:
    rows = read_rows(store, page(at)[number], ["slot", "id", "path"])
    return rows["slot"].to_numpy(), rows["id"].to_numpy(), rows["path"].combine_chunks()
