"""The log of what people have said about images. It lives outside snapshots, where no rollback or gc touches it.

Each write is one file, an entry, whose name holds its order and its checksum. A run writes its entry before it
publishes, and the entry counts only if that snapshot names it, so that labels and snapshot appear in one step.
"""

import re
import time
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.errors import unless_damaged
from imshard.store.files import Store, parquet_bytes
from imshard.store.records import File
from imshard.store.rows import conform
from imshard.store.snapshots import read_snapshot, snapshot_numbers

LABEL, DISTINCT = "label", "distinct"
"""The kinds of statement: `id` is called `value`, or has no label if that is null; `id` is no copy of `other`."""
PERSON = "person"
"""The author of what was said in the page or in Python. Any other author is a label file."""

STATEMENTS = pa.schema(
    [
        ("kind", pa.string()),
        ("author", pa.string()),
        ("id", pa.int64()),
        ("value", pa.string()),
        ("other", pa.int64()),
        ("row", pa.int64()),
        ("applies", pa.bool_()),
    ]
)
"""A label file's statements are kept even if they do not apply, to tell later which of its rows have changed.

In those, `row` is a hash of the path as the file has it, and `other` a hash of the path of the image that it named.
"""

_ENTRY = re.compile(r"annotations/(log|labels|distinct)/(\d{20})-([0-9a-f]{16})(?:-(\d{8}))?\.parquet")
_FORMAT_1 = {"labels": (LABEL, ["id", "value"]), "distinct": (DISTINCT, ["id", "other"])}
"""Format 1 had a folder for each kind, and no authors."""


class Entry(NamedTuple):
    order: int
    file: File
    snapshot: int | None
    """The snapshot that must name it."""


def list_entries(store: Store) -> list[Entry]:
    """Every entry, oldest first, whether or not it counts."""
    with store.access("list", "annotations"):
        found = [(match, each) for each in store.objects.list("annotations") if (match := _ENTRY.fullmatch(each.name))]
    entries = [
        Entry(int(match[2]), File(name=each.name, size=each.size, checksum=match[3]), int(match[4] or 0) or None)
        for match, each in found
    ]
    return sorted(entries, key=lambda entry: (entry.order, entry.file.name))


def counted_entries(store: Store) -> list[Entry]:
    """The entries that people and published runs wrote."""
    entries = list_entries(store)
    published = snapshot_numbers(store) if any(entry.snapshot for entry in entries) else []

    def counts(entry: Entry) -> bool:
        if entry.snapshot not in published:
            return entry.snapshot is None
        with unless_damaged():
            return read_snapshot(store, entry.snapshot).labels == entry.file.name
        return True  # A damaged snapshot must not take labels with it.

    return list(filter(counts, entries))


def next_order(store: Store) -> int:
    """Later than every entry that there is, even on a machine whose clock is behind."""
    now = time.time_ns()
    return max([now, *(entry.order + 1 for entry in list_entries(store)[-1:])])


def append(store: Store, statements: pa.Table, order: int, *, snapshot: int | None = None) -> File:
    content = parquet_bytes(conform(statements, STATEMENTS))
    awaited = f"-{snapshot:08d}" if snapshot else ""
    return store.write(f"annotations/log/{order:020d}-{File.of('', content).checksum}{awaited}.parquet", [content])


def say(store: Store, kind: str, rows: pa.Table) -> None:
    """Record a person's statements."""
    if len(rows):
        append(store, _filled(rows, kind=kind, author=PERSON, applies=True), next_order(store))


def read_log(store: Store, kind: str) -> pa.Table:
    """Every statement of a kind, oldest first, with the `order` of its entry."""
    tables = [STATEMENTS.append(pa.field("order", pa.int64())).empty_table()]
    for order, file, _ in counted_entries(store):
        table = store.read_table(file)
        if format_1 := _FORMAT_1.get(file.name.split("/")[1]):
            table = _filled(table.rename_columns(format_1[1]), kind=format_1[0], author=file.name, applies=True)
        tables.append(_filled(conform(table, STATEMENTS).filter(pc.equal(table["kind"], kind)), order=order))
    return pa.concat_tables(tables)


def latest(statements: pa.Table, column: str, keys: pa.ChunkedArray) -> pa.Table:
    """For each key, the newest statement that has it in `column`, or a row of nulls."""
    backwards = np.arange(len(statements))[::-1]
    found = pc.index_in(keys, statements[column].take(backwards), skip_nulls=True)
    return statements.take(pa.array(backwards).take(found))


def labels_of(store: Store, ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """The last word on each id's label, or null."""
    log = read_log(store, LABEL)
    return latest(log.select(["id", "value"]).filter(log["applies"]), "id", ids)["value"]


def _filled(table: pa.Table, **values: object) -> pa.Table:
    for name, value in values.items():
        table = table.append_column(name, pa.repeat(value, len(table)))
    return table
