"""The frozen records that name a store's files. Their JSON is the store's format."""

import json
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import xxhash
from pydantic import BaseModel, ConfigDict, Field, model_validator

from imshard.store.kinds import Kind, kind_of

FORMAT = 2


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


class Tier(Record):
    """A vector index over some segments, less the `dead` rows that have gone since it was built."""

    key: str
    kind: str
    recall: float
    last_segment: int
    arrays: dict[str, Array]
    codec: dict[str, Array]
    vectors: Array
    sketches: Array | None
    places: Array
    dead: Array | None = None
    row_checks: tuple[Array, ...] = ()
    """Format 1 checked rows where blocks are checked now. Its files are kept whole until the tier is built again."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        vectors = fields.get("vectors") if isinstance(fields, dict) else None
        if not (isinstance(vectors, dict) and "checks" in vectors):
            return fields
        pairs = {name: fields[name] for name in ("vectors", "sketches") if fields[name]}
        values = {name: pair["values"] for name, pair in pairs.items()}
        return fields | values | {"row_checks": [pair["checks"] for pair in pairs.values()]}


class Manifest(Record):
    """Everything in one state of the collection."""

    sources: tuple[Source, ...] = ()
    segments: tuple[Segment, ...] = ()
    next_segment: int = 0
    retired: tuple[File, ...] = ()
    """Two copies of the table of images that have left, if any have."""
    columns: dict[str, File] = {}
    """The user's own columns, by the list or container that they came from."""
    reopen: bool = False
    """Whether stored rows may not be all of their containers' members, so that those must be listed again."""
    descriptors: tuple[Described, ...] = ()
    lessons: tuple[Lesson, ...] = ()
    models: dict[str, Model] = {}
    tiers: tuple[Tier, ...] = ()
    tables: dict[str, File] = {}

    @property
    def kind(self) -> Kind:
        return kind_of((each.name, each.metric) for each in self.descriptors)

    @property
    def projected(self) -> tuple[Described, ...]:
        """The descriptors whose features make the vectors."""
        return tuple(each for each in self.descriptors if each.metric == "euclidean")

    @property
    def indexed(self) -> int:
        return sum(segment.indexed for segment in self.segments)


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
