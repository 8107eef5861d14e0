"""Index: keep the vector index in step with the segments.

The main tier is built rarely. Newer segments go into further tiers, each much smaller than the one before, and rows
that have gone are masked, until all those together pass a share of the main tier.
"""

from collections.abc import Sequence

import numpy as np

from imshard.execution.departed import departed
from imshard.execution.growing_lookups import LEVEL_RATIO
from imshard.execution.job import TASK_ROWS, Draft, Job
from imshard.execution.scratch import Scratch
from imshard.snapshot.index import rows_in
from imshard.stages.index.building import build_tier, repeats_among
from imshard.stages.project import epoch_of
from imshard.store.large_arrays import open_large
from imshard.store.pages import pages_after
from imshard.store.parts import DISTANCES, NEIGHBOURS
from imshard.store.records import FORMAT, Partition, Tier, fingerprint
from imshard.store.rows import places_within
from imshard.store.sorted_tables import Sorted, keys_of, narrowed, read_in_parts, row_count

REBUILD_SHARE = 0.1
_LEAST_TIER = 8192


def index(job: Job, draft: Draft) -> Draft:
    manifest = draft.manifest
    if not manifest.indexed:
        return draft.with_manifest(tiers=())
    key = fingerprint(epoch_of(manifest), job.config.index.model_dump(), FORMAT)
    with job.progress("Indexing", None):
        if manifest.tiers and manifest.tiers[0].key == key:
            main = manifest.tiers[0]
            later = sum(page.indexed for page in pages_after(job.store, manifest.pages, main.last_segment))
            if main.rows - (manifest.indexed - later) + later <= REBUILD_SHARE * main.rows:
                return draft.with_manifest(tiers=_kept_up(job, draft))
        # The neighbour graph has aged with the old tiers, so it goes too.
        return draft.without_parts(NEIGHBOURS, DISTANCES).with_manifest(tiers=(build_tier(job, key, manifest.pages),))


def _kept_up(job: Job, draft: Draft) -> tuple[Tier, ...]:
    tiers, pages = list(draft.manifest.tiers), draft.manifest.pages
    new = sum(page.indexed for page in pages_after(job.store, pages, tiers[-1].last_segment))
    has_dead = sum(tier.live for tier in tiers) + new > draft.manifest.indexed
    while new and len(tiers) > 1 and tiers[-1].live <= max(_LEAST_TIER, LEVEL_RATIO * new):
        new += tiers.pop().live
    built = [build_tier(job, tiers[0].key, pages_after(job.store, pages, tiers[-1].last_segment))] if new else []
    gone, first = departed(job, draft) if has_dead else [], 0
    for at, tier in enumerate(tiers):
        if own := narrowed(gone, *places_within(first, tier.last_segment)):
            rows = row_count(own) * len(tier.partitions)
            tiers[at] = tier.replace(partitions=tuple(job.step(_bury, ((each, own) for each in tier.partitions), rows)))
        first = tier.last_segment + 1
    return (*tiers, *built)


def _bury(scratch: Scratch, partition: Partition, gone: Sequence[Sorted]) -> Partition:
    """The partition with those of these places that it has among its dead."""
    store, places, found = scratch.store, open_large(scratch.store, partition.places), [np.empty(0, np.int64)]
    for wanted in map(keys_of, read_in_parts(store, gone, None, TASK_ROWS)):
        rows = places.searchsorted(wanted).clip(max=partition.rows - 1)
        found.append(rows[places[rows] == wanted])
    if not len(newly := np.concatenate(found)):
        return partition
    dead, folder = np.union1d(rows_in(store, partition.dead), newly), scratch.new_folder("indexes")
    repeats = (
        partition.repeats
        and partition.contents
        and repeats_among(store, folder, store.read_array(partition.contents), dead)
    )
    return partition.replace(dead=store.write_array(f"{folder}/dead", dead), repeats=repeats)
