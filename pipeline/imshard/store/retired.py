"""Images that have left the sources. Their ids are kept for good, and their features wait in earlier snapshots.

A retired image is a few hashes, with no path and no pixel, so erasing it for good needs nothing more than `gc`.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from imshard.errors import unless_damaged
from imshard.store.files import Store, parquet_bytes
from imshard.store.lookups import look_up
from imshard.store.pages import rewritten, segments_at
from imshard.store.records import Manifest, Page, Retired, Segment
from imshard.store.rows import by_segment, content_keys, gather_rows, joint_keys, text_keys
from imshard.store.snapshots import read_manifest, read_snapshot
from imshard.store.sorted_tables import Sorted

RETIRED = pa.schema(
    dict.fromkeys(("id", "path", "size", "stamp", "content", "pixels", "measures", "snapshot", "place"), pa.int64())
)
"""Newest first. `path` is a hash, `content` is half the digest, and `snapshot` is the last that held it, at `place`.

Rows of format 1 have no hash of their `pixels`, so they keep one of their size and quality `measures`.
"""
_MEASURES = ("width", "height", "blur", "darkness", "glare", "emptiness")
"""Those of format 1. Their hash is stored, so the list must stay."""
TRACED = ("id", "path", "size", "stamp", "digest", "pixels", *_MEASURES)
"""The columns of rows that `traces_of` needs."""

RETIRED_KEYS = "retired"
"""The manifest's lookup of which piece of the table has a path, a content, an id and so on."""
RETIRED_ENTRIES = pa.schema(dict.fromkeys(("key", "piece"), pa.int64()))
PIECE_ROWS = 1 << 14
_KEYS = ("id", "path", "size", "content", "pixels")


def traces_of(rows: pa.Table, snapshot: int) -> pa.Table:
    """What it takes to know these indexed rows again."""
    columns = {name: rows[name] for name in ("id", "size", "stamp", "pixels", "place")} | {
        "path": text_keys(rows["path"]),
        "content": content_keys(rows),
        "measures": joint_keys(rows, *_MEASURES),
        "snapshot": np.full(len(rows), snapshot),
    }
    return pa.table(columns, schema=RETIRED)


def read_retired(store: Store, pieces: Sequence[Retired]) -> pa.Table:
    tables = store.each(reversed(pieces), lambda piece: store.read_any_table(piece.copies))
    return pa.concat_tables([RETIRED.empty_table(), *tables])


def write_retired(store: Store, generation: int, number: int, rows: pa.Table) -> Retired:
    copies = store.write_twice(generation, "retired.parquet", parquet_bytes(rows))
    return Retired(number=number, rows=len(rows), snapshot=pc.max(rows["snapshot"]).as_py(), copies=copies)


def write_pieces(store: Store, generation: int, rows: pa.Table) -> tuple[Retired, ...]:
    """The whole table."""
    starts = enumerate(reversed(range(0, len(rows), PIECE_ROWS)))
    return tuple(write_retired(store, generation, number, rows.slice(start, PIECE_ROWS)) for number, start in starts)


def retired_entries(store: Store, piece: Retired) -> pa.Table:
    rows = store.read_any_table(piece.copies)
    columns = [*(rows[name].drop_null() for name in _KEYS), rows["measures"].filter(pc.is_null(rows["pixels"]))]
    keys = np.unique(np.concatenate([each.to_numpy() for each in columns]))
    return pa.table([keys, np.full(len(keys), piece.number)], schema=RETIRED_ENTRIES)


class Retirees(NamedTuple):
    """The retired images, as a task is given them. It reads only the pieces that hold what it asks for."""

    store: Store
    pieces: Sequence[Retired]
    lookup: Sequence[Sorted]

    def entries(self, keys: ArrayLike) -> pa.Table:
        """Which pieces have these values in any of the columns that are looked up."""
        entries = look_up(self.store, self.lookup, RETIRED_ENTRIES, keys)
        return entries.filter(np.isin(entries["piece"], [piece.number for piece in self.pieces]))

    def sharing(self, **values: pa.Array) -> pa.Table:
        """Those that have one of these values in the column of its name, newest first."""
        wanted = {name: each.drop_null() for name, each in values.items()}
        entries = self.entries(np.concatenate([each.to_numpy() for each in wanted.values()]))
        wanted = {name: each.filter(pc.is_in(each, entries["key"])) for name, each in wanted.items()}
        numbers = set(np.unique(entries["piece"]).tolist())

        def read(piece: Retired) -> pa.Table:
            rows = self.store.read_any_table(piece.copies)
            return rows.filter(reduce(pc.or_, (pc.is_in(rows[name], each) for name, each in wanted.items())))

        tables = self.store.each((piece for piece in reversed(self.pieces) if piece.number in numbers), read)
        return pa.concat_tables([RETIRED.empty_table(), *tables])


def retired_by_return(store: Store, later: Manifest, snapshot: int, earlier: Manifest) -> pa.Table:
    """The retired images once a store has gone back from `later`, the manifest of `snapshot`, to `earlier`."""

    def traces(segments: Sequence[Segment]) -> pa.Table:
        tables = [gather_rows(store, [], TRACED)]
        for segment in segments:
            for copy in (segment.rows, segment.spare):
                with unless_damaged():
                    tables.append(gather_rows(store, [segment.replace(rows=copy)], TRACED))
                    break
        return traces_of(pa.concat_tables(tables), snapshot)

    gone, back = [RETIRED.empty_table()], [RETIRED.empty_table()]
    for stretch in rewritten(later.pages, earlier.pages):
        for tables, segments in zip((gone, back), stretch.segments(store), strict=True):
            tables.append(traces(segments))
    for piece in (*reversed(later.retired), *reversed(earlier.retired)):
        with unless_damaged():
            gone.append(read_retired(store, [piece]))
    retired = pa.concat_tables(gone)
    keys = joint_keys(retired, "id", "content")
    first = np.sort(np.unique(keys, return_index=True)[1])
    return retired.take(first[~np.isin(keys[first], joint_keys(pa.concat_tables(back), "id", "content"))])


class Past:
    """The segments of earlier snapshots, for as long as `gc` has spared them."""

    def __init__(self, store: Store) -> None:
        self._store, self._pages = store, cache(partial(_pages_of, store))

    def has(self, snapshot: int) -> bool:
        return bool(self._pages(snapshot))

    def holding(self, retired: pa.Table) -> Iterator[tuple[Segment, NDArray[np.int64], NDArray[np.int64]]]:
        """Each segment that last held some of these images, with their positions in `retired` and their slots."""
        snapshots, places = retired["snapshot"].fill_null(0).to_numpy(), retired["place"].fill_null(0).to_numpy()
        for snapshot in np.unique(snapshots[snapshots > 0])[::-1].tolist():
            if not self.has(snapshot):
                return  # gc frees the oldest first.
            rows = np.flatnonzero(snapshots == snapshot)
            wanted = {number: (rows[positions], slots) for number, positions, slots in by_segment(places[rows])}
            with unless_damaged():
                for segment in segments_at(self._store, self._pages(snapshot), places[rows]):
                    yield segment, *wanted[segment.number]


def _pages_of(store: Store, snapshot: int) -> tuple[Page, ...]:
    with unless_damaged():
        return read_manifest(store, read_snapshot(store, snapshot)).pages
    return ()
