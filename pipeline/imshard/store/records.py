"""The frozen records that name a store's files. Their JSON is the store's format."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import xxhash
from pydantic import BaseModel, ConfigDict, Field, model_validator

from imshard.store.kinds import Kind, kind_of

FORMAT = 2
PAGE_SEGMENTS, PAGE_ROWS = 32, 1 << 17
"""The most that a page holds. It is one task's work in most stages."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def files(self) -> Iterator["File"]:
        """Every file that this record names, at any depth."""
        for value in self.__dict__.values():
            yield from _files(value)


def _files(value: Any) -> Iterator["File"]:
    if isinstance(value, Record):
        yield from value.files()
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _files(each)


def fingerprint(*values: Any) -> str:
    """A short hash of plain values, the same in every process."""
    return xxhash.xxh3_64_hexdigest(json.dumps(values, sort_keys=True).encode())


class File(Record):
    name: str
    size: int
    checksum: str
    """XXH3, 64 bits."""

    @classmethod
    def of(cls, name: str, content: bytes) -> Self:
        return cls(name=name, size=len(content), checksum=xxhash.xxh3_64_hexdigest(content))

    def files(self) -> Iterator["File"]:
        yield self


class Array(Record):
    """A Zarr array of one uncompressed chunk, which can therefore be memory-mapped."""

    chunk: File
    dtype: str
    shape: tuple[int, ...]
    blocks: File | None = None
    """A checksum for each block of a large one; see `large_arrays`."""

    def metadata(self) -> tuple[str, bytes]:
        """The name and content of the array's zarr.json."""
        document = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": self.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [max(1, n) for n in self.shape]}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": np.zeros((), self.dtype).item(),
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
        }
        return f"{self.chunk.name.rpartition('/')[0]}/zarr.json", json.dumps(document).encode()

    def files(self) -> Iterator[File]:
        yield self.chunk
        yield File.of(*self.metadata())
        yield from _files(self.blocks)


class Source(Record):
    number: int
    location: str
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class Segment(Record):
    """One shard's files. Each row of `rows` names its `slot`: its position in every array and table."""

    number: int
    rows: File
    spare: File
    """A second copy of `rows`, in another folder: ids, and so labels, could not be worked out again."""
    slots: int
    indexed: int
    failed: int
    skipped: int
    arrays: dict[str, Array] = {}
    tables: dict[str, File] = {}

    @property
    def listed(self) -> int:
        return self.indexed + self.failed + self.skipped

    def keeping(self, wanted: Callable[[str, Record], bool]) -> Self:
        """With only the arrays and tables that are `wanted`, by their name and record."""
        arrays, tables = (
            {name: each for name, each in kind.items() if wanted(name, each)} for kind in (self.arrays, self.tables)
        )
        return self.replace(arrays=arrays, tables=tables)

    def has(self, *parts: str) -> bool:
        """Whether it has an array or a table of each of these names."""
        return all(name in self.arrays or name in self.tables for name in parts)


