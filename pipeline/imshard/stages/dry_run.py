"""A dry run: what a run would change, with its time and disk estimated from a few of the files."""

import time
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard import projection
from imshard.execution.job import Draft, Job, lacking
from imshard.execution.sandbox import SandboxLost, call_sandboxed
from imshard.extraction.recipes import DESCRIBING, Recipe, pin_descriptors
from imshard.extraction.shards import pack
from imshard.stages.project import refit_reason
from imshard.stages.scan import survey
from imshard.stages.scan.changes import Changes
from imshard.stages.scan.returns import untouched
from imshard.store.files import parquet_table
from imshard.store.records import Summary
from imshard.store.retired import read_retired
from imshard.store.rows import SKIPPED, TRANSIENT, WHEREABOUTS, gather_rows, has_status, numbered, read_rows

_TRIED = 32
_LATER_STAGES = 1.3
"""A run takes about this many times as long as its extraction."""


class Estimate(Summary):
    """The summary that a run would give if every file could be read."""

    dry_run: bool = True
    estimated_seconds: float = 0
    estimated_bytes: int = 0


def estimate(job: Job) -> Estimate:
    with job.workers:
        return _estimate(job, *survey(job, job.first_draft()))


def _estimate(job: Job, draft: Draft, changes: Changes) -> Estimate:
    manifest, arrivals = draft.manifest, changes.arrivals
    to_read = arrivals.filter(pc.is_null(arrivals["status"]))
    changed = (
        len(to_read) - to_read["previous"].null_count - int(has_status(to_read, *TRANSIENT, column="previous").sum())
    )
    returned = len(to_read) - pc.is_null(untouched(to_read, read_retired(job.store, manifest))).true_count
    incomplete = {segment.number: segment for each in manifest.descriptors for segment in lacking(manifest, each.key)}
    decoded = len(to_read) - returned + sum(segment.indexed for segment in incomplete.values())
    tried = (
        to_read
        if len(to_read) or not incomplete
        else read_rows(job.store, next(iter(incomplete.values())), WHEREABOUTS)
    )
    scanned = time.monotonic() - job.started
    seconds, size = _cost(job, tried, Recipe.whole(manifest, job.config.limits))
    work = seconds * decoded * _LATER_STAGES
    counts = _counts_after(job, draft, changes.patch, arrivals)
    refit = refit_reason(job, manifest, len(to_read))
    if refit and job.config.teacher and manifest.kind.has_pictures:
        teacher = Recipe(pin_descriptors(job.config.teacher), job.config.limits)
        work += _cost(job, tried[:8], teacher)[0] * projection.sample_size(counts["indexed"])
    return Estimate(
        **draft.summary.model_dump(include={"moved", "removed"}),
        **counts,
        snapshot=job.base.number if job.base else 0,
        added=len(to_read) - changed,
        changed=changed,
        returned=returned,
        refit=refit,
        seconds=round(time.monotonic() - job.started, 2),
        estimated_seconds=round(scanned + work / job.workers.threads, 1),
        estimated_bytes=int((size + 5 * job.config.projection.dimensions) * decoded),
    )


def _counts_after(job: Job, draft: Draft, patch: pa.Table, arrivals: pa.Table) -> dict[str, Any]:
    stored = gather_rows(job.store, draft.manifest.segments, ["status"], indexed=False)
    kept = stored.filter(pc.invert(pc.is_in(stored["place"], patch["place"].filter(pc.is_null(patch["path"])))))
    rows = pa.concat_tables([kept.select(["status"]), arrivals.select(["status"])])
    indexed, skipped = (
        int(has_status(rows, "indexed").sum()) + rows["status"].null_count,
        int(has_status(rows, SKIPPED).sum()),
    )
    return {"listed": len(rows), "indexed": indexed, "skipped": skipped, "failed": len(rows) - indexed - skipped}


def _cost(job: Job, rows: pa.Table, recipe: Recipe) -> tuple[float, float]:
    """Seconds on one core, and bytes stored, for each image."""
    if not len(rows):
        return 0, 0
    spread = np.unique(np.linspace(0, len(rows) - 1, _TRIED).astype(np.int64))
    # Members of a container are read in order, so a far one would be charged for all that precede it.
    chosen = rows[:_TRIED] if rows["container"].null_count < len(rows) else rows.take(spread)
    members = parquet_table(pack(numbered(chosen.select(WHEREABOUTS))))
    try:
        seconds, size = call_sandboxed(
            job.workers.run, recipe.limits.stall_seconds, f"{DESCRIBING}:measure_members", members, recipe
        )
    except SandboxLost:
        return 0, 0
    return seconds / len(members), size / len(members)
