"""Open stored images again for only the parts that their segment lacks: a new descriptor, or a damaged file."""

from collections import Counter, deque

import pyarrow as pa

from imshard.errors import RunError
from imshard.execution.job import Draft, Job, lacking
from imshard.extraction.recipes import Recipe
from imshard.extraction.shards import Shard, describe_shards
from imshard.stages.extract.patching import apply_patch
from imshard.store.pages import segments_of
from imshard.store.parts import SKETCHES, THUMBNAILS
from imshard.store.records import Segment, paged
from imshard.store.rows import INDEXED, TRANSIENT, WHEREABOUTS, has_status, place_of, read_rows


def complete(job: Job, draft: Draft) -> Draft:
    current, store = {each.key for each in draft.manifest.descriptors}, job.store
    names = {name for page in draft.manifest.pages for name in (*page.parts, *page.other_parts)}
    draft = draft.without_parts(*(name for name in names - current if "-" in name))
    manifest = draft.manifest
    whole = Recipe.whole(manifest, job.config.limits)
    if not (pages := lacking(manifest, *whole.parts)):
        return draft

    def is_wanting(segment: Segment) -> bool:
        return bool(segment.indexed) and not segment.has(*whole.parts)

    def shard_of(segment: Segment) -> Shard:
        missing = tuple(each for each in manifest.descriptors if each.key not in segment.arrays)
        survey = whole.survey and not segment.has(SKETCHES, THUMBNAILS)
        rows = read_rows(store, segment, [*WHEREABOUTS, "id", "digest", "slot"]).drop_columns("place")
        return Shard(rows, Recipe(missing, job.config.limits, survey), segment.slots)

    total = sum(each.indexed for each in filter(is_wanting, segments_of(store, pages)))
    outcomes = describe_shards(job, "Extracting", map(shard_of, filter(is_wanting, segments_of(store, pages))), total)
    counts, failures = Counter[str](), []

    def completed(segment: Segment) -> Segment:
        made, how = next(outcomes)
        counts[how] += made.listed
        if made.failed:
            rows = store.read_table(made.rows, ["path", "slot", "status", "reason"])
            rows = rows.append_column("key", pa.array(place_of(segment.number, rows["slot"].to_numpy())))
            failures.append(rows.filter(~has_status(rows, INDEXED)))
        return segment.replace(arrays=segment.arrays | made.arrays, tables=segment.tables | made.tables)

    # A page at a time, since others may lie between them.
    new = (
        each
        for page in pages
        for each in paged(completed(each) if is_wanting(each) else each for each in segments_of(store, [page]))
    )
    draft = draft.with_pages(pages, job.saved(new)).counting(**counts)
    deque(outcomes, maxlen=0)
    if not failures:
        return draft
    failed = pa.concat_tables(failures)
    if len(away := failed.filter(has_status(failed, *TRANSIENT))) and not job.request.allow_deletions:
        raise RunError(
            f"Refused: the store's images must be opened again, for new settings or after a repair, and {len(away):,} "
            f"cannot be read, such as {away['path'][0]} ({away['reason'][0]}). Nothing was published. Run again when "
            "they can be, or pass --allow-deletions to go on without them until then."
        )
    return apply_patch(job, draft, [job.scratch(len(failed)).keep(failed.select(["key", "status", "reason"]))])
