"""Change some rows of stored segments. Only their small tables of rows are written again; features stay put."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.execution.job import Draft, Job, joined
from imshard.execution.scratch import Scratch
from imshard.stages.extract.retiring import retire
from imshard.store.records import Page, Segment
from imshard.store.retired import traces_of
from imshard.store.rows import INDEXED, conform, has_status, place_of, places_within, plain_containers, write_rows
from imshard.store.sorted_tables import Sorted, keys_of, narrowed, read_between


def apply_patch(job: Job, draft: Draft, patches: Sequence[Sequence[Sorted]], spared: Sequence[Sorted] = ()) -> Draft:
    """Each patch is by place, with new values for some columns. A null `path` drops the row, unless it is `spared`.

    The images that go are retired.
    """
    patches, snapshot = [job.merged(each) for each in patches], job.base.number if job.base else 0

    def arguments(page: Page) -> tuple[object, ...]:
        bounds = places_within(page.first, page.last)
        return [narrowed(each, *bounds) for each in patches], narrowed(spared, *bounds), snapshot

    pages, rows = job.pages_for(draft.manifest.pages, joined(patches))
    draft, leaving = job.revise(draft, pages, _patch_page, arguments, rows)
    return retire(job, draft, joined(leaving))


def _patch_page(
    scratch: Scratch,
    segments: Sequence[Segment],
    patches: Sequence[Sequence[Sorted]],
    spared: Sequence[Sorted],
    snapshot: int,
) -> tuple[list[Segment], list[Sorted]]:
    bounds = places_within(segments[0].number, segments[-1].number)
    standing = keys_of(read_between(scratch.store, spared, None, *bounds))
    tables = [read_between(scratch.store, each, None, *bounds) for each in patches]
    tables = [each.filter(~np.isin(each["key"], standing)) for each in tables]
    changed, leaving = [], []
    for segment in segments:
        low, high = places_within(segment.number, segment.number)
        own = [each.filter((keys_of(each) >= low) & (keys_of(each) <= high)) for each in tables]
        if any(own):
            patched, gone = _patched(scratch, segment, [each for each in own if each])
            changed.append(patched)
            leaving.append(traces_of(gone, snapshot))
    traces = pa.concat_tables(leaving) if leaving else pa.table({"place": []})
    return changed, scratch.keep(traces.add_column(0, "key", traces["place"]))


def _patched(scratch: Scratch, segment: Segment, patches: Sequence[pa.Table]) -> tuple[Segment, pa.Table]:
    """The segment, and the rows of the images that it no longer has."""
    before = rows = plain_containers(conform(scratch.store.read_table(segment.rows)))
    places = pa.array(place_of(segment.number, rows["slot"].to_numpy()))
    for patch in patches:
        at = pc.index_in(places, patch["key"])
        for name in set(patch.column_names) & set(rows.column_names):
            column = pc.if_else(pc.is_valid(at), patch[name].take(at), rows[name])
            rows = rows.set_column(rows.column_names.index(name), name, column)
    kept = np.asarray(pc.is_valid(rows["path"]))
    gone = before.append_column("place", places).filter(
        has_status(before, INDEXED) & ~(kept & has_status(rows, INDEXED))
    )
    if not kept.any():
        return segment.replace(indexed=0, failed=0, skipped=0), gone
    segment = write_rows(scratch.store, scratch.new_folder("segments"), rows.filter(kept), segment)
    return segment if segment.indexed else segment.replace(arrays={}, tables={}), gone
