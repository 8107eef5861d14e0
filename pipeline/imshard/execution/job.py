"""What every stage is given, and the small record that one hands to the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from imshard.config import Config
from imshard.execution.progress import Progress
from imshard.execution.workers import Workers
from imshard.store.files import Store
from imshard.store.records import File, Manifest, Record, Segment, Snapshot, Summary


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
        return self.with_segments([drop_parts(segment, names) for segment in self.manifest.segments])


def drop_parts(segment: Segment, names: Sequence[str]) -> Segment:
    return segment.replace(
        arrays={name: array for name, array in segment.arrays.items() if name not in names},
        tables={name: table for name, table in segment.tables.items() if name not in names},
    )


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

    def folder(self, kind: str) -> str:
        return self.store.new_folder(kind, self.generation)

    def update(self, label: str, segments: Sequence[Segment], function: Callable[..., Any], *shared: Any) -> list[Any]:
        """Run `function(store, generation, group, *shared)` on groups of segments, and join the lists it returns."""
        if not segments:
            return []
        step = max(1, min(16, len(segments) // (2 * self.workers.threads)))
        groups = [segments[start : start + step] for start in range(0, len(segments), step)]
        calls = ((self.store, self.generation, group, *shared) for group in groups)
        results: list[list[Any]] = [[] for _ in groups]
        with self.progress(label, sum(segment.indexed for segment in segments)) as advance:
            for position, result in self.workers.stream(function, calls):
                results[position] = result
                advance(sum(segment.indexed for segment in groups[position]))
        return [each for result in results for each in result]
