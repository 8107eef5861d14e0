"""Merge small segments and squeeze out deleted rows, so that years of nightly runs leave a store as tight as new."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from imshard.execution.job import Draft, Job
from imshard.execution.workers import in_order
from imshard.extraction.recipes import Recipe
from imshard.store.copying import copy_rows
from imshard.store.files import Store
from imshard.store.pages import pages_holding, read_page, segments_of
from imshard.store.parts import CLUSTERS
from imshard.store.records import Segment, paged

SMALL_SEGMENTS, _SMALL_SHARE = 24, 0.05
"""So many segments under a quarter of the shard size, or that share of all, may gather before they are merged."""
DEAD_SHARE = 0.25


def compact(job: Job, draft: Draft, *, thorough: bool = False) -> Draft:
    """Merged segments keep what extraction made. Later stages see them as new, and derive the rest."""
    tolerated = max(SMALL_SEGMENTS, _SMALL_SHARE * sum(page.segments for page in draft.manifest.pages))
    # This run's segments and older ones are merged apart, so that later stages can still tell which images are new.
    return _compact(job, _compact(job, draft, 1 if thorough else tolerated, fresh=False), 1, fresh=True)


def _compact(job: Job, draft: Draft, tolerated: float, *, fresh: bool) -> Draft:
    manifest, size = draft.manifest, job.config.shard_size
    share = 0 if job.request.refit else DEAD_SHARE  # A refit that was asked for leaves no trace of a deleted image.
    pages = [page for page in manifest.pages if 4 * page.smallest < size or page.emptiest > share]
    small, chosen = list[Segment](), dict[int, Segment]()
    for segment in (each for each in segments_of(job.store, pages) if draft.is_fresh(each) == fresh):
        small += [segment] if 4 * segment.listed < size else []
        chosen |= {segment.number: segment} if segment.slots - segment.listed > share * segment.slots else {}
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
    merged = in_order(
        job.workers.stream(_merge, [(job.store, job.folder("segments"), group, parts) for group in groups])
    )
    numbers = range(manifest.next_segment, manifest.next_segment + len(groups))
    new = job.saved(paged(segment.replace(number=number) for number, segment in zip(numbers, merged, strict=True)))
    pages = pages_holding(pages, np.array(sorted(chosen)))
    kept = (paged(each for each in read_page(job.store, page) if each.number not in chosen) for page in pages)
    draft = draft.with_pages(pages, job.saved(chain.from_iterable(kept)) + new).with_manifest(next_segment=numbers.stop)
    return draft.replace(fresh=(*draft.fresh, numbers)) if fresh else draft


def _merge(store: Store, folder: str, segments: Sequence[Segment], parts: Sequence[str]) -> Segment:
    # Clusters come along so that a refit in the same run can still tell which ids to keep.
    pieces = [(segment, store.read_table(segment.rows)) for segment in segments]
    return copy_rows(store, folder, pieces, [*parts, CLUSTERS])
