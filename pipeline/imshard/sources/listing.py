"""The table that listing a source gives: where each file is, and why it will not be read if it will not."""

import os
import stat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.store.locations import to_text
from imshard.store.rows import ROWS, SKIPPED, WHEREABOUTS, conform

LISTING = pa.schema(
    [*(ROWS.field(name) for name in (*WHEREABOUTS, "status", "reason", "format")), ("real", pa.large_string())]
)
"""`status` is null for a file to read. `real` is the target of a path that passes through a symbolic link."""

UNKNOWN_SIZE = -1

_BATCH = 1 << 16


def stamp_of(size: int, modified: int, changed: int = 0) -> int:
    """One number that differs whenever a file may have. The change time catches edits that restore the date."""
    return (size * 0x9E3779B97F4A7C15 + modified * 0x2545F4914F6CDD1D + changed) & 0x7FFF_FFFF_FFFF_FFFF


def status_of(error: OSError) -> tuple[str, str]:
    """The status and reason for a failure of I/O."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return "missing", "no such file"
    return "unreadable", error.strerror or str(error)


class ListingBuilder:
    """Gathers rows into Arrow columns a batch at a time, so that no Python object lives on for each file."""

    _COLUMNS = ("path", "size", "stamp", "status", "reason", "real", "offset")

    def __init__(self) -> None:
        self._rows: list[tuple[Any, ...]] = []
        self._tables: list[pa.Table] = []

    def __len__(self) -> int:
        return len(self._rows) + sum(map(len, self._tables))

    def add(
        self,
        path: str,
        size: int = 0,
        stamp: int = 0,
        status: str | None = None,
        reason: str | None = None,
        real: str | None = None,
        offset: int | None = None,
    ) -> None:
        self._rows.append((path, size, stamp, status, reason, real, offset))
        if len(self._rows) == _BATCH:
            self._flush()

    def add_local(self, path: str, facts: os.stat_result, status: str | None, real: str | None) -> None:
        if stat.S_ISREG(facts.st_mode):
            stamp = stamp_of(facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
            self.add(path, facts.st_size, stamp, status, None, real and to_text(real))
        else:
            self.add(path, 0, 0, SKIPPED, "not a regular file")

    def extend(self, other: "ListingBuilder") -> None:
        if other._tables or len(self._rows) + len(other._rows) >= _BATCH:
            self._flush()
        self._tables += other._tables
        self._rows += other._rows

    def table(self) -> pa.Table:
        self._flush()
        return pa.concat_tables([LISTING.empty_table(), *self._tables])

    def _flush(self) -> None:
        if self._rows:
            columns = zip(self._COLUMNS, zip(*self._rows, strict=True), strict=True)
            arrays = {name: pa.array(values, LISTING.field(name).type) for name, values in columns}
            self._tables.append(conform(pa.table(arrays), LISTING))
            self._rows.clear()


def with_value(table: pa.Table, name: str, value: Any) -> pa.Table:
    """The table with one value in every row of a column."""
    field = table.schema.field(name)
    if pa.types.is_dictionary(field.type):
        column = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), len(table)), [value])
    else:
        column = pa.repeat(pa.scalar(value, field.type), len(table))
    return table.set_column(table.schema.get_field_index(name), field, column)


def joined_text(prefix: str, values: Any) -> Any:
    text = pa.large_string()
    return pc.binary_join_element_wise(pa.scalar(prefix, text), values.cast(text), pa.scalar("", text))


def one_row_a_file(listing: pa.Table) -> pa.Table:
    """Keep the first row for each real file, preferring its own name to a link's."""
    linked = np.asarray(pc.is_valid(listing["real"]))
    order = np.argsort(linked, kind="stable") if linked.any() else None
    names = listing["path"] if order is None else pc.coalesce(listing["real"], listing["path"]).take(order)
    if len(names) < 2 or pc.all(pc.less(names[:-1], names[1:])).as_py():
        return listing
    codes = np.concatenate([chunk.indices for chunk in pc.dictionary_encode(names).chunks])
    first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0  # Codes count up in order of first appearance.
    if order is not None:
        first[order] = first.copy()
    return listing if first.all() else listing.filter(first)
