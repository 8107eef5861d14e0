"""The log of what people have said about images. It lives outside snapshots, where no rollback or gc takes from it.

Each write is one file, an entry, whose name holds its order and its checksum. A run writes its entry before it
publishes, and the entry counts only if that snapshot names it, so that labels and snapshot appear in one step.
"""

import re
import time
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.errors import StoreError, unless_damaged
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

MANY_ENTRIES = 32

_NAME = pa.dictionary(pa.int32(), pa.string())
_LOG = pa.schema([*STATEMENTS, ("order", pa.int64()), ("entry", _NAME)])
_MERGED = ("merged", "merged-spare")
_ENTRY = re.compile(
    r"annotations/(log|merged|merged-spare|labels|distinct)/(\d{20})-([0-9a-f]{16})(?:-(\d{8}))?\.parquet"
)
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
    newest = max(snapshot_numbers(store), default=0) if any(entry.snapshot for entry in entries) else 0

    def counts(entry: Entry) -> bool:
        if entry.snapshot is None or entry.snapshot > newest:
            return entry.snapshot is None
        with unless_damaged():
            return read_snapshot(store, entry.snapshot).labels == entry.file.name
        return True  # A damaged or lost snapshot must not take labels with it.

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
        append(store, filled(rows, kind=kind, author=PERSON, applies=True), next_order(store))


def read_log(store: Store, kind: str) -> pa.Table:
    """Every statement of a kind, oldest first, with the `order` and the name of its `entry`."""
    log = _read_all(store)[1]
    return log.filter(pc.equal(log["kind"], kind))


def merge_entries(store: Store) -> None:
    """Put many entries into one file, kept twice, so that reading the log costs no request for each write."""
    entries, log = _read_all(store)
    content = parquet_bytes(log.unify_dictionaries().combine_chunks())
    name = f"{entries[-1].order:020d}-{File.of('', content).checksum}.parquet"
    merged = [store.write(f"annotations/{folder}/{name}", [content]) for folder in _MERGED]
    with store.access("clean", "annotations"):
        for entry in (each for each in entries if each.file not in merged):
            store.objects.delete(entry.file.name)


def needs_merging(store: Store) -> bool:
    """If there are many entries, or one copy of the merged ones has gone."""
    entries = list_entries(store)
    return len(entries) > MANY_ENTRIES or len(_merged_among(entries)) % len(_MERGED) != 0


def _merged_among(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.file.name.split("/")[1] in _MERGED]


def _read_all(store: Store) -> tuple[list[Entry], pa.Table]:
    """A merge beside this may hide entries from the listing, or delete listed ones. The next listing then shows it."""
    while True:
        entries = counted_entries(store)
        try:
            log = _read_entries(store, entries)
        except StoreError:
            if entries == counted_entries(store):
                raise
        else:
            if _merged_among(entries) == _merged_among(list_entries(store)):
                return entries, log


def _read_entries(store: Store, entries: list[Entry]) -> pa.Table:
    copies: dict[tuple[int, str], list[File]] = {}
    for entry in entries:
        copies.setdefault((entry.order, entry.file.checksum), []).append(entry.file)
    tables, seen = [_LOG.empty_table()], set[str]()
    for (order, _), files in copies.items():
        table = _read_entry(store, order, files)
        names = set(pc.unique(table["entry"]).to_pylist())
        # While a merge is under way, or after one was killed, an entry is in two files.
        repeated = pa.array(names & seen, pa.string())
        tables.append(table.filter(pc.invert(pc.is_in(table["entry"], repeated))) if len(repeated) else table)
        seen |= names
    log = pa.concat_tables(tables)
    return log if (np.diff(log["order"].to_numpy()) >= 0).all() else log.sort_by("order")


def _read_entry(store: Store, order: int, copies: list[File]) -> pa.Table:
    file, folder = copies[0], copies[0].name.split("/")[1]
    if folder in _MERGED:
        return store.read_any_table(copies)
    table = store.read_table(file)
    if folder in _FORMAT_1:
        kind, columns = _FORMAT_1[folder]
        table = filled(table.rename_columns(columns), kind=kind, author=file.name, applies=True)
    return filled(conform(table, STATEMENTS), order=order).append_column(
        "entry", pa.DictionaryArray.from_arrays(np.zeros(len(table), np.int32), [file.name])
    )


def latest(statements: pa.Table, column: str, keys: pa.ChunkedArray) -> pa.Table:
    """For each key, the newest statement that has it in `column`, or a row of nulls."""
    backwards = np.arange(len(statements))[::-1]
    found = pc.index_in(keys, statements[column].take(backwards), skip_nulls=True)
    return statements.take(pa.array(backwards).take(found))


def given_labels(store: Store) -> pa.Table:
    """The `id` and `value` of every label that applies, oldest first."""
    log = read_log(store, LABEL)
    return log.select(["id", "value"]).filter(log["applies"])


def filled(table: pa.Table, **values: object) -> pa.Table:
    """The table with more columns, each of one value."""
    for name, value in values.items():
        table = table.append_column(name, pa.repeat(value, len(table)))
    return table
