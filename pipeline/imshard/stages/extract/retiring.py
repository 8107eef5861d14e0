"""Keep the table of retired images in step with a run: add those that leave, and take out those that are back."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.execution.job import Draft, Job
from imshard.stages.extract.ids import inherit_ids
from imshard.store.records import Segment
from imshard.store.retired import TRACED, read_retired, traces_of, write_retired
from imshard.store.rows import INDEXED, gather_rows, has_status, rows_at


def retire(job: Job, draft: Draft, places: NDArray[np.int64]) -> Draft:
    """Remember the images among these rows, which are about to go."""
    if not len(leaving := _leaving(job, draft, places)):
        return draft
    return _with_retired(job, draft, pa.concat_tables([leaving, read_retired(job.store, draft.manifest)]))


def succeed(
    job: Job, draft: Draft, dropped: NDArray[np.int64], segments: Sequence[Segment], planned: pa.Table
) -> tuple[Draft, pa.Table]:
    """Retire the `dropped` rows as new `segments` take over, and give a patch with their images' final ids.

    For each new image, `planned` has the `id` and place of the row that it `replaces`, and whether it is `edited`.
    """
    store, leaving, earlier = job.store, _leaving(job, draft, dropped), read_retired(job.store, draft.manifest)
    retired = pa.concat_tables([leaving, earlier])
    columns = TRACED if len(retired) or planned["id"].null_count < len(planned) else ["id"]
    images = gather_rows(store, segments, columns).append_column("replaces", planned["id"])
    stored = gather_rows(store, draft.manifest.segments if len(images) else [], ["id", "status"], indexed=False)
    stored = stored.append_column("indexed", pa.array(has_status(stored, INDEXED)))
    stored = stored.filter(~np.isin(stored["place"], dropped))
    ids, ancestors = inherit_ids(store, draft.manifest.kind, segments, images, retired, len(leaving), stored)

    added = ancestors[~planned["edited"].to_numpy()]
    was_removed = ~np.asarray(pc.is_in(leaving["place"], planned["replaces"]))
    moved = int(was_removed[added[(added >= 0) & (added < len(leaving))]].sum())
    draft = draft.counting(moved=moved, added=-moved, removed=-moved, returned=int((added >= len(leaving)).sum()))
    if not (retired := retired.filter(~np.isin(retired["id"], ids))).equals(earlier):
        draft = _with_retired(job, draft, retired)
    return draft, pa.table({"place": images["place"], "id": ids}).filter(ids != images["id"].to_numpy())


def _leaving(job: Job, draft: Draft, places: NDArray[np.int64]) -> pa.Table:
    rows = rows_at(job.store, [each for each in draft.manifest.segments if each.indexed], places, TRACED)
    return traces_of(rows.filter(pc.is_valid(rows["place"])), job.base.number if job.base else 0)


def _with_retired(job: Job, draft: Draft, retired: pa.Table) -> Draft:
    return draft.with_manifest(retired=write_retired(job.store, job.generation, retired))
