"""What every stage is given, and the small record that one hands to the next.

The driver holds records of pages and of sorted tables, never a row for each image. A step is a task for each page, or
for each range of keys. One that is too small to be worth a cluster runs the same tasks in this process.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, starmap
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard.config import Config
from imshard.execution.progress import Progress
from imshard.execution.scratch import Scratch, clear
from imshard.execution.workers import Workers, in_order
from imshard.store.files import Store
from imshard.store.pages import pages_holding, read_page, segments_of, write_page
from imshard.store.records import Lookup, Manifest, Page, Segment, Snapshot, Summary, paged
from imshard.store.rows import places_within, split_places
from imshard.store.snapshots import read_manifest
from imshard.store.sorted_tables import Held, Sorted, key_ranges, keys_of, narrowed, read_between, row_count

Result = TypeVar("Result")
Tabulate = Callable[[NDArray[np.float32]], pa.Table]

DRIVER_ROWS = 1 << 17
"""A step over no more rows than this takes less time than a cluster takes to start."""
TASK_ROWS = 1 << 19
"""Rows of a few numbers that one task sorts."""
FAN_IN = 1024
"""More tables than this are merged before they are read by ranges, so that reads do not grow as tasks times tasks."""
_ROW_BYTES = 128
_FEW_PAGES, _FEW_SEGMENTS = 4, 128
"""The driver can hold the records of so many, which saves writing them, and lets it share a page among tasks."""


@dataclass(frozen=True)
class Request:
    """What this one run is asked to do. Unlike settings, none of it is remembered."""

    action: str = "index"
    """What its snapshot is called in the history."""
    refit: bool = False
    dry_run: bool = False
    allow_deletions: bool = False
    retry_failed: bool = False
    remove_sources: Sequence[str] = ()
    move_sources: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True, repr=False)
class Draft:
    manifest: Manifest
    base: Manifest
    """What the run started from."""
    summary: Summary = field(default_factory=Summary)
    plan: Sequence[Any] = ()
    """Batches of rows to add."""
    patch: Sequence[Sorted] = ()
    """Rows to drop or to give new whereabouts, by place."""
    fresh: tuple[range, ...] = ()
    """The numbers of the segments that this run extracted."""
    report: dict[str, Any] = field(default_factory=dict)
    """The classifier's, from `train`. It is read before publishing, after which nothing may fail."""

    def replace(self, **changes: Any) -> "Draft":
        return replace(self, **changes)

    def is_fresh(self, segment: Segment) -> bool:
        return any(segment.number in numbers for numbers in self.fresh)

    def with_manifest(self, **changes: Any) -> "Draft":
        return self.replace(manifest=self.manifest.replace(**changes))

    def counting(self, **counts: int) -> "Draft":
        totals = {name: getattr(self.summary, name) + count for name, count in counts.items()}
        return self.replace(summary=self.summary.replace(**totals))

    def with_pages(self, old: Iterable[Page], new: Iterable[Page]) -> "Draft":
        gone = {page.first for page in old}
        pages = chain((page for page in self.manifest.pages if page.first not in gone), new)
        return self.with_manifest(pages=tuple(sorted(pages, key=lambda page: page.first)))

    def without_parts(self, *names: str) -> "Draft":
        """Forget some arrays and tables of every segment, so that their stage makes them again."""
        return self.with_manifest(pages=tuple(page.without(*names) for page in self.manifest.pages))

    def with_lookups(self, **lookups: Lookup | None) -> "Draft":
        """None drops one."""
        return self.with_manifest(
            lookups={name: each for name, each in (self.manifest.lookups | lookups).items() if each}
        )


def lacking(manifest: Manifest, *parts: str) -> list[Page]:
    """The pages with images that lack an array or table of one of these names."""
    return [page for page in manifest.pages if page.lacks(*parts)]


def joined(lists: Iterable[Iterable[Result]]) -> list[Result]:
    return list(chain.from_iterable(lists))


def fields(results: Sequence[object], *names: str) -> list[list[Sorted]]:
    """For each name, the tables that all the tasks of a step gave under it."""
    return [joined(getattr(each, name) for each in results) for name in names]


