"""A dry run: what a run would change, with its time and disk estimated from a few of the files."""

import time
from collections import Counter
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
from imshard.stages.scan.refusals import Losses
from imshard.store.files import parquet_table
from imshard.store.leases import leaving_no_folder
from imshard.store.pages import segments_of
from imshard.store.records import Summary
from imshard.store.rows import WHEREABOUTS, numbered, read_rows
from imshard.store.sorted_tables import read_between

_TRIED = 32
_LATER_STAGES = 1.3
"""A run takes about this many times as long as its extraction."""


class Estimate(Summary):
    """The summary that a run would give if every file could be read."""

    dry_run: bool = True
    estimated_seconds: float = 0
    estimated_bytes: int = 0


def estimate(job: Job) -> Estimate:
    with leaving_no_folder(job.store), job.workers, job.clearing_scratch():
        return _estimate(job, *survey(job, job.first_draft()))


def _estimate(job: Job, draft: Draft, losses: Losses) -> Estimate:
    manifest, planned = draft.manifest, sum((batch.counts for batch in draft.plan), Counter[str]())
    to_read, changed, returned = planned["to_read"], planned["changed"], planned["returned"]
    keys = [each.key for each in manifest.descriptors]
    tried, decoded = _some_to_read(job, draft), to_read - returned
    for segment in segments_of(job.store, lacking(manifest, *keys)):
        if segment.indexed and not segment.has(*keys):
            tried, decoded = tried or read_rows(job.store, segment, WHEREABOUTS), decoded + segment.indexed
    scanned = time.monotonic() - job.started
    seconds, size = _cost(job, tried, Recipe.whole(manifest, job.config.limits))
    work = seconds * decoded * _LATER_STAGES
    planned["indexed"] = to_read
    counts: dict[str, Any] = {
        name: sum(getattr(page, name) for page in manifest.pages) - losses.counts[name] + planned[name]
        for name in ("indexed", "skipped", "failed")
    }
    refit = refit_reason(job, manifest, to_read)
    if refit and job.config.teacher and manifest.kind.has_pictures:
        teacher = Recipe(pin_descriptors(job.config.teacher), job.config.limits)
        work += _cost(job, tried[:8], teacher)[0] * projection.sample_size(counts["indexed"])
    return Estimate(
        **draft.summary.model_dump(include={"moved", "removed"}),
        **counts,
        listed=sum(counts.values()),
        snapshot=job.base.number if job.base else 0,
        added=to_read - changed,
        changed=changed,
        returned=returned,
        refit=refit,
        seconds=round(time.monotonic() - job.started, 2),
        estimated_seconds=round(scanned + work / job.workers.threads, 1),
        estimated_bytes=int((size + 5 * job.config.projection.dimensions) * decoded),
    )


def _some_to_read(job: Job, draft: Draft) -> pa.Table:
    batches = [batch for batch in draft.plan if batch.counts["to_read"]]
    rows = read_between(job.store, batches[len(batches) // 2].rows if batches else [], None)
    return rows.filter(pc.is_null(rows["status"])) if batches else rows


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
