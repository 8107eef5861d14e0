"""What people have said about images. It lives outside snapshots, where no run, rollback or gc touches it."""

import re
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.store.files import Store, parquet_bytes
from imshard.store.records import File

LABELS = pa.schema([("id", pa.int64()), ("label", pa.string())])
DISTINCT = pa.schema([("first", pa.int64()), ("second", pa.int64())])
_SCHEMAS = {"labels": LABELS, "distinct": DISTINCT}


def annotate(store: Store, kind: str, rows: pa.Table) -> None:
    """Append rows as one new file, whose name orders it and holds its checksum."""
    content = parquet_bytes(rows.cast(_SCHEMAS[kind]))
    store.write(f"annotations/{kind}/{time.time_ns():020d}-{File.of('', content).checksum}.parquet", [content])


def annotation_files(store: Store, kind: str = "") -> list[File]:
    folder = f"annotations/{kind}".rstrip("/")
    with store.access("list", folder):
        entries = sorted(store.objects.list(folder))
    return [
        File(name=entry.name, size=entry.size, checksum=match[1])
        for entry in entries
        if (match := re.search(r"/\d{20}-([0-9a-f]{16})\.parquet$", entry.name))
    ]


def read_annotations(store: Store, kind: str) -> pa.Table:
    """Every row ever appended, oldest first."""
    return pa.concat_tables([_SCHEMAS[kind].empty_table(), *map(store.read_table, annotation_files(store, kind))])


def labels_of(store: Store, ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """The latest label given to each id, or null."""
    labels = read_annotations(store, "labels")
    newest_first = labels.take(np.arange(len(labels))[::-1])
    return newest_first["label"].take(pc.index_in(ids, newest_first["id"]))
