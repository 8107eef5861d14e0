"""Tables in order of an integer `key`, of which a reader fetches and verifies only the keys that it wants.

Tasks hand rows to each other in these, and lookups are made of them. A file is an Arrow stream of small batches, and
then a guide: each batch's least and greatest key, its end and its checksum. The schema counts as the first batch.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import ArrayLike, NDArray

from imshard.store.files import Store
from imshard.store.records import File, SortedFile

Keys = NDArray[np.int64]
LEAST, GREATEST = -(2**63), 2**63 - 1
BATCH_BYTES = 1 << 14
_TEXT_BATCH_BYTES = 1 << 18
"""Text is compressed, which takes longer batches to pay."""
_FEW_KEYS = 64
"""Their batches are sifted together, which is quicker than table by table."""
_AROUND = 8
_QUANTILES = 9
_GRID = 8192
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)
_ONLY_KEYS = pa.schema({"key": pa.int64()})
_GUIDE = np.dtype([("least", "<i8"), ("greatest", "<i8"), ("end", "<i8"), ("checksum", "<u8")])


@dataclass(frozen=True)
class Held:
    """A sorted table that is small enough to need no file."""

    table: pa.Table

    @property
    def rows(self) -> int:
        return len(self.table)

    @cached_property
    def quantiles(self) -> tuple[int, ...]:
        return _quantiles(keys_of(self.table))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled slice would carry the whole table that it was cut from."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table)
        return _held, (sink.getvalue(),)


Sorted = SortedFile | Held


def _held(content: pa.Buffer) -> Held:
    return Held(pa.ipc.open_stream(content).read_all())


def keys_of(table: pa.Table, column: str = "key") -> Keys:
    return np.asarray(table[column].to_numpy())


def in_key_order(table: pa.Table) -> pa.Table:
    keys = keys_of(table)
    return table if (keys[1:] >= keys[:-1]).all() else table.take(np.argsort(keys, kind="stable"))


def _quantiles(keys: Keys) -> tuple[int, ...]:
    return tuple(keys[np.linspace(0, len(keys) - 1, _QUANTILES).astype(np.int64)].tolist())


def write_sorted(store: Store, name: str, table: pa.Table) -> SortedFile:
    """`table` has rows, in order of key."""
    table, keys, sink = table.combine_chunks(), keys_of(table), pa.BufferOutputStream()
    has_text = pa.large_string() in table.schema.types
    step = max(1, (_TEXT_BATCH_BYTES if has_text else BATCH_BYTES) * len(table) // table.nbytes)
    options = pa.ipc.IpcWriteOptions(compression="lz4" if has_text else None, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        batches = table.to_batches(step)
        ends = [len(table.schema.serialize()), *(writer.write_batch(each) or sink.tell() for each in batches)]
    content, stops = memoryview(sink.getvalue()).cast("B"), np.cumsum([len(each) for each in batches])
    guide = np.zeros(len(ends), _GUIDE)
    guide["least"][1:], guide["greatest"][1:], guide["end"] = keys[np.append(0, stops[:-1])], keys[stops - 1], ends
    guide["checksum"] = [xxhash.xxh3_64_intdigest(content[start:stop]) for start, stop in pairwise([0, *ends])]
    file = store.write(f"{name}.arrows", [content, guide.tobytes()])
    return SortedFile(file=file, rows=len(table), quantiles=_quantiles(keys), guide=File.of("", guide.tobytes()))


def read_between(
    store: Store,
    tables: Sequence[Sorted],
    schema: pa.Schema | None,
    lows: ArrayLike = LEAST,
    highs: ArrayLike = GREATEST,
) -> pa.Table:
    """The rows whose keys lie in some ranges, table after table. The ranges ascend, and include both their ends.

    `schema` is that of the result if there are none.
    """
    ranges = np.atleast_1d(np.asarray(lows, np.int64)), np.atleast_1d(np.asarray(highs, np.int64))
    spans = np.array([(each.quantiles[0], each.quantiles[-1]) for each in tables], np.int64).reshape(-1, 2)
    found = store.each(
        compress(tables, _meets(spans[:, 0], spans[:, 1], *ranges)), lambda table: _batches(store, table, *ranges, 0)
    )
    if 1 < len(ranges[0]) <= _FEW_KEYS:
        return _among(_joined(found, schema), *ranges)
    return _joined((each and _within(each, *ranges) for each in found), schema)


def _joined(tables: Iterable[pa.Table | None], schema: pa.Schema | None) -> pa.Table:
    found = [each for each in tables if each is not None]
    return pa.concat_tables(found) if found else (schema or _ONLY_KEYS).empty_table()


def read_keys(store: Store, tables: Sequence[Sorted], schema: pa.Schema | None, keys: ArrayLike) -> pa.Table:
    """The rows that have one of these keys."""
    wanted = np.sort(np.asarray(keys, np.int64), axis=None)
    return read_between(store, tables, schema, wanted, wanted)


def read_around(store: Store, tables: Iterable[Sorted], schema: pa.Schema, keys: Keys) -> pa.Table:
    """The rows that have these keys, and a few before and after where each would be."""
    wanted = np.sort(keys)

    def around(table: Sorted) -> pa.Table | None:
        if (rows := _batches(store, table, wanted, wanted, 1)) is None:
            return None
        own, at = keys_of(rows), np.arange(len(rows))
        near, (before, after) = wanted.clip(own[0], own[-1]), own.take([at - _AROUND, at + _AROUND], mode="clip")
        return rows.filter(_meets(before, after, near, near))

    return _joined(store.each(tables, around), schema)


def _within(table: pa.Table, lows: Keys, highs: Keys) -> pa.Table:
    if len(lows) > 1:
        return _among(table, lows, highs)
    keys = keys_of(table)
    return table[keys.searchsorted(lows[0]) : keys.searchsorted(highs[0], side="right")]


def _among(table: pa.Table, lows: Keys, highs: Keys) -> pa.Table:
    keys = keys_of(table)
    at = lows.searchsorted(keys, side="right") - 1
    return table.filter((at >= 0) & (keys <= highs[at]))


def _batches(store: Store, table: Sorted, lows: Keys, highs: Keys, margin: int) -> pa.Table | None:
    """The batches that meet a range, or with a `margin` of 1 the gap beside one."""
    if not len(lows):
        return None
    if isinstance(table, Held):
        return table.table
    (head, guide), name = _guide(store, table), table.file.name
    least, greatest = guide["least"][1:], guide["greatest"][1:]
    if margin:
        least, greatest = np.append(LEAST, greatest[:-1]), np.append(least[1:], GREATEST)
    runs: list[list[int]] = []
    for at in _meets(least, greatest, lows, highs).nonzero()[0].tolist():
        runs[-1].append(at) if runs and runs[-1][-1] == at - 1 else runs.append([at])

    def fetch(run: list[int]) -> bytes:
        return _verified(store, name, guide["end"][run[0] : run[-1] + 2].tolist(), guide["checksum"][run[0] + 1 :])

    stream = b"".join([head, *store.each(runs, fetch)])
    return pa.ipc.open_stream(stream, options=_ONE_THREAD).read_all().combine_chunks() if runs else None


@lru_cache(maxsize=128)
def _guide(store: Store, table: SortedFile) -> tuple[bytes, NDArray[Any]]:
    """The schema's bytes, and the guide."""
    name, size = table.file.name, table.file.size
    guide = np.frombuffer(
        _verified(store, name, [size - table.guide.size, size], [int(table.guide.checksum, 16)]), _GUIDE
    )
    return _verified(store, name, [0, int(guide["end"][0])], guide["checksum"]), guide


