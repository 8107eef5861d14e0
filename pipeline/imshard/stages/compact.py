"""Merge small segments and squeeze out deleted rows, so that years of nightly runs leave a store as tight as new."""

from collections.abc import Sequence

from imshard.execution.job import Draft, Job
from imshard.extraction.recipes import Recipe
from imshard.store.copying import copy_rows
from imshard.store.files import Store
from imshard.store.parts import CLUSTERS
from imshard.store.records import Segment

SMALL_SEGMENTS = 24
"""So many segments under a quarter of the shard size may gather before they are merged."""
DEAD_SHARE = 0.25


def merge_small(job: Job, draft: Draft) -> Draft:
    return compact(job, draft, tolerated=1)


def compact(job: Job, draft: Draft, *, tolerated: int = SMALL_SEGMENTS) -> Draft:
    """Merged segments keep what extraction made. Later stages see them as new, and derive the rest."""
    # This run's segments and older ones are merged apart, so that later stages can still tell which images are new.
    return _compact(job, _compact(job, draft, tolerated, fresh=False), tolerated, fresh=True)


def _compact(job: Job, draft: Draft, tolerated: int, *, fresh: bool) -> Draft:
    manifest, size = draft.manifest, job.config.shard_size
    candidates = [segment for segment in manifest.segments if (segment.number in draft.fresh) == fresh]
    small = [segment for segment in candidates if 4 * segment.listed < size]
    share = 0 if job.request.refit else DEAD_SHARE  # A refit that was asked for leaves no trace of a deleted image.
    chosen = {each.number: each for each in candidates if each.slots - each.listed > share * each.slots}
    if len(small) > tolerated:
        chosen |= {segment.number: segment for segment in small}
    if not chosen:
        return draft
    groups: list[list[Segment]] = [[]]
    for _, segment in sorted(chosen.items()):
        if groups[-1] and sum(each.listed for each in groups[-1]) + segment.listed > size:
            groups.append([])
        groups[-1].append(segment)
    parts = Recipe.whole(manifest, job.config.limits).parts
    merged = job.workers.map(_merge, [(job.store, job.folder("segments"), group, parts) for group in groups])
    merged = [segment.replace(number=manifest.next_segment + offset) for offset, segment in enumerate(merged)]
    kept = tuple(segment for segment in manifest.segments if segment.number not in chosen)
    if fresh:
        draft = draft.replace(fresh=(*draft.fresh, *(segment.number for segment in merged)))
    return draft.with_manifest(segments=(*kept, *merged), next_segment=manifest.next_segment + len(merged))


def _merge(store: Store, folder: str, segments: Sequence[Segment], parts: Sequence[str]) -> Segment:
    # Clusters come along so that a refit in the same run can still tell which ids to keep.
    pieces = [(segment, store.read_table(segment.rows)) for segment in segments]
    return copy_rows(store, folder, pieces, [*parts, CLUSTERS])
