"""What every stage is given, and the small record that one hands to the next."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from imshard.config import Config
from imshard.execution.progress import Progress
from imshard.execution.workers import Workers
from imshard.store.files import Store
from imshard.store.records import File, Manifest, Record, Segment, Snapshot, Summary
from imshard.store.snapshots import read_manifest

_SEGMENTS_A_TASK = 16

Tabulate = Callable[[NDArray[np.float32]], pa.Table]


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


class Draft(Record):
    manifest: Manifest
    summary: Summary = Summary()
    plan: File | None = None
    """Rows to add, each with its `shard`."""
    patch: File | None = None
    """Rows to drop or to give new whereabouts, by place."""
    fresh: tuple[int, ...] = ()
    """The segments that this run extracted."""
    report: dict[str, Any] = Field(default_factory=dict)
    """The classifier's, from `train`. It is read before publishing, after which nothing may fail."""

    def with_manifest(self, **changes: Any) -> "Draft":
        return self.replace(manifest=self.manifest.replace(**changes))

    def counting(self, **counts: int) -> "Draft":
        totals = {name: getattr(self.summary, name) + count for name, count in counts.items()}
        return self.replace(summary=self.summary.replace(**totals))

    def with_segments(self, changed: Sequence[Segment]) -> "Draft":
        """Put segments in the place of those with their numbers. One with no rows left is dropped."""
        numbered = {segment.number: segment for segment in (*self.manifest.segments, *changed)}
        return self.with_manifest(segments=tuple(each for _, each in sorted(numbered.items()) if each.listed))

    def without_parts(self, *names: str) -> "Draft":
        """Forget some arrays and tables of every segment, so that their stage makes them again."""
        return self.with_segments([each.keeping(lambda name, _: name not in names) for each in self.manifest.segments])


def lacking(manifest: Manifest, *parts: str) -> list[Segment]:
    """The segments with images that lack an array or table of one of these names."""
    return [each for each in manifest.segments if each.indexed and not each.has(*parts)]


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

    @classmethod
    def of(
        cls, config: Config, request: Request, store: Store, base: Snapshot | None, client: Any, progress: Progress
    ) -> Self:
        workers = Workers(config.workers, client or config.scheduler, config.dask)
        return cls(config, request, store, base, base.number + 1 if base else 1, workers, progress, time.monotonic())

    def first_draft(self) -> Draft:
        return Draft(manifest=read_manifest(self.store, self.base) if self.base else Manifest())

    def folder(self, kind: str) -> str:
        return self.store.new_folder(kind, self.generation)

    def groups(self, segments: Sequence[Segment]) -> list[Sequence[Segment]]:
        """A task's worth each: enough to outweigh the cost of a task, and few enough to keep every worker busy."""
        step = max(1, min(_SEGMENTS_A_TASK, len(segments) // (2 * self.workers.threads)))
        return [segments[start : start + step] for start in range(0, len(segments), step)]

    def update(self, label: str, segments: Sequence[Segment], function: Callable[..., Any], *shared: Any) -> list[Any]:
        """Run `function(store, generation, group, *shared)` on groups of segments, and join the lists it returns."""
        if not segments:
            return []
        groups = self.groups(segments)
        calls = ((self.store, self.generation, group, *shared) for group in groups)
        return self.map(label, [sum(segment.indexed for segment in group) for group in groups], function, calls)

    def map(self, label: str, sizes: Sequence[int], function: Callable[..., Any], calls: Iterable[Any]) -> list[Any]:
        """Run a task for each call, and join the lists that they return. `sizes` are their shares of the progress."""
        results: list[list[Any]] = [[] for _ in sizes]
        with self.progress(label, sum(sizes)) as advance:
            for position, result in self.workers.stream(function, calls):
                results[position] = result
                advance(sizes[position])
        return [each for result in results for each in result]

    def fill_table(
        self, label: str, draft: Draft, name: str, inputs: Sequence[str], load: Callable[[Store], Tabulate]
    ) -> Draft:
        """Give the table `name` to each segment that lacks it, made of its `inputs` by what `load` gives."""
        return draft.with_segments(self.update(label, lacking(draft.manifest, name), _tabulate, name, inputs, load))


def _tabulate(
    store: Store, generation: int, segments: Sequence[Segment], name: str, inputs: Sequence[str], load: Any
) -> list[Segment]:
    tabulate, done = load(store), []
    for segment in segments:
        table = tabulate(np.hstack([store.read_array(segment.arrays[each]) for each in inputs], dtype=np.float32))
        file = store.write_table(f"{store.new_folder('segments', generation)}/{name}", table)
        done.append(segment.replace(tables=segment.tables | {name: file}))
    return done
