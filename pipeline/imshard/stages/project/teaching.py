"""Show a sample of the collection to a larger network. Its outputs are stored, and resumed, like any features."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard import projection
from imshard.errors import RunError
from imshard.execution.job import Draft, Job
from imshard.execution.samples import gathered_blocks, gathered_rows, sample_places
from imshard.extraction.recipes import Recipe, pin_descriptors
from imshard.extraction.shards import Shard, describe_shards
from imshard.store.pages import segments_at
from imshard.store.records import Described, Lesson
from imshard.store.rows import INDEXED, WHEREABOUTS, has_status, numbered, rows_at
from imshard.store.selection import Selection

_POOL = 20_000
"""Images from which the sample is chosen."""
_SHARD = 48
"""A teacher is slow, so its shards are small. The size is fixed, so that a rerun cuts the same ones."""


def learn_lesson(job: Job, draft: Draft) -> tuple[Draft, tuple[NDArray[Any], NDArray[Any]] | None]:
    """The sample's own features and the teacher's, row for row. Only images that it has not seen are opened."""
    if not job.config.teacher:
        return draft.with_manifest(lessons=()), None
    (teacher,) = pin_descriptors(job.config.teacher)
    manifest, store = draft.manifest, job.store
    names = [each.key for each in manifest.projected]
    pool = sample_places(job, manifest.pages, _POOL)
    (candidates,) = gathered_blocks(job, manifest.pages, names, pool, _POOL)
    places = pool[job.workers.call(_choose, candidates, manifest.indexed, job.config.seed)]
    sample = rows_at(store, segments_at(store, manifest.pages, places), places, [*WHEREABOUTS, "id", "digest"])
    lessons = [lesson for lesson in manifest.lessons if lesson.key == teacher.key]
    unseen = sample.filter(pc.invert(pc.is_in(sample["digest"], _digests(job, lessons))))
    draft, new = _teach(job, draft, teacher, unseen.drop_columns("place"))
    lessons += new

    positions = pc.index_in(sample["digest"], _digests(job, lessons))
    if 2 * positions.null_count > len(sample):
        raise RunError(
            f"The projection must be fitted, and {positions.null_count:,} of the {len(sample):,} images chosen to "
            "teach it cannot be opened again. Run again when the sources can be read."
        )
    rows = positions.drop_null().to_numpy()
    features = np.concatenate([store.read_array(lesson.features) for lesson in lessons])[rows]
    taught = sample.filter(pc.is_valid(positions))
    own = gathered_rows(job, manifest.pages, names, taught["place"].to_numpy())
    if new or len(lessons) > 1 or len(set(rows)) < lessons[0].features.shape[0]:
        folder = job.folder("models")
        digests = store.write_table(f"{folder}/taught", taught.select(["digest"]))
        lessons = [Lesson(key=teacher.key, rows=digests, features=store.write_array(f"{folder}/teacher", features))]
    return draft.with_manifest(lessons=tuple(lessons)), (own, features)


def _choose(candidates: Selection, images: int, seed: int) -> NDArray[np.int64]:
    return projection.choose_sample(candidates(), projection.sample_size(images), seed=seed)


def _teach(job: Job, draft: Draft, teacher: Described, rows: pa.Table) -> tuple[Draft, list[Lesson]]:
    recipe = Recipe((teacher,), job.config.limits)
    slices = [numbered(rows.slice(start, _SHARD)) for start in range(0, len(rows), _SHARD)]
    shards = (Shard(members, recipe, len(members)) for members in slices)
    lessons = []
    for segment, how in describe_shards(job, "Teaching", shards, len(rows)) if slices else ():
        draft = draft if how == "resumed" else draft.counting(reread=segment.listed)
        if segment.indexed:
            lessons.append(Lesson(key=teacher.key, rows=segment.rows, features=segment.arrays[teacher.key]))
    return draft, lessons


def _digests(job: Job, lessons: list[Lesson]) -> pa.ChunkedArray:
    """The image behind each row of the lessons' features; null where the teacher could not open it."""
    chunks = []
    for lesson in lessons:
        rows = job.store.read_table(lesson.rows)
        failed = "status" in rows.column_names and not (seen := has_status(rows, INDEXED)).all()
        chunks += (pc.if_else(seen, rows["digest"], None) if failed else rows["digest"]).chunks
    return pa.chunked_array(chunks, pa.binary(16))
