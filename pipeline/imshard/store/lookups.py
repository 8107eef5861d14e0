"""Find stored rows by path, id, content or container, and their names by place, without reading the segments.

Each lookup is worked out from the rows. A run adds the entries of the segments that it changed, as they were and as
they are, and what has not changed cancels out. A manifest that lacks one is still whole.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import ArrayLike, NDArray

from imshard.store.files import Store
from imshard.store.records import Lookup, Segment
from imshard.store.rows import (
    INDEXED,
    SKIPPED,
    TRANSIENT,
    content_keys,
    gather_rows,
    has_status,
    joint_keys,
    split_places,
    text_keys,
)
from imshard.store.sorted_tables import Keys, Sorted, keys_of, read_keys, without_pairs

PATHS, IDS, CONTENTS, CONTAINERS, NAMES = "paths", "ids", "contents", "containers", "names"
READABLE, FAILED, SKIPPING, MISSING, UNREADABLE = range(5)
"""The `state` of an entry. A file is READABLE if it is indexed, or is listed to be read."""
BUCKET_BITS = 16
"""The paths fall into buckets by their keys. Only those whose sums differ from a listing's need be compared."""
_STATES = {INDEXED: READABLE, SKIPPED: SKIPPING, "missing": MISSING, "unreadable": UNREADABLE}

PATH_ENTRIES = pa.schema(
    {
        "key": pa.int64(),
        "check": pa.int32(),
        "stamp": pa.int64(),
        "source": pa.int32(),
        "state": pa.int8(),
        "holder": pa.int64(),
        "place": pa.int64(),
    }
)
"""`key` and `check` hash the path, and `holder` that of its container, or is 0."""


def path_keys(paths: pa.ChunkedArray | pa.Array) -> tuple[Keys, NDArray[np.int32]]:
    """95 bits for each path, which a billion others do not share by chance."""
    digests = b"".join(map(xxhash.xxh3_128_digest, paths.cast(pa.large_binary()).to_pylist()))
    halves = np.frombuffer(digests, np.int64).reshape(-1, 2)
    return halves[:, 0] & 0x7FFF_FFFF_FFFF_FFFF, halves[:, 1].astype(np.int32)


def holder_keys(containers: pa.ChunkedArray) -> Keys:
    names = pc.unique(containers.cast(pa.string()))
    return np.asarray(text_keys(names).fill_null(0).take(pc.index_in(containers.cast(pa.string()), names)))


def path_entries(rows: pa.Table) -> pa.Table:
    """For stored rows, or for listed ones with their position as their `place`."""
    states = pa.array(_STATES.values(), pa.int8()).take(
        pc.index_in(rows["status"].fill_null(INDEXED), pa.array(_STATES))
    )
    columns = [rows["stamp"], rows["source"], states.fill_null(FAILED), holder_keys(rows["container"]), rows["place"]]
    return pa.table([*path_keys(rows["path"]), *columns], schema=PATH_ENTRIES)


def bucket_of(keys: Keys) -> Keys:
    return keys >> 63 - BUCKET_BITS


def bucket_ranges(wanted: NDArray[np.bool_]) -> tuple[Keys, Keys]:
    """The least and greatest keys of each run of wanted buckets."""
    starts, stops = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).astype(np.uint64).reshape(-1, 2).T
    shift = np.uint64(63 - BUCKET_BITS)
    return (starts << shift).astype(np.int64), ((stops << shift) - np.uint64(1)).astype(np.int64)


def no_sums() -> Keys:
    return np.zeros(1 << BUCKET_BITS, np.int64)


def bucket_sums(entries: pa.Table) -> Keys:
    """Of the files in no container. A listing cannot tell whether a file has failed, so that does not count."""
    plain = entries.filter(pc.equal(entries["holder"], 0))
    plain = plain.append_column("outcome", pc.max_element_wise(plain["state"], FAILED))
    sums = no_sums()
    np.add.at(sums, bucket_of(keys_of(plain)), joint_keys(plain, "key", "stamp", "source", "outcome", "check"))
    return sums


