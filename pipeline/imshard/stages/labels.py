"""Import a file of labels into the store's annotations, where they follow each image's id."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.errors import UsageError
from imshard.images.user_tables import read_user_table
from imshard.locations import absolute, parent
from imshard.reader.state import State
from imshard.reader.tables import Images
from imshard.stages.job import Job
from imshard.store.annotations import annotate, labels_of
from imshard.store.files import Store
from imshard.store.records import Manifest
from imshard.store.rows import gather_rows

log = logging.getLogger(__name__)

_NOT_PLAIN = r"^~|//|/$|(^|/)\.\.?(/|$)"
"""Paths that joining to a folder does not make absolute and normal."""


def read_labels(file: str, retries: int) -> pa.Table:
    """The rows that have both a `path` and a `label`."""
    location = absolute(file)
    try:
        table = read_user_table(location, ["path", "label"], retries).select(["path", "label"]).drop_null()
    except OSError as error:
        raise UsageError(
            f"Cannot read the labels in {location}: {error.strerror or error}. Give 'folders', or a table's path."
        ) from None
    # Names that look the same must be one class.
    labels = pc.replace_substring(pc.utf8_normalize(table["label"], "NFC"), "\N{NO-BREAK SPACE}", " ")
    table = table.set_column(1, "label", labels)
    _refuse_conflicts(table, "path", location)
    return table


def match_labels(store: Store, manifest: Manifest, file: str, retries: int, *, warn: bool = True) -> pa.Table:
    """The `id` and `label` of each image whose label the file changes.

    A relative path may start from the file's folder, from a source, or from the working folder.
    """
    table, location = read_labels(file, retries), absolute(file)
    images = gather_rows(store, manifest.segments, ["id", "path"])
    roots = [root for source in manifest.sources for root in (source.location, parent(source.location))]
    positions = pa.chunked_array([pa.nulls(len(table), pa.int32())])
    spellings = _spellings(table["path"].combine_chunks())
    for base in dict.fromkeys([parent(location), *roots, absolute(".")]):
        for paths in spellings:
            if positions.null_count:
                positions = pc.coalesce(positions, pc.index_in(_from_base(paths, base), images["path"]))
    if positions.null_count and warn:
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


def labelled_images(job: Job, manifest: Manifest) -> pa.Table:
    """The rows of `images_with_labels` that have one."""
    return images_with_labels(job, manifest).drop_null()


def images_with_labels(job: Job, manifest: Manifest) -> pa.Table:
    """`id`, `place` and `label` of each image, in order, as they will be once this run is published."""
    config = job.config
    images = Images(State(job.store, manifest, config.recorded())).table(["id", "label"])
    if config.label_file:
        given = match_labels(job.store, manifest, config.label_file, config.limits.retries, warn=False)
        labels = pc.coalesce(given["label"].take(pc.index_in(images["id"], given["id"])), images["label"])
        images = images.drop_columns("label").append_column("label", labels)
    return images


def save_labels(store: Store, labels: pa.Table) -> None:
    if len(labels):
        annotate(store, "labels", labels)


def _spellings(paths: pa.Array) -> list[pa.Array]:
    """The paths as written, then as another system would write their separators and accents."""
    slashed, spellings = pc.replace_substring(paths, "\\", "/"), [paths]
    for spelling in (slashed, pc.utf8_normalize(slashed, "NFC"), pc.utf8_normalize(slashed, "NFD")):
        if spelling not in spellings:
            spellings.append(spelling)
    return spellings


def _from_base(paths: pa.Array, base: str) -> pa.Array:
    """`absolute` for a column of paths. Only the unusual ones pass through Python."""
    folder, separator = (pa.scalar(text, paths.type) for text in (base.rstrip("/"), "/"))
    joined = pc.if_else(pc.starts_with(paths, "/"), paths, pc.binary_join_element_wise(folder, paths, separator))
    odd = np.asarray(pc.match_substring_regex(paths, _NOT_PLAIN)) | base.startswith("file://")
    resolved = pa.array((absolute(path.as_py(), base) for path in paths.filter(odd)), paths.type)
    return pc.replace_with_mask(joined, odd, resolved)


def _refuse_conflicts(table: pa.Table, key: str, location: str) -> None:
    first = table["label"].take(pc.index_in(table[key], table[key]))
    if (row := pc.index(pc.not_equal(first, table["label"]), True).as_py()) >= 0:
        raise UsageError(
            f"{location} labels {table['path'][row]} both '{first[row]}' and '{table['label'][row]}'. Keep one of them."
        )
