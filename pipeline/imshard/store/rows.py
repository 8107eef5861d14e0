"""A segment's rows: one for each listed file, whether or not it was indexed."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from imshard.store.files import Store, parquet_bytes
from imshard.store.records import Segment

INDEXED, SKIPPED = "indexed", "skipped"
TRANSIENT = ("missing", "unreadable")
"""Failures of I/O, which say nothing about the file. Every run tries them again."""

QUALITY = ("blur", "darkness", "glare", "emptiness")
ROWS = pa.schema(
    [
        ("path", pa.large_string()),
        ("source", pa.int32()),
        ("container", pa.dictionary(pa.int32(), pa.string())),
        ("offset", pa.int64()),
        ("size", pa.int64()),
        ("stamp", pa.int64()),
        ("status", pa.string()),
        ("reason", pa.string()),
        ("id", pa.int64()),
        ("digest", pa.binary(16)),
        ("slot", pa.int32()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("format", pa.string()),
        *((name, pa.float32()) for name in QUALITY),
        ("pixels", pa.int64()),
    ]
)
WHEREABOUTS = ("path", "source", "container", "offset", "size", "stamp")
"""The columns that say where a file is and whether it has changed."""

_ODD = np.uint64(0x9E3779B97F4A7C15)
_SLOT_BITS = 24


def first_id(path: str, digest: bytes) -> int:
    """The 63-bit id that an image gets at first sight, and then keeps through edits and moves."""
    return xxhash.xxh3_64_intdigest(path.encode() + digest) >> 1


def text_keys(texts: pa.ChunkedArray) -> pa.Array:
    """A 63-bit hash of each text, for records that must outlive a path without holding it."""
    keys = (
        None if text is None else xxhash.xxh3_64_intdigest(text) >> 1
        for text in texts.cast(pa.large_binary()).to_pylist()
    )
    return pa.array(keys, pa.int64(), size=len(texts))


def joint_keys(table: pa.Table, *columns: str) -> NDArray[np.int64]:
    """One hash for each row's values in some columns of numbers."""
    keys = np.zeros(len(table), np.uint64)
    for name in columns:
        values = table[name].fill_null(0).to_numpy()
        keys = (keys ^ (keys >> np.uint64(29))) * _ODD + values.view(f"u{values.itemsize}")
    return keys.view(np.int64)


def place_of(segment: int, slots: NDArray[Any]) -> NDArray[np.int64]:
    """A place is a segment's number and a slot in one integer. Its features never change."""
    return (np.int64(segment) << _SLOT_BITS) | slots.astype(np.int64)


def places_within(first: int, last: int) -> tuple[int, int]:
    """The least and greatest place that the segments from `first` to `last` can have."""
    return first << _SLOT_BITS, (last + 1 << _SLOT_BITS) - 1


def split_places(places: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Segment numbers and slots."""
    return places >> _SLOT_BITS, places & ((1 << _SLOT_BITS) - 1)


def conform(table: pa.Table, schema: pa.Schema = ROWS) -> pa.Table:
    """The table in the given schema, with nulls for the columns that it lacks."""
    present = set(table.column_names)
    columns = [table[field.name] if field.name in present else pa.nulls(len(table), field.type) for field in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def numbered(rows: pa.Table) -> pa.Table:
    """The rows with slots counted from 0."""
    rest = [name for name in rows.column_names if name != "slot"]
    return rows.select(rest).append_column("slot", pa.array(np.arange(len(rows), dtype=np.int32)))


def plain_containers(rows: pa.Table) -> pa.Table:
    """The rows with `container` as plain text. A dictionary carries every name of the table it was cut from."""
    if "container" not in rows.column_names:
        return rows
    return rows.set_column(rows.column_names.index("container"), "container", rows["container"].cast(pa.string()))


def has_status(table: pa.Table, *statuses: str, column: str = "status") -> NDArray[np.bool_]:
    return np.asarray(pc.is_in(table[column], pa.array(statuses, pa.string())))


def content_keys(rows: pa.Table) -> NDArray[np.int64]:
    """The first half of each indexed row's digest: a number for its content."""
    halves = [
        np.frombuffer(each.buffers()[1], np.int64)[2 * each.offset :: 2][: len(each)]
        for each in rows["digest"].chunks
        if len(each)
    ]
    return np.concatenate([np.empty(0, np.int64), *halves])


def write_rows(
    store: Store, folder: str, rows: pa.Table, segment: Segment | None = None, *, spare: bool = True
) -> Segment:
    """Store `rows` as those of `segment`, or of a new segment that has no number yet. Passing ones need no spare."""
    indexed, skipped = int(has_status(rows, INDEXED).sum()), int(has_status(rows, SKIPPED).sum())
    content = [parquet_bytes(conform(plain_containers(rows)))]
    first = store.write(f"{folder}/rows.parquet", content)
    facts: dict[str, Any] = {
        "rows": first,
        "spare": store.write(f"tables/{folder.removeprefix('segments/')}/rows.parquet", content) if spare else first,
        "indexed": indexed,
        "skipped": skipped,
        "failed": len(rows) - indexed - skipped,
    }
    return segment.replace(**facts) if segment else Segment(number=-1, slots=len(rows), **facts)


def read_rows(store: Store, segment: Segment, columns: Sequence[str], *, indexed: bool = True) -> pa.Table:
    """Some columns of a segment's indexed rows, or of all its rows, with each row's `place`."""
    mixed = indexed and segment.indexed < segment.listed
    table = store.read_table(segment.rows, list({*columns, "slot", *(["status"] if mixed else [])}))
    if mixed:
        table = table.filter(has_status(table, INDEXED))
    for name in set(columns) - set(table.column_names):  # An earlier format lacked it.
        table = table.append_column(name, pa.nulls(len(table), ROWS.field(name).type))
    return table.select(columns).append_column("place", pa.array(place_of(segment.number, table["slot"].to_numpy())))


def gather_rows(store: Store, segments: Iterable[Segment], columns: Sequence[str], *, indexed: bool = True) -> pa.Table:
    """`read_rows` over many segments, in order of place."""
    wanted = [segment for segment in segments if segment.indexed or not indexed]
    empty = ROWS.empty_table().select(columns).append_column("place", pa.array([], pa.int64()))
    tables = store.each(wanted, lambda segment: read_rows(store, segment, columns, indexed=indexed))
    return pa.concat_tables([empty, *tables])


def by_segment(places: NDArray[np.int64]) -> Iterator[tuple[int, NDArray[np.int64], NDArray[np.int64]]]:
    """For each segment among `places`: its number, the positions of its places, and their slots."""
    numbers, slots = split_places(places)
    order = np.argsort(numbers, kind="stable")
    for positions in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else []:
        yield int(numbers[positions[0]]), positions, slots[positions]


def rows_at(store: Store, segments: Iterable[Segment], places: NDArray[np.int64], columns: Sequence[str]) -> pa.Table:
    """The indexed rows at `places`, in that order, with nulls where there is none."""
    wanted = {number: places[positions] for number, positions, _ in by_segment(places)}

    def read(segment: Segment) -> pa.Table:
        rows = plain_containers(read_rows(store, segment, columns))
        return rows.filter(np.isin(rows["place"].to_numpy(), wanted[segment.number]))

    tables = store.each((each for each in segments if each.number in wanted and each.indexed), read)
    found = pa.concat_tables([plain_containers(gather_rows(store, [], columns)), *tables])
    return found.take(pc.index_in(pa.array(places), found["place"]))