class Page(Record):
    """Consecutive segments, and what a run must know of them without reading their records."""

    first: int
    last: int
    """Segment numbers."""
    segments: int
    indexed: int
    failed: int
    skipped: int
    bytes: int
    parts: tuple[str, ...]
    """The arrays and tables that all its segments with images have."""
    other_parts: tuple[str, ...]
    """Those that only some have."""
    smallest: int
    """The fewest rows of a segment."""
    emptiest: float
    """The largest share of a segment's slots that belong to no row."""
    copies: tuple[File, ...] = ()
    """Two of the segments' records. Snapshots share them, so no rollback would get past damage to the only one."""
    held: tuple[Segment, ...] = Field(default=(), exclude=True)
    """The records themselves, while there are no `copies`."""
    dropped: frozenset[str] = Field(default=frozenset(), exclude=True)
    """Parts that the records name and that a run has since given up."""

    @classmethod
    def of(cls, segments: Sequence[Segment]) -> Self:
        parts = [{*each.arrays, *each.tables} for each in segments if each.indexed] or [set()]
        counts: dict[str, Any] = {
            name: sum(getattr(each, name) for each in segments) for name in ("indexed", "failed", "skipped")
        }
        return cls(
            first=segments[0].number,
            last=segments[-1].number,
            segments=len(segments),
            bytes=sum({file.name: file.size for each in segments for file in each.files()}.values()),
            parts=tuple(sorted(set.intersection(*parts))),
            other_parts=tuple(sorted(set.union(*parts) - set.intersection(*parts))),
            smallest=min(each.listed for each in segments),
            emptiest=max(1 - each.listed / each.slots for each in segments),
            held=tuple(segments),
            **counts,
        )

    @property
    def listed(self) -> int:
        return self.indexed + self.failed + self.skipped

    def lacks(self, *parts: str) -> bool:
        """Whether one of its segments with images lacks one of these."""
        return bool(self.indexed) and not set(parts) <= set(self.parts)

    def without(self, *names: str) -> Self:
        if not (dropped := {*self.parts, *self.other_parts}.intersection(names)):
            return self
        parts, others = (tuple(name for name in each if name not in dropped) for each in (self.parts, self.other_parts))
        return self.replace(parts=parts, other_parts=others, dropped=self.dropped | dropped)


def paged(segments: Iterable[Segment]) -> Iterator[Page]:
    """Segments of ascending numbers, as full pages and then the rest. One with no rows is left out."""
    waiting: list[Segment] = []
    for segment in (each for each in segments if each.listed):
        if waiting and not fit_a_page(len(waiting) + 1, sum(each.listed for each in (*waiting, segment))):
            yield Page.of(waiting)
            waiting = []
        waiting.append(segment)
    if waiting:
        yield Page.of(waiting)


def fit_a_page(segments: int, rows: int) -> bool:
    return segments <= PAGE_SEGMENTS and rows <= PAGE_ROWS


class SortedFile(Record):
    """A table in order of its `key`; see `sorted_tables`."""

    file: File
    rows: int
    quantiles: tuple[int, ...]
    """Evenly spaced keys, from the least to the greatest."""
    guide: File
    """The end of the file, which says where each key is."""

    def files(self) -> Iterator[File]:
        yield self.file


class Lookup(Record):
    """A table that grows by levels, each much smaller than the one before. A row that is in it twice is not in it."""

    levels: tuple[tuple[SortedFile, ...], ...] = ()
    sums: File | None = None

    @property
    def tables(self) -> list[SortedFile]:
        return [table for level in self.levels for table in level]


class Retired(Record):
    """Some of the images that have left."""

    number: int
    rows: int
    snapshot: int
    """The latest that held one of them."""
    copies: tuple[File, ...]


class Described(Record):
    """A descriptor as it was used: its options with any model's hash, and the key of its arrays."""

    name: str
    key: str
    options: dict[str, Any]
    metric: str = "euclidean"


class Lesson(Record):
    """A teacher's features for some images, which `rows` names by digest."""

    key: str
    rows: File
    features: Array


class Model(Record):
    """Something fitted. `key` hashes the settings that it was fitted with."""

    key: str
    arrays: dict[str, Array]
    facts: dict[str, Any] = {}


class Partition(Record):
    """An index of its own, over vectors that are nearest to one of a tier's centres."""

    cell: int
    kind: str
    arrays: dict[str, Array]
    vectors: Array
    places: Array
    sketches: Array | None = None
    contents: Array | None = None
    dead: Array | None = None
    """The rows that have gone since it was built."""
    repeats: Array | None = None
    """The rows with the very bytes of an earlier one that has not gone."""

    @property
    def rows(self) -> int:
        return self.places.shape[0]

    @property
    def live(self) -> int:
        return self.rows - (self.dead.shape[0] if self.dead else 0)


