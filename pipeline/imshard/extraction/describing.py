"""What a sandbox does with a shard: read each file, decode it once, describe it, and store the results."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from imshard.config import Limits
from imshard.duplicates.sketches import SKETCH_BYTES, sketch
from imshard.errors import ImageError, RunError
from imshard.execution.sandbox import Beat
from imshard.extraction.recipes import Recipe
from imshard.features import Descriptor, create_descriptor
from imshard.features.quality import measure_quality
from imshard.images.decode import Picture
from imshard.sources.reading import Content, read_members
from imshard.store.files import Store
from imshard.store.parts import SKETCHES, THUMBNAILS
from imshard.store.records import Segment
from imshard.store.rows import INDEXED, QUALITY, conform, first_id, write_rows

_SURVEYED = ("width", "height", "format", "pixels", *QUALITY)
_MEASURED = ("status", "reason", "id", "digest", "size", *_SURVEYED)


@lru_cache(maxsize=32)
def _load(name: str, options: str) -> tuple[Descriptor, int]:
    """A descriptor and its width. Trying a blank picture first keeps a broken model from being blamed on files."""
    descriptor = create_descriptor(name, json.loads(options))
    return descriptor, descriptor.describe(descriptor.blank()[None]).shape[1]


def wake(_beat: Beat) -> None:
    """Being called is enough: it loads this module, and all that it needs."""


def load_descriptors(_beat: Beat, recipe: Recipe) -> None:
    _loaded(recipe)


def _loaded(recipe: Recipe) -> dict[str, tuple[Descriptor, int]]:
    return {each.key: _load(each.name, json.dumps(each.options)) for each in recipe.loaded}


def hash_members(beat: Beat, positions: list[int], members: pa.Table, limits: Limits) -> list[bytes | None]:
    """Each file's digest, or None if it cannot be read."""
    digests: list[bytes | None] = []
    with closing(read_members(members.take(positions), limits)) as contents:
        for position in positions:
            beat(range(position, position + 1), reading=True)
            content = next(contents)
            digests.append(None if isinstance(content, ImageError) else xxhash.xxh3_128_digest(content))
    return digests


def try_member(beat: Beat, member: pa.Table, recipe: Recipe) -> None:
    """Do all the work on one file, and keep nothing. Reading it is a step of its own, to tell which of them hangs."""
    _loaded(recipe)
    beat(range(1), reading=True)
    _describe(beat, member, recipe, iter(list(read_members(member, recipe.limits))))


def measure_members(beat: Beat, members: pa.Table, recipe: Recipe) -> tuple[float, int]:
    """Do all the work on some files and keep nothing. Gives the seconds taken and the bytes that would be stored."""
    _loaded(recipe)
    began = time.perf_counter()
    rows, arrays, thumbnails = _describe(beat, members, recipe, read_members(members, recipe.limits))
    size = (
        rows.nbytes // 2 + sum(array.nbytes for array in arrays.values()) + sum(len(each or b"") for each in thumbnails)
    )
    return time.perf_counter() - began, size


def describe_shard(
    beat: Beat,
    members: pa.Table,
    recipe: Recipe,
    set_aside: Mapping[int, ImageError],
    store: Store,
    folder: str,
    slots: int,
) -> Segment:
    """Store a segment for `members`: rows with a `slot`, and with `id` and `digest` where those are known."""
    rows, arrays, thumbnails = _describe(beat, members, recipe, _contents(members, recipe.limits, set_aside))
    beat(None)
    segment = write_rows(store, folder, rows, spare=recipe.lasting).replace(slots=slots)
    if not segment.indexed:
        return segment
    positions = members["slot"].to_numpy()
    if len(members) != slots:
        arrays = {name: _spread(values, positions, slots) for name, values in arrays.items()}
        thumbnails = list(_spread(np.array(thumbnails, object), positions, slots, None)) if thumbnails else []
    tables = {}
    if thumbnails:
        tables[THUMBNAILS] = store.write_table(
            f"{folder}/{THUMBNAILS}", pa.table({"jpeg": pa.array(thumbnails, pa.binary())})
        )
    return segment.replace(arrays=store.write_arrays(folder, arrays), tables=tables)


def _spread(values: NDArray[Any], positions: NDArray[Any], length: int, fill: Any = 0) -> NDArray[Any]:
    spread = np.full((length, *values.shape[1:]), fill, values.dtype)
    spread[positions] = values
    return spread


def _describe(
    beat: Beat, members: pa.Table, recipe: Recipe, contents: Iterator[Content]
) -> tuple[pa.Table, dict[str, NDArray[Any]], list[bytes | None]]:
    members = conform(members)
    work = (_Pictures if recipe.kind.has_pictures else _Vectors)(members, recipe)
    for start in range(0, len(members), work.batch):
        batch = range(start, min(start + work.batch, len(members)))
        beat(batch)
        work.add(batch, contents)
    for name, values in work.columns.items():
        field = members.schema.field(name)
        members = members.set_column(members.schema.get_field_index(name), field, pa.array(values, field.type))
    return members, work.arrays, work.thumbnails


