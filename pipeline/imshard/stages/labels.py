"""Import a file of labels into the store's annotations, where they follow each image's id."""

import logging

import pyarrow as pa
import pyarrow.compute as pc

from imshard.errors import UsageError
from imshard.images.user_tables import read_user_table
from imshard.locations import absolute, parent
from imshard.store.annotations import annotate, labels_of
from imshard.store.files import Store
from imshard.store.records import Manifest
from imshard.store.rows import gather_rows

log = logging.getLogger(__name__)


def read_labels(file: str, retries: int) -> pa.Table:
    """The rows that have both a `path` and a `label`."""
    location = absolute(file)
    try:
        table = read_user_table(location, ["path", "label"], retries).select(["path", "label"]).drop_null()
    except OSError as error:
        raise UsageError(
            f"Cannot read the labels in {location}: {error.strerror or error}. Give 'folders', or a table's path."
        ) from None
    _refuse_conflicts(table, "path", location)
    return table


def match_labels(store: Store, manifest: Manifest, file: str, retries: int) -> pa.Table:
    """The `id` and `label` of each image whose label the file changes.

    A relative path may start from the file's folder, from a source, or from the working folder.
    """
    table, location = read_labels(file, retries), absolute(file)
    images = gather_rows(store, manifest.segments, ["id", "path"])
    roots = [root for source in manifest.sources for root in (source.location, parent(source.location))]
    positions = pa.chunked_array([pa.nulls(len(table), pa.int32())])
    for base in dict.fromkeys([parent(location), *roots, absolute(".")]):
        for separator in ("/", "\\"):
            if positions.null_count and (separator == "/" or pc.any(pc.match_substring(table["path"], "\\")).as_py()):
                paths = [absolute(path.replace(separator, "/"), base) for path in table["path"].to_pylist()]
                positions = pc.coalesce(positions, pc.index_in(pa.array(paths, pa.large_string()), images["path"]))
    if positions.null_count:
        examples = ", ".join(table["path"].filter(pc.is_null(positions))[:3].to_pylist())
        log.warning(
            "%d of the %d rows of %s match no indexed image, such as %s.",
            positions.null_count,
            len(table),
            location,
            examples,
        )
    matched = table.append_column("id", images["id"].take(positions)).drop_null()
    _refuse_conflicts(matched, "id", location)
    labels = matched["label"].cast(pa.string())
    differs = pc.not_equal(labels, labels_of(store, matched["id"])).fill_null(True)
    return pa.table({"id": matched["id"], "label": labels}).filter(differs)


def save_labels(store: Store, labels: pa.Table) -> None:
    if len(labels):
        annotate(store, "labels", labels)


def _refuse_conflicts(table: pa.Table, key: str, location: str) -> None:
    first = table["label"].take(pc.index_in(table[key], table[key]))
    if (row := pc.index(pc.not_equal(first, table["label"]), True).as_py()) >= 0:
        raise UsageError(
            f"{location} labels {table['path'][row]} both '{first[row]}' and '{table['label'][row]}'. Keep one of them."
        )