class Tier(Record):
    """A vector index over the segments that follow those of the tier before."""

    key: str
    recall: float
    last_segment: int
    partitions: tuple[Partition, ...]
    centres: Array | None = None
    reach: float | None = None
    """See `neighbours.cells`. None is every cell."""
    row_checks: tuple[Array, ...] = ()
    """Format 1 checked rows where blocks are checked now. Its files are kept whole until the tier is built again."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        if "partitions" in fields:
            return fields
        pairs = {name: fields[name] for name in ("vectors", "sketches") if fields[name]}
        whole = fields | {name: pair["values"] for name, pair in pairs.items()}
        whole |= {"cell": 0, "arrays": fields["codec"] | fields["arrays"]}
        return fields | {"partitions": [whole], "row_checks": [pair["checks"] for pair in pairs.values()]}

    @property
    def rows(self) -> int:
        return sum(each.rows for each in self.partitions)

    @property
    def live(self) -> int:
        return sum(each.live for each in self.partitions)

    @property
    def dimensions(self) -> int:
        return self.partitions[0].vectors.shape[1]


class Manifest(Record):
    """Everything in one state of the collection."""

    sources: tuple[Source, ...] = ()
    pages: tuple[Page, ...] = ()
    next_segment: int = 0
    retired: tuple[Retired, ...] = ()
    """The newest last."""
    columns: dict[str, tuple[File, ...]] = {}
    """The user's own columns, by the list or container that they came from."""
    reopen: bool = False
    """Whether stored rows may not be all of their containers' members, so that those must be listed again."""
    lookups: dict[str, Lookup] = {}
    descriptors: tuple[Described, ...] = ()
    lessons: tuple[Lesson, ...] = ()
    models: dict[str, Model] = {}
    tiers: tuple[Tier, ...] = ()
    tables: dict[str, File] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_segments(cls, fields: Any) -> Any:
        """A store of one page, or of format 1, has its segments in the manifest itself."""
        if "segments" not in fields:
            return fields
        columns = {name: each if isinstance(each, list) else [each] for name, each in fields["columns"].items()}
        return fields | {"pages": list(paged(map(Segment.model_validate, fields["segments"]))), "columns": columns}

    def document(self) -> dict[str, Any]:
        if all(page.copies for page in self.pages) and self.pages:
            return self.model_dump(mode="json")
        segments = [segment.model_dump(mode="json") for page in self.pages for segment in page.held]
        return self.model_dump(mode="json", exclude={"pages"}) | {"segments": segments}

    @property
    def kind(self) -> Kind:
        return kind_of((each.name, each.metric) for each in self.descriptors)

    @property
    def projected(self) -> tuple[Described, ...]:
        """The descriptors whose features make the vectors."""
        return tuple(each for each in self.descriptors if each.metric == "euclidean")

    @property
    def indexed(self) -> int:
        return sum(page.indexed for page in self.pages)


class Summary(Record):
    """`listed` to `skipped` count files over the whole collection; the rest describe one run."""

    snapshot: int = 0
    listed: int = 0
    indexed: int = 0
    failed: int = 0
    skipped: int = 0
    added: int = 0
    changed: int = 0
    moved: int = 0
    removed: int = 0
    returned: int = 0
    """Of those added, the images that had been here before and have their ids again."""
    decoded: int = 0
    reread: int = 0
    resumed: int = 0
    """Images whose features an interrupted run had already stored."""
    refit: str | None = None
    """Why the projection was fitted in this run."""
    seconds: float = 0
    stages: dict[str, float] = {}


class Snapshot(Record):
    number: int
    created: float
    """Seconds since 1970."""
    action: str
    config: dict[str, Any]
    summary: Summary
    manifest: File
    format: int = Field(default=FORMAT, exclude=True)
    labels: str | None = None
    """The entry of the annotation log that this snapshot makes count."""