def read_sums(store: Store, lookup: Lookup) -> Keys:
    return keys_of(store.read_table(lookup.sums), "sum") if lookup.sums else no_sums()


def _ids(rows: pa.Table) -> pa.Table:
    named = pa.table({"key": rows["id"], "indexed": has_status(rows, INDEXED), "place": rows["place"]})
    return named.drop_null()


def _contents(rows: pa.Table) -> pa.Table:
    images = rows.select(["digest", "place"]).filter(has_status(rows, INDEXED))
    return pa.table({"key": content_keys(images), "place": images["place"]})


def _names(rows: pa.Table) -> pa.Table:
    return rows.select(["place", "id", "path"]).rename_columns(["key", "id", "path"]).filter(has_status(rows, INDEXED))


def _containers(rows: pa.Table) -> pa.Table:
    """A row that is to be tried again bears no stamp, so that its container is opened."""
    stamps = np.where(has_status(rows, *TRANSIENT), 0, keys_of(rows, "stamp"))
    members = pa.table(
        {"key": holder_keys(rows["container"]), "stamp": stamps, "segment": split_places(keys_of(rows, "place"))[0]}
    )
    return (
        members.filter(pc.not_equal(members["key"], 0)).group_by(members.column_names, use_threads=False).aggregate([])
    )


class Kind(NamedTuple):
    columns: tuple[str, ...]
    entries: Callable[[pa.Table], pa.Table]
    schema: pa.Schema


KINDS = {
    PATHS: Kind(("path", "stamp", "source", "status", "container"), path_entries, PATH_ENTRIES),
    IDS: Kind(("id", "status"), _ids, pa.schema({"key": pa.int64(), "indexed": pa.bool_(), "place": pa.int64()})),
    CONTENTS: Kind(("digest", "status"), _contents, pa.schema(dict.fromkeys(("key", "place"), pa.int64()))),
    NAMES: Kind(
        ("id", "path", "status"), _names, pa.schema({"key": pa.int64(), "id": pa.int64(), "path": pa.string()})
    ),
    CONTAINERS: Kind(
        ("container", "stamp", "status"), _containers, pa.schema(dict.fromkeys(("key", "stamp", "segment"), pa.int64()))
    ),
}


def rows_for(store: Store, segments: Iterable[Segment], names: Iterable[str]) -> pa.Table:
    """What the entries of these lookups are made from."""
    return gather_rows(store, segments, sorted({each for name in names for each in KINDS[name].columns}), indexed=False)


def look_up(store: Store, tables: Sequence[Sorted], schema: pa.Schema, keys: ArrayLike) -> pa.Table:
    """A lookup's entries with these keys, in order of key."""
    return without_pairs(read_keys(store, tables, schema, keys))


def first_places(entries: pa.Table, keys: Keys) -> Keys:
    """For each key, the least `place` among its entries, or -1."""
    entries = entries.sort_by("place")
    found = entries["place"].take(pc.index_in(pa.array(keys, pa.int64()), entries["key"]))
    return np.asarray(found.fill_null(-1).to_numpy())


def places_of_paths(store: Store, tables: Sequence[Sorted], paths: pa.Array) -> Keys:
    """The place of the image at each path, or -1."""
    keys, checks = path_keys(paths)
    entries = look_up(store, tables, PATH_ENTRIES, keys)
    entries = entries.filter(pc.equal(entries["state"], READABLE))
    wanted, known = (joint_keys(each, "key", "check") for each in (pa.table({"key": keys, "check": checks}), entries))
    return first_places(pa.table({"key": known, "place": entries["place"]}), wanted)


def places_of_ids(store: Store, tables: Sequence[Sorted], ids: Keys) -> Keys:
    """The place of the image with each id, or -1."""
    entries = look_up(store, tables, KINDS[IDS].schema, ids)
    return first_places(entries.filter(entries["indexed"]), ids)


def places_of_contents(store: Store, tables: Sequence[Sorted], keys: Keys) -> Keys:
    """The place of the first image with each content, or -1."""
    return first_places(look_up(store, tables, KINDS[CONTENTS].schema, keys), keys.ravel()).reshape(keys.shape)
