"""Bring a label file into the log. Only what has changed in it applies, so that later corrections stay."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.classification.label_files import find_images, read_labels, refuse_conflicts
from imshard.execution.job import Job
from imshard.snapshot.columns import Images
from imshard.snapshot.state import State
from imshard.store.annotations import LABEL, PERSON, STATEMENTS, filled, latest, read_log
from imshard.store.locations import absolute
from imshard.store.records import Manifest
from imshard.store.rows import text_keys

log = logging.getLogger(__name__)

Mask = NDArray[np.bool_]


def label_changes(job: Job, manifest: Manifest, *, warn: bool = False) -> pa.Table:
    """The statements that this run's label file adds to the log."""
    if not job.config.label_file:
        return STATEMENTS.empty_table()
    location = absolute(job.config.label_file)
    table, state = read_labels(location, job.config.limits.retries), State(job.store, manifest, job.config.recorded())
    found = find_images(table["path"].combine_chunks(), state, location)
    places = np.unique(found.drop_null())
    ids, paths = state.names_at(places)
    named = pa.table({"id": ids, "path": pa.array(paths, pa.large_string())}).take(pc.index_in(found, pa.array(places)))
    table = table.append_column("id", named["id"])
    refuse_conflicts(table, "id", location)
    rows = pa.table(
        {"id": named["id"], "value": table["label"], "row": text_keys(table["path"]), "other": text_keys(named["path"])}
    )
    changed, applies, overruled = _judge(rows, read_log(job.store, LABEL), location, state)
    remarks = {
        "match no indexed image": pc.is_null(rows["id"]),
        "repeat a label that has since been corrected": overruled,
    }
    for remark, which in remarks.items() if warn else ():
        if len(paths := table["path"].filter(which)):
            examples = ", ".join(paths[:3].to_pylist())
            log.warning("%d of the %d rows of %s %s, such as %s.", len(paths), len(table), location, remark, examples)
    rows = filled(rows, kind=LABEL, author=location).append_column("applies", pa.array(applies))
    return rows.filter(changed | applies)


def _judge(rows: pa.Table, history: pa.Table, author: str, state: State) -> tuple[Mask, Mask, Mask]:
    """Which rows are new or edited, which apply, and which new ones are overruled by a correction.

    A row applies if it is due, and the file has not already said that of its image. A new or edited row is due. So is
    an old one that has come to name an image of which nothing has been said since: one that was away, or a new picture
    at the same path.
    """
    own = history.filter(pc.equal(history["author"], author))
    before, of_image = latest(own, "row", rows["row"]), latest(own, "id", rows["id"])
    last_word = latest(history.filter(history["applies"]), "id", rows["id"])
    changed = ~_holds(pc.equal(before["value"], rows["value"]))
    elsewhere = _holds(pc.not_equal(before["other"], rows["other"]))
    due = changed | ~(elsewhere | _holds(pc.less_equal(before["order"], last_word["order"])))
    said = _holds(pc.equal(of_image["value"], rows["value"]))
    differs = _holds(last_word["applies"]) & ~_holds(pc.equal(last_word["value"], rows["value"]))
    if (doubted := due & differs & _holds(pc.is_null(of_image["value"]))).any():
        said |= doubted & _from_earlier_name(rows, history, state)
    new = _holds(pc.is_null(before["value"]))
    return changed, due & ~said & _holds(pc.is_valid(rows["id"])), new & said & differs


def _from_earlier_name(rows: pa.Table, history: pa.Table, state: State) -> Mask:
    """The rows that this file has from an earlier one that is really itself: renamed, copied, or read by format 1.

    It is so if, for most of the earlier file's images, this one repeats a label that some file has given them.
    """
    said = history.filter(pc.and_(pc.not_equal(history["author"], PERSON), pc.is_valid(history["id"])))
    said = said.filter(state.places_of_ids(said["id"].to_numpy()) >= 0)
    said = said.group_by(["author", "id"], use_threads=False).aggregate([("value", "last")])
    agrees = _holds(pc.equal(said["value_last"], latest(rows, "id", said["id"])["value"]))
    authors = np.asarray(pc.index_in(said["author"], pc.unique(said["author"])))
    repeated = _holds(pc.is_in(said["id"], said["id"].filter(agrees)))
    is_earlier = 2 * np.bincount(authors, repeated) > np.bincount(authors)
    return _holds(pc.is_in(rows["id"], said["id"].filter(agrees & is_earlier[authors])))


def _holds(condition: pa.ChunkedArray) -> Mask:
    return np.array(condition.fill_null(False), bool)


def images_with_labels(job: Job, manifest: Manifest, *, unlabelled: bool = False) -> pa.Table:
    """`id`, `place` and `label` of each labelled image, in order, as they will be once this run is published."""
    changes, tables = label_changes(job, manifest), []
    for part in Images(State(job.store, manifest, job.config.recorded())).in_parts():
        images = part.table(["id", "label"])
        given = latest(changes.filter(changes["applies"]), "id", images["id"])["value"]
        images = images.drop_columns("label").append_column("label", pc.coalesce(given, images["label"]))
        tables.append(images if unlabelled else images.drop_null())
    return pa.concat_tables(tables)