@dataclass(frozen=True)
class Job:
    config: Config
    request: Request
    store: Store
    base: Snapshot | None
    """The snapshot that the run builds on."""
    generation: int
    """Stands in the name of every file that the run writes; its lease protects them by it."""
    workers: Workers
    progress: Progress
    started: float
    """On the clock of `time.monotonic`."""
    _scratch_folders: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, config: Config, request: Request, store: Store, base: Snapshot | None, client: Any, progress: Progress
    ) -> Self:
        workers = Workers(config.workers, client or config.scheduler, config.dask)
        return cls(config, request, store, base, base.number + 1 if base else 1, workers, progress, time.monotonic())

    def first_draft(self) -> Draft:
        manifest = read_manifest(self.store, self.base) if self.base else Manifest()
        return Draft(manifest, manifest)

    def folder(self, kind: str) -> str:
        return self.store.new_folder(kind, self.generation)

    def scratch(self, rows: int | None = None, row_bytes: int = _ROW_BYTES) -> Scratch:
        """For a step that leaves about so many rows, or any number."""
        if rows is not None and rows * row_bytes <= DRIVER_ROWS * _ROW_BYTES:
            return Scratch(self.store, self.generation, None)
        self._scratch_folders.append(self.folder("runs/plans"))
        return Scratch(self.store, self.generation, self._scratch_folders[-1])

    def clear_scratch(self) -> None:
        while self._scratch_folders:
            clear(self.store, self._scratch_folders.pop())

    @contextmanager
    def clearing_scratch(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.clear_scratch()

    def step(self, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]], rows: int) -> Iterator[Result]:
        """`function(scratch, *call)` for each call, in order. `rows` is about how many they all read."""
        scratch = self.scratch(rows)
        calls = ((scratch, *call) for call in calls)
        return in_order(self.workers.stream(function, calls)) if scratch.folder else starmap(function, calls)

    def map(
        self, label: str, sizes: Sequence[int], function: Callable[..., Result], calls: Iterable[Any]
    ) -> Iterator[Result]:
        """Run a task for each call, and give the results in order. `sizes` are their shares of the progress."""
        if sizes:
            with self.progress(label, sum(sizes)) as advance:
                for size, result in zip(sizes, in_order(self.workers.stream(function, calls)), strict=True):
                    advance(size)
                    yield result

    def by_ranges(
        self,
        function: Callable[..., Result],
        inputs: Sequence[Sequence[Sorted]],
        *shared: Any,
        rows: int | None = None,
        share: float = 1,
    ) -> Iterator[Result]:
        """`function(scratch, low, high, *inputs, *shared)` for ranges of keys, each with about so many `rows`.

        `share` is how much of its range each task will read.
        """
        inputs = [self.merged(each) if share * row_count(each) > TASK_ROWS else each for each in inputs]
        calls = (
            (low, high, *(narrowed(each, low, high) for each in inputs), *shared)
            for low, high in key_ranges(joined(inputs), int((rows or TASK_ROWS) / share))
        )
        return self.step(function, calls, int(share * row_count(joined(inputs))))

    def merged(self, tables: Sequence[Sorted]) -> Sequence[Sorted]:
        """The same rows, in tables of which at most FAN_IN hold any one key."""
        groups = [[each] for each in tables]
        while len(groups) > FAN_IN:
            groups = [joined(groups[start : start + FAN_IN]) for start in range(0, len(groups), FAN_IN)]
            cuts = [(at, *cut) for at, each in enumerate(groups) for cut in key_ranges(each, _rows_to_merge(each))]
            calls = ((low, high, narrowed(groups[at], low, high)) for at, low, high in cuts)
            results = zip(cuts, list(self.step(_merge, calls, row_count(tables))), strict=True)
            groups = [joined(each for _, each in group) for _, group in groupby(results, lambda pair: pair[0][0])]
        return joined(groups)

    def pages_for(self, pages: Sequence[Page], tables: Sequence[Sorted]) -> tuple[list[Page], int]:
        """The pages that tables by place may concern, and about how many of their rows that means reading."""
        if row_count(tables) > DRIVER_ROWS:
            pages = [page for page in pages if narrowed(tables, *places_within(page.first, page.last))]
            return pages, sum(page.listed for page in pages)
        places = (keys_of(read_between(self.store, [each], None)) for each in tables)  # Their other columns may differ.
        numbers = np.unique(split_places(np.concatenate([np.empty(0, np.int64), *places]))[0])
        pages = pages_holding(pages, numbers)
        return pages, sum(page.listed for page in pages) * len(numbers) // max(1, sum(page.segments for page in pages))

    def saved(self, pages: Iterable[Page]) -> list[Page]:
        """All but the first few are written as they come."""
        return [
            page if at < _FEW_PAGES else write_page(self.store, self.generation, page) for at, page in enumerate(pages)
        ]

    def revise(
        self,
        draft: Draft,
        pages: Sequence[Page],
        function: Callable[..., Any],
        arguments: Callable[[Page], Any],
        rows: int,
    ) -> tuple[Draft, list[Any]]:
        """A `step` of `function(scratch, segments, *arguments(page))`, which gives the changed ones and a result."""
        calls = ((function, page, bool(page.copies), *arguments(page)) for page in pages)
        return _revised(draft, pages, list(self.step(_revise, calls, rows)))

    def update(
        self, label: str, draft: Draft, pages: Sequence[Page], function: Callable[..., Any], *shared: Any
    ) -> tuple[Draft, list[Any]]:
        """`revise` for work that is worth the cluster however few the images."""
        few, scratch = sum(page.segments for page in pages) <= _FEW_SEGMENTS, self.scratch(0)
        groups = [[page] for page in pages]
        if few and pages:
            step = max(1, sum(page.segments for page in pages) // (2 * self.workers.threads))
            records = (read_page(self.store, page) for page in pages)
            groups = [[Page.of(each[at : at + step]) for at in range(0, len(each), step)] for each in records]
        calls = ((scratch, function, page, not few, *shared) for page in joined(groups))
        outcomes = list(self.map(label, [page.indexed for page in joined(groups)], _revise, calls))
        draft, results = _revised(draft, pages, outcomes)
        if few:
            parts = iter(outcomes)
            whole = [list(paged(segments_of(self.store, joined(next(parts)[0] for _ in group)))) for group in groups]
            draft = draft.with_pages(joined(new for new, _ in outcomes), joined(whole))
        return draft, results

    def fill_table(
        self, label: str, draft: Draft, name: str, inputs: Sequence[str], load: Callable[[Store], Tabulate]
    ) -> Draft:
        """Give the table `name` to each segment that lacks it, made of its `inputs` by what `load` gives."""
        return self.update(label, draft, lacking(draft.manifest, name), _tabulate, name, inputs, load)[0]


def _rows_to_merge(tables: Sequence[Sorted]) -> int:
    size = sum(each.table.nbytes if isinstance(each, Held) else each.file.size for each in tables)
    return max(1, min(TASK_ROWS, TASK_ROWS * _ROW_BYTES * row_count(tables) // size))


def _merge(scratch: Scratch, low: int, high: int, tables: Sequence[Sorted]) -> list[Sorted]:
    return scratch.keep(read_between(scratch.store, tables, None, low, high))


def _revise(scratch: Scratch, function: Callable[..., Any], page: Page, saving: bool, *arguments: Any) -> Any:
    segments = read_page(scratch.store, page)
    changed, result = function(scratch, segments, *arguments)
    if not changed:
        return [page], result
    pages = paged({each.number: each for each in (*segments, *changed)}.values())
    return [write_page(scratch.store, scratch.generation, each) if saving else each for each in pages], result


def _revised(draft: Draft, pages: Sequence[Page], outcomes: Sequence[Any]) -> tuple[Draft, list[Any]]:
    return draft.with_pages(pages, joined(new for new, _ in outcomes)), [result for _, result in outcomes]


def _tabulate(
    scratch: Scratch, segments: Sequence[Segment], name: str, inputs: Sequence[str], load: Any
) -> tuple[list[Segment], None]:
    store, done = scratch.store, []
    wanting = [each for each in segments if each.indexed and not each.has(name)]
    tabulate = load(store)
    for segment in wanting:
        table = tabulate(np.hstack([store.read_array(segment.arrays[each]) for each in inputs], dtype=np.float32))
        file = store.write_table(f"{scratch.new_folder('segments')}/{name}", table)
        done.append(segment.replace(tables=segment.tables | {name: file}))
    return done, None