def _contents(members: pa.Table, limits: Limits, set_aside: Mapping[int, ImageError]) -> Iterator[Content]:
    wanted = [position not in set_aside for position in range(len(members))]
    contents = read_members(members.filter(pa.array(wanted, pa.bool_())), limits)
    with closing(contents):
        for position in range(len(members)):
            yield set_aside[position] if position in set_aside else next(contents)


class _Work(ABC):
    """The results for one shard, filled in a row at a time and computed a batch at a time."""

    batch = 4096

    def __init__(self, members: pa.Table) -> None:
        self.columns: dict[str, list[Any]] = {name: members[name].to_pylist() for name in _MEASURED}
        self.arrays: dict[str, NDArray[Any]] = {}
        self.thumbnails: list[bytes | None] = []
        self._paths: list[str] = members["path"].to_pylist()

    def add(self, batch: range, contents: Iterator[Content]) -> None:
        if taken := [position for position in batch if self._accept(position, next(contents))]:
            self._compute(taken)

    def _accept(self, position: int, content: Content) -> bool:
        columns = self.columns
        try:
            if isinstance(content, ImageError):
                # A stored image's container may be half copied tonight, which says nothing of the image.
                is_stored = columns["digest"][position] is not None and content.status == "corrupt"
                raise ImageError(str(content), "unreadable") if is_stored else content
            digest = xxhash.xxh3_128_digest(content)
            if columns["digest"][position] not in (None, digest):
                raise ImageError("changed while the run was going", "unreadable")
            self._take(position, content)
        except ImageError as error:
            self._fail(position, error)
            return False
        if columns["id"][position] is None:
            columns["id"][position] = first_id(self._paths[position], digest)
        columns["status"][position], columns["reason"][position] = INDEXED, None
        columns["digest"][position], columns["size"][position] = digest, len(content)
        return True

    def _fail(self, position: int, error: ImageError) -> None:
        self.columns["status"][position] = error.status
        self.columns["reason"][position] = str(error).encode(errors="replace").decode()

    @abstractmethod
    def _take(self, position: int, content: bytes) -> None:
        """Hold one member for the next `_compute`, or raise ImageError."""

    @abstractmethod
    def _compute(self, positions: Sequence[int]) -> None: ...


class _Pictures(_Work):
    def __init__(self, members: pa.Table, recipe: Recipe) -> None:
        super().__init__(members)
        self._recipe = recipe
        loaded = _loaded(recipe)
        self._descriptors = {key: descriptor for key, (descriptor, _) in loaded.items()}
        self._inputs: list[list[NDArray[Any]]] = []
        self.batch = min((each.batch for each in self._descriptors.values()), default=16)
        self.arrays = {key: np.zeros((len(members), width), each.dtype) for key, (each, width) in loaded.items()}
        if recipe.survey:
            self.arrays[SKETCHES] = np.zeros((len(members), SKETCH_BYTES), np.uint8)
            self.thumbnails = [None] * len(members)

    def _take(self, position: int, content: bytes) -> None:
        picture = Picture(content, max_pixels=self._recipe.limits.max_pixels)
        self._inputs.append([descriptor.prepare(picture) for descriptor in self._descriptors.values()])
        if self._recipe.survey:
            facts = (
                picture.width,
                picture.height,
                picture.format,
                picture.pixel_key,
                *measure_quality(picture.pixels()),
            )
            for name, value in zip(_SURVEYED, facts, strict=True):
                self.columns[name][position] = value
            self.thumbnails[position] = picture.thumbnail()
            self.arrays[SKETCHES][position] = np.frombuffer(sketch(picture.pixels()), np.uint8)

    def _compute(self, positions: Sequence[int]) -> None:
        inputs, self._inputs = self._inputs, []
        for number, (key, descriptor) in enumerate(self._descriptors.items()):
            features = descriptor.describe(np.stack([each[number] for each in inputs]))
            limit = np.finfo(self.arrays[key].dtype).max if self.arrays[key].dtype.kind == "f" else np.inf
            if not (np.abs(features) <= limit).all():
                path = self._paths[positions[int(np.argmin((np.abs(features) <= limit).all(axis=1)))]]
                raise RunError(f"Descriptor {key} gave NaN, or values too large for {descriptor.dtype}, for {path}.")
            self.arrays[key][positions] = features


class _Vectors(_Work):
    def __init__(self, members: pa.Table, recipe: Recipe) -> None:
        super().__init__(members)
        (described,) = recipe.descriptors
        self._vectors = self.arrays[described.key] = np.zeros((len(members), described.options["width"]), np.float16)
        self._contents: list[bytes] = []

    def _take(self, position: int, content: bytes) -> None:
        self._contents.append(content)

    def _compute(self, positions: Sequence[int]) -> None:
        rows = np.frombuffer(b"".join(self._contents), np.float32).reshape(len(positions), -1).astype(np.float64)
        self._contents = []
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        usable = np.isfinite(lengths) & (lengths > 0)
        self._vectors[np.array(positions)[usable]] = rows[usable] / lengths[usable, None]
        for position in np.array(positions)[~usable]:
            self._fail(position, ImageError("the vector is zero, or holds NaN or infinity"))
