"""The pages of a manifest. Whoever needs a few segments reads only their pages, and a change writes only its own."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from imshard.store.files import Store
from imshard.store.records import File, Manifest, Page, Segment, fit_a_page
from imshard.store.rows import split_places


@cache
def _records() -> TypeAdapter[tuple[Segment, ...]]:
    return TypeAdapter(tuple[Segment, ...])


def read_page(store: Store, page: Page) -> tuple[Segment, ...]:
    segments = _records().validate_json(store.read_any(page.copies)) if page.copies else page.held
    if not page.dropped:
        return segments
    return tuple(each.keeping(lambda name, _: name not in page.dropped) for each in segments)


def write_page(store: Store, generation: int, page: Page) -> Page:
    """The page as a manifest may name it."""
    if page.copies and not page.dropped:
        return page
    page = Page.of(read_page(store, page)) if page.dropped else page
    return page.replace(copies=store.write_twice(generation, "page.json", _records().dump_json(page.held)), held=())


def segments_of(store: Store, pages: Iterable[Page]) -> Iterator[Segment]:
    for segments in store.each(pages, lambda page: read_page(store, page)):
        yield from segments


def segments_at(store: Store, pages: Sequence[Page], places: NDArray[np.int64]) -> Iterator[Segment]:
    """The segments that these places are in."""
    numbers = np.unique(split_places(places)[0])
    wanted = set(numbers.tolist())
    return (each for each in segments_of(store, pages_holding(pages, numbers)) if each.number in wanted)


def first_segment(store: Store, pages: Iterable[Page]) -> Segment:
    """The first with images, which shows the shapes of everyone's parts."""
    return next(each for each in read_page(store, next(page for page in pages if page.indexed)) if each.indexed)


def pages_holding(pages: Sequence[Page], numbers: NDArray[np.int64]) -> list[Page]:
    """Those that may hold a segment of one of these ascending numbers."""
    starts = numbers.searchsorted([page.first for page in pages])
    stops = numbers.searchsorted([page.last for page in pages], side="right")
    return [pages[at] for at in np.flatnonzero(stops > starts).tolist()]


def pages_between(pages: Iterable[Page], first: int, last: int) -> list[Page]:
    return [page for page in pages if page.first <= last and first <= page.last]


def pages_after(store: Store, pages: Sequence[Page], number: int) -> list[Page]:
    """Pages of just the segments with higher numbers."""
    later = [page for page in pages if page.last > number]
    if later and later[0].first <= number:
        later[0] = Page.of([each for each in read_page(store, later[0]) if each.number > number])
    return later


def sealed(store: Store, generation: int, pages: Sequence[Page]) -> tuple[Page, ...]:
    """The pages to publish: neighbours that fit one are joined, and all are written unless there is just one."""
    groups: list[list[Page]] = []
    for page in pages:
        joined = [*groups[-1], page] if groups else []
        if joined and fit_a_page(sum(each.segments for each in joined), sum(each.listed for each in joined)):
            groups[-1] = joined
        else:
            groups.append([page])
    if len(groups) == 1:
        return (Page.of(list(segments_of(store, pages))),)
    whole = (group[0] if len(group) == 1 else Page.of(list(segments_of(store, group))) for group in groups)
    return tuple(store.each(whole, lambda page: write_page(store, generation, page)))


def stored_files(store: Store, manifest: Manifest) -> Iterator[File]:
    """Every file that the manifest names, itself or through its pages."""
    yield from manifest.files()
    for segment in segments_of(store, (page for page in manifest.pages if page.copies)):
        yield from segment.files()


class Rewritten(NamedTuple):
    """A run of segment numbers whose page differs between two manifests."""

    first: int
    last: int
    before: Page | None
    after: Page | None

    @property
    def rows(self) -> int:
        return sum(page.listed for page in (self.before, self.after) if page)

    def segments(self, store: Store) -> tuple[list[Segment], list[Segment]]:
        """Those whose rows differ, as they were and as they are."""
        before, after = (
            {each.rows.name: each for each in read_page(store, page) if self.first <= each.number <= self.last}
            if page
            else {}
            for page in (self.before, self.after)
        )
        return [before[name] for name in before if name not in after], [
            after[name] for name in after if name not in before
        ]


def rewritten(before: Sequence[Page], after: Sequence[Page]) -> list[Rewritten]:
    def names(pages: Sequence[Page]) -> list[object]:
        return [page.copies[0].name if page.copies else tuple(each.rows.name for each in page.held) for page in pages]

    shared = set(names(before)) & set(names(after))
    sides = [
        [page for page, name in zip(each, names(each), strict=True) if name not in shared] for each in (before, after)
    ]
    cuts = sorted({cut for side in sides for page in side for cut in (page.first, page.last + 1)})
    stretches = (
        Rewritten(first, stop - 1, _holding(sides[0], first), _holding(sides[1], first))
        for first, stop in pairwise(cuts)
    )
    return [each for each in stretches if each.rows]


def _holding(pages: Sequence[Page], number: int) -> Page | None:
    at = bisect(pages, number, key=lambda page: page.first) - 1
    return pages[at] if at >= 0 and number <= pages[at].last else None