def _verified(store: Store, name: str, bounds: list[int], checksums: Any) -> bytes:
    content = store.read_range(name, bounds[0], bounds[-1])
    for (start, stop), checksum in zip(pairwise(bounds), checksums, strict=False):
        if xxhash.xxh3_64_intdigest(memoryview(content)[start - bounds[0] : stop - bounds[0]]) != int(checksum):
            raise store.damaged(name)
    return content


def _meets(least: Any, greatest: Any, lows: Keys, highs: Keys) -> Any:
    return lows.searchsorted(greatest, side="right") > highs.searchsorted(least)


def narrowed(tables: Iterable[Sorted], low: int, high: int) -> list[Sorted]:
    """What a task needs of the tables in order to read this range."""
    meeting = (each for each in tables if each.quantiles[0] <= high and low <= each.quantiles[-1])
    cut = (
        Held(_within(each.table, np.array([low]), np.array([high]))) if isinstance(each, Held) else each
        for each in meeting
    )
    return [each for each in cut if each.rows]


def row_count(tables: Iterable[Sorted]) -> int:
    return sum(each.rows for each in tables)


def key_ranges(tables: Sequence[Sorted], rows: int) -> list[tuple[int, int]]:
    """Ranges that cover every key, each with about so many of the tables' rows. There are none for no rows."""
    total = row_count(tables)
    if total <= rows:
        return [(LEAST, GREATEST)] * bool(total)
    quantiles = [np.array(each.quantiles, np.float64) for each in tables]
    grid = np.unique(quantiles)
    grid = grid[np.linspace(0, len(grid) - 1, min(len(grid), _GRID)).astype(np.int64)]
    below = np.zeros(len(grid))
    for table, keys in zip(tables, quantiles, strict=True):
        below += np.interp(grid, keys, np.linspace(0, table.rows, len(keys)))
    cuts = np.interp(np.linspace(0, total, -(-total // rows) + 1)[1:-1], below, grid)
    starts = sorted({LEAST, *(min(int(cut), GREATEST) for cut in cuts.tolist())})
    return [(low, stop - 1) for low, stop in pairwise([*starts, GREATEST + 1])]


def read_in_parts(store: Store, tables: Sequence[Sorted], schema: pa.Schema | None, rows: int) -> Iterator[pa.Table]:
    """All the rows in order of key, about so many at a time. Those of one key come together."""
    for low, high in key_ranges(tables, rows):
        yield in_key_order(read_between(store, tables, schema, low, high))


def without_pairs(table: pa.Table) -> pa.Table:
    """The rows that occur an odd number of times, once each, in order of key."""
    table = in_key_order(table)
    keys, kept = keys_of(table), np.ones(len(table), bool)
    repeated = np.flatnonzero(keys[1:] == keys[:-1])
    if not len(repeated := np.union1d(repeated, repeated + 1)):
        return table
    rows = table.take(repeated).append_column("row", pa.array(repeated))
    counted = rows.group_by(table.column_names, use_threads=False).aggregate([("row", "min"), ("row", "count")])
    kept[repeated], kept[keys_of(counted, "row_min")[keys_of(counted, "row_count") % 2 == 1]] = False, True
    return table.filter(kept)


def in_pairs(first: Keys, second: Keys) -> tuple[Keys, Keys]:
    """The positions of equal keys in two arrays. Among several of one key, the first goes with the first, and so on."""
    codes = np.unique(np.concatenate([first, second]), return_inverse=True)[1]
    return np.intersect1d(_ranked(codes[: len(first)]), _ranked(codes[len(first) :]), return_indices=True)[1:]


def _ranked(codes: Keys) -> Keys:
    """Each code joined with the count of equal codes before it."""
    order = np.argsort(codes, kind="stable")
    ranks = np.empty(len(codes), np.int64)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return codes << 32 | ranks


def as_column(rows: NDArray[Any]) -> pa.Array:
    """An (n, width) array as one column."""
    rows = np.ascontiguousarray(rows)
    kind = pa.binary(rows.shape[1] * rows.itemsize)
    return pa.Array.from_buffers(kind, len(rows), [None, pa.py_buffer(rows.reshape(-1).view(np.uint8))])


def as_rows(column: pa.ChunkedArray, dtype: Any) -> NDArray[Any]:
    """The inverse of `as_column`."""
    array, width = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks(), column.type.byte_width
    content = np.frombuffer(array.buffers()[1] or b"", np.uint8, len(array) * width, array.offset * width)
    return content.reshape(len(array), width).view(dtype)
