"""Change some rows of stored segments. Only their small tables of rows are written again; features stay put."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from imshard.execution.job import Draft, Job
from imshard.store.files import Store, parquet_bytes, parquet_table
from imshard.store.records import Segment
from imshard.store.rows import by_segment, place_of, plain_containers, write_rows


def apply_patch(job: Job, draft: Draft, patches: Sequence[pa.Table]) -> Draft:
    """Each patch has a `place` and new values for some columns. A null `path` drops the row."""
    pieces = defaultdict(list)
    for patch in patches:
        patch = plain_containers(patch).combine_chunks()
        for number, positions, _ in by_segment(patch["place"].to_numpy()):
            pieces[number].append(parquet_bytes(patch.take(positions)))
    segments = [segment for segment in draft.manifest.segments if segment.number in pieces]
    calls = [(job.store, job.folder("segments"), segment, pieces[segment.number]) for segment in segments]
    return draft.with_segments(job.workers.map(_patch_rows, calls))


def _patch_rows(store: Store, folder: str, segment: Segment, pieces: Sequence[bytes]) -> Segment:
    rows = plain_containers(store.read_table(segment.rows))
    places = pa.array(place_of(segment.number, rows["slot"].to_numpy()))
    for patch in map(parquet_table, pieces):
        at = pc.index_in(places, patch["place"])
        for name in set(patch.column_names) - {"place"}:
            column = pc.if_else(pc.is_valid(at), patch[name].take(at), rows[name])
            rows = rows.set_column(rows.column_names.index(name), name, column)
    rows = rows.filter(pc.is_valid(rows["path"]))
    if not len(rows):
        return segment.replace(indexed=0, failed=0, skipped=0)
    segment = write_rows(store, folder, rows, segment)
    return segment if segment.indexed else segment.replace(arrays={}, tables={})
