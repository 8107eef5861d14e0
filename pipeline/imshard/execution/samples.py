"""The rows that a model is fitted on. Tasks choose and gather them, so the driver holds only the sample's places."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard.execution.job import Job
from imshard.execution.scratch import Scratch
from imshard.store.pages import segments_at, segments_of
from imshard.store.records import Page, Segment
from imshard.store.rows import content_keys, gather_rows, place_of, places_within, split_places
from imshard.store.selection import Selection, blocks_of, every_block, live_places

Places = NDArray[np.int64]

_SCATTERED_SEGMENTS = 256
"""A sample that lies thinly over more segments than this is copied into arrays of its own before it is used."""
_THIN = 0.25


def sample_places(job: Job, pages: Sequence[Page], count: int) -> Places:
    """At most `count` places, ascending. Content decides, so the choice depends on neither names nor shards."""
    if (images := sum(page.indexed for page in pages)) <= count:
        return live_places(job.store, segments_of(job.store, pages))
    found, limit = [np.empty((0, 2), np.uint64)], np.iinfo(np.uint64).max
    # Each task is told the limit so far, so that it sends only the rows that could still be chosen.
    for drawn in job.step(_draw, ((page, job.config.seed, limit) for page in pages if page.indexed), images):
        found.append(drawn)
        if sum(map(len, found)) > 2 * count:
            found = [_lowest(found, count)]
            limit = found[0][-1, 0]
    return np.sort(_lowest(found, count)[:, 1].astype(np.int64))


def lots_of(contents: NDArray[np.int64], seed: int) -> NDArray[np.uint64]:
    """A sample is the images with the lowest."""
    return contents.view(np.uint64) * np.uint64(2 * seed + 1)


def _draw(scratch: Scratch, page: Page, seed: int, limit: int) -> NDArray[np.uint64]:
    """The (lot, place) of each image whose lot is at most `limit`."""
    rows = gather_rows(scratch.store, segments_of(scratch.store, [page]), ["digest"])
    lots = lots_of(content_keys(rows), seed)
    return np.column_stack([lots, rows["place"].to_numpy().view(np.uint64)])[lots <= limit]


def _lowest(parts: Sequence[NDArray[np.uint64]], count: int) -> NDArray[np.uint64]:
    drawn = np.concatenate(parts)
    return drawn[np.lexsort(drawn.T[::-1])[:count]]


def sample_blocks(job: Job, pages: Sequence[Page], names: Sequence[str], count: int, rows: int) -> list[Selection]:
    """The named arrays of at most `count` images, in blocks of so many `rows`."""
    if sum(page.indexed for page in pages) <= count:
        return every_block(job.store, segments_of(job.store, pages), names, rows)
    return gathered_blocks(job, pages, names, sample_places(job, pages, count), rows)


def sample_rows(job: Job, pages: Sequence[Page], names: Sequence[str], count: int) -> Selection:
    """The same as one block, for a fit that is a single task."""
    return sample_blocks(job, pages, names, count, count)[0]


def by_page(pages: Sequence[Page], places: Places) -> Iterator[tuple[Page, Places]]:
    """Each page that holds some of these ascending places, with those."""
    for page in pages:
        low, high = places_within(page.first, page.last)
        if len(own := places[places.searchsorted(low) : places.searchsorted(high, side="right")]):
            yield page, own


def gathered_blocks(
    job: Job, pages: Sequence[Page], names: Sequence[str], places: Places, rows: int
) -> list[Selection]:
    """`blocks_of` for ascending places. An array is read whole, so the work of picking from many is shared out."""
    shares = list(by_page(pages, places))
    touched = np.count_nonzero(np.diff(split_places(places)[0])) + 1
    if touched <= _SCATTERED_SEGMENTS or len(places) >= _THIN * sum(page.listed for page, _ in shares):
        return blocks_of(job.store, segments_at(job.store, pages, places), names, places, rows)
    scratch = job.scratch()
    picked = job.workers.map(_pick, ((scratch, number, *share, names) for number, share in enumerate(shares)))
    places = np.concatenate([place_of(number, np.arange(len(own))) for number, (_, own) in enumerate(shares)])
    return blocks_of(job.store, picked, names, places, rows)


def gathered_rows(job: Job, pages: Sequence[Page], names: Sequence[str], places: Places) -> NDArray[Any]:
    """The rows themselves, at a few places in any order."""
    distinct, inverse = np.unique(places, return_inverse=True)
    return gathered_blocks(job, pages, names, distinct, len(distinct))[0]()[inverse]


def _pick(scratch: Scratch, number: int, page: Page, places: Places, names: Sequence[str]) -> Segment:
    segments = list(segments_at(scratch.store, [page], places))
    arrays = {name: Selection.of(scratch.store, segments, [name], places)() for name in names}
    return segments[0].replace(number=number, arrays=scratch.store.write_arrays(scratch.new_name(), arrays), tables={})
