"""The rows that a model is fitted on. Tasks choose and gather them, so the driver holds only the sample's places."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from imshard.execution.job import Job
from imshard.store.files import Store
from imshard.store.records import Segment
from imshard.store.rows import content_keys, gather_rows, place_of, split_places
from imshard.store.selection import Selection, blocks_of, every_block, live_places

Places = NDArray[np.int64]

_SCATTERED_SEGMENTS = 256
"""A sample that lies thinly over more segments than this is copied into arrays of its own before it is used."""
_THIN = 0.25


def sample_places(job: Job, segments: Sequence[Segment], count: int) -> Places:
    """At most `count` places, ascending. Content decides, so the choice depends on neither names nor shards."""
    segments = [segment for segment in segments if segment.indexed]
    if sum(segment.indexed for segment in segments) <= count:
        return live_places(job.store, segments)
    found, limit = [np.empty((0, 2), np.uint64)], np.iinfo(np.uint64).max
    # Each task is told the limit so far, so that it sends only the rows that could still be chosen.
    calls = ((job.store, group, job.config.seed, limit) for group in job.groups(segments))
    for _, drawn in job.workers.stream(_draw, calls):
        found.append(drawn)
        if sum(map(len, found)) > 2 * count:
            found = [_lowest(found, count)]
            limit = found[0][-1, 0]
    return np.sort(_lowest(found, count)[:, 1].astype(np.int64))


def _draw(store: Store, segments: Sequence[Segment], seed: int, limit: int) -> NDArray[np.uint64]:
    """The (lot, place) of each image whose lot is at most `limit`."""
    rows = gather_rows(store, segments, ["digest"])
    lots = content_keys(rows).view(np.uint64) * np.uint64(2 * seed + 1)
    return np.column_stack([lots, rows["place"].to_numpy().view(np.uint64)])[lots <= limit]


def _lowest(parts: Sequence[NDArray[np.uint64]], count: int) -> NDArray[np.uint64]:
    drawn = np.concatenate(parts)
    return drawn[np.lexsort(drawn.T[::-1])[:count]]


def sample_blocks(
    job: Job, segments: Sequence[Segment], names: Sequence[str], count: int, rows: int
) -> list[Selection]:
    """The named arrays of at most `count` images, in blocks of so many `rows`."""
    if sum(segment.indexed for segment in segments) <= count:
        return every_block(job.store, segments, names, rows)
    return gathered_blocks(job, segments, names, sample_places(job, segments, count), rows)


def sample_rows(job: Job, segments: Sequence[Segment], names: Sequence[str], count: int) -> Selection:
    """The same as one block, for a fit that is a single task."""
    return sample_blocks(job, segments, names, count, count)[0]


def gathered_blocks(
    job: Job, segments: Sequence[Segment], names: Sequence[str], places: Places, rows: int
) -> list[Selection]:
    """`blocks_of` for ascending places. An array is read whole, so the work of picking from many is shared out."""
    numbers = split_places(places)[0]
    touched = set(numbers.tolist())
    segments = [segment for segment in segments if segment.number in touched]
    if len(segments) > _SCATTERED_SEGMENTS and len(places) < _THIN * sum(segment.slots for segment in segments):
        groups = job.groups(segments)
        shares = np.split(places, numbers.searchsorted([group[0].number for group in groups[1:]]))
        calls = ((job.store, job.folder("runs/plans"), *each, names) for each in zip(groups, shares, strict=True))
        segments = [each.replace(number=number) for number, each in enumerate(job.workers.map(_pick, calls))]
        places = np.concatenate([place_of(number, np.arange(len(share))) for number, share in enumerate(shares)])
    return blocks_of(job.store, segments, names, places, rows)


def _pick(store: Store, folder: str, segments: Sequence[Segment], places: Places, names: Sequence[str]) -> Segment:
    arrays = {name: Selection.of(store, segments, [name], places)() for name in names}
    return segments[0].replace(arrays=store.write_arrays(folder, arrays), tables={})
