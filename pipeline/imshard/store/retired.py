"""Images that have left the sources. Their ids are kept for good, and their features wait in earlier snapshots.

A retired image is a few hashes, with no path and no pixel, so erasing it for good needs nothing more than `gc`.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard.errors import unless_damaged
from imshard.store.files import Store, parquet_bytes
from imshard.store.records import File, Manifest, Segment
from imshard.store.rows import by_segment, content_keys, gather_rows, text_keys
from imshard.store.snapshots import read_manifest, read_snapshot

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

_ODD = np.uint64(0x9E3779B97F4A7C15)


def joint_keys(table: pa.Table, *columns: str) -> NDArray[np.int64]:
    """One hash for each row's values in some columns of numbers."""
    keys = np.zeros(len(table), np.uint64)
    for name in columns:
        values = table[name].fill_null(0).to_numpy()
        keys = (keys ^ (keys >> np.uint64(29))) * _ODD + values.view(f"u{values.itemsize}")
    return keys.view(np.int64)


def traces_of(rows: pa.Table, snapshot: int) -> pa.Table:
    """What it takes to know these indexed rows again."""
    columns = {name: rows[name] for name in ("id", "size", "stamp", "pixels", "place")} | {
        "path": text_keys(rows["path"]),
        "content": content_keys(rows),
        "measures": joint_keys(rows, *_MEASURES),
        "snapshot": np.full(len(rows), snapshot),
    }
    return pa.table(columns, schema=RETIRED)


def read_retired(store: Store, manifest: Manifest) -> pa.Table:
    return store.read_any_table(manifest.retired) if manifest.retired else RETIRED.empty_table()


def write_retired(store: Store, generation: int, retired: pa.Table) -> tuple[File, ...]:
    """Two copies in two folders, since ids cannot be worked out again."""
    content = [parquet_bytes(retired)]
    folders = [store.new_folder(kind, generation) for kind in ("segments", "tables") if len(retired)]
    return tuple(store.write(f"{folder}/retired.parquet", content) for folder in folders)


def retired_by_return(store: Store, later: Manifest, snapshot: int, earlier: Manifest) -> pa.Table:
    """The retired images once a store has gone back from `later`, the manifest of `snapshot`, to `earlier`."""

    def changed(segments: Sequence[Segment], others: Sequence[Segment]) -> pa.Table:
        shared, tables = {each.rows.name for each in others}, [gather_rows(store, [], TRACED)]
        for segment in (each for each in segments if each.rows.name not in shared):
            for copy in (segment.rows, segment.spare):
                with unless_damaged():
                    tables.append(gather_rows(store, [segment.replace(rows=copy)], TRACED))
                    break
        return traces_of(pa.concat_tables(tables), snapshot)

    gone, back = changed(later.segments, earlier.segments), changed(earlier.segments, later.segments)
    parts = [gone]
    for manifest in (later, earlier):
        with unless_damaged():
            parts.append(read_retired(store, manifest))
    retired = pa.concat_tables(parts)
    keys = joint_keys(retired, "id", "content")
    first = np.sort(np.unique(keys, return_index=True)[1])
    return retired.take(first[~np.isin(keys[first], joint_keys(back, "id", "content"))])


class Past:
    """The segments of earlier snapshots, for as long as `gc` has spared them."""

    def __init__(self, store: Store) -> None:
        self._segments = cache(partial(_segments_of, store))

    def holding(self, retired: pa.Table) -> Iterator[tuple[Segment, NDArray[np.int64], NDArray[np.int64]]]:
        """Each segment that last held some of these images, with their positions in `retired` and their slots."""
        snapshots, places = retired["snapshot"].fill_null(0).to_numpy(), retired["place"].fill_null(0).to_numpy()
        for snapshot in np.unique(snapshots[snapshots > 0])[::-1].tolist():
            if not (segments := self._segments(snapshot)):
                return  # gc frees the oldest first.
            rows = np.flatnonzero(snapshots == snapshot)
            for number, positions, slots in by_segment(places[rows]):
                yield segments[number], rows[positions], slots


def _segments_of(store: Store, snapshot: int) -> dict[int, Segment]:
    with unless_damaged():
        return {each.number: each for each in read_manifest(store, read_snapshot(store, snapshot)).segments}
    return {}
