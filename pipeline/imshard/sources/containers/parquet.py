"""Parquet files whose rows hold image bytes (the Hugging Face layout) or a `vector`."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from imshard.config import Limits
from imshard.errors import ImageError
from imshard.sources import stretches
from imshard.sources.containers.base import Container
from imshard.sources.listing import LISTING, UNKNOWN_SIZE, joined_text, with_value
from imshard.sources.stretches import Listed
from imshard.sources.user_tables import canonical
from imshard.store.kinds import VECTOR
from imshard.store.locations import absolute, parent
from imshard.store.rows import conform

EXPORT_MARK = {b"imshard": b"export"}
_IMAGE_COLUMNS = ("image", "img", "jpg", "jpeg", "png", "webp", "bytes", "image_bytes")


class Parquet(Container):
    def __init__(self, location: str, limits: Limits) -> None:
        super().__init__(location, limits)
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._start = self._stop = self._group_stop = 0
        self._values: list[bytes | ImageError] = []

    @cached_property
    def _parquet(self) -> pq.ParquetFile:
        return pq.ParquetFile(self.file, buffer_size=4 << 20, pre_buffer=False)

    @cached_property
    def content_column(self) -> str | None:
        """The column of vectors or of images, if there is one."""
        schema = self._parquet.schema_arrow
        vectors = [field.name for field in schema if canonical(field.name) == VECTOR]
        images = [field.name for field in schema if _holds_images(field)]
        return next(iter(vectors + images), None)

    @property
    def names_paths(self) -> bool:
        return "path" in map(canonical, self._parquet.schema_arrow.names)

    @property
    def is_export(self) -> bool:
        return (self._parquet.schema_arrow.metadata or {}).items() >= EXPORT_MARK.items()

    @cached_property
    def _width(self) -> int | None:
        """The length of the first vector, or None for a file of images."""
        if canonical(self.content_column or "") != VECTOR:
            return None
        kind = self._parquet.schema_arrow.field(self.content_column).type
        inner = getattr(kind, "value_type", kind)
        if inner is kind or not (pa.types.is_floating(inner) or pa.types.is_integer(inner)):
            raise ValueError(f"its 'vector' column is of type {kind}, not a list of numbers")
        batches = self._parquet.iter_batches(64, columns=[self.content_column])
        return next((len(row) for batch in batches for row in batch[0].to_pylist() if row), 1)

    def members(self) -> Iterator[Listed]:
        others = [
            field.name
            for field in self._parquet.schema_arrow
            if field.name != self.content_column and not _holds_images(field)
        ]
        start = 0
        for batch in self._parquet.iter_batches(stretches.STRETCH_ROWS, columns=others) if self.content_column else ():
            yield self._listed(self._with_class_names(pa.table(batch)), pa.array(np.arange(start, start + len(batch))))
            start += len(batch)

    def _listed(self, columns: pa.Table, numbers: pa.Array) -> Listed:
        columns = columns.rename_columns([canonical(name) for name in columns.column_names])
        if self._width and "path" in columns.column_names:
            paths, columns = self._resolved(columns["path"], numbers), columns.drop_columns("path")
        else:
            paths = joined_text(self.path_of(""), numbers)
            columns = columns.rename_columns(
                ["source_path" if name == "path" else name for name in columns.column_names]
            )
        listing = conform(pa.table({"path": paths, "offset": numbers}), LISTING)
        listing = with_value(listing, "size", 4 * self._width if self._width else UNKNOWN_SIZE)
        listing = with_value(listing, "format", VECTOR) if self._width else listing
        return Listed(listing, columns.add_column(0, "path", paths) if columns.num_columns else None)

    def read(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes | ImageError]:
        contents = []
        for offset in offsets:
            if not self._start <= offset < self._stop:
                self._advance(offset)
            contents.append(self._values[offset - self._start])
        return contents

    def _advance(self, offset: int) -> None:
        """Load the batch that holds a row. A row group can be far larger than memory allows, so it is streamed."""
        if not self._stop <= offset < self._group_stop:
            metadata = self._parquet.metadata
            ends = np.cumsum([metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)])
            group = int(np.searchsorted(ends, offset, side="right"))
            self._stop, self._group_stop = int(ends[group - 1]) if group else 0, int(ends[group])
            length = 4096 if self._width else 16
            self._batches = self._parquet.iter_batches(length, [group], [self.content_column], use_threads=False)
        while self._stop <= offset:
            column = next(self._batches)[0]
            self._start, self._stop = self._stop, self._stop + len(column)
        self._values = _vectors(column, self._width) if self._width else _images(column)

    def _resolved(self, paths: pa.ChunkedArray, numbers: pa.Array) -> pa.ChunkedArray:
        """Paths relative to this file made absolute. A row without one is named by its number."""
        paths = paths.cast(pa.large_string())
        if pc.any(pc.match_substring_regex(paths, r"(^|/)\.\.?/|^~|[^:]//")).as_py():
            paths = pa.chunked_array(
                [[path and absolute(path, parent(self.location)) for path in paths.to_pylist()]], paths.type
            )
        relative = pc.invert(pc.match_substring_regex(paths, "^(/|[a-zA-Z][a-zA-Z0-9+.-]+://)"))
        if pc.any(relative).as_py():
            paths = pc.if_else(relative, joined_text(parent(self.location).rstrip("/") + "/", paths), paths)
        return pc.coalesce(paths, joined_text(self.path_of(""), numbers)) if paths.null_count else paths

    def _with_class_names(self, columns: pa.Table) -> pa.Table:
        """Hugging Face stores a class as a number, with the names in the file's metadata."""
        described = json.loads((self._parquet.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
        for name, feature in described.get("info", {}).get("features", {}).items():
            if name in columns.column_names and isinstance(feature, dict) and feature.get("names"):
                numbers = pc.index_in(columns[name].cast(pa.int64()), pa.array(range(len(feature["names"]))))
                columns = columns.set_column(columns.column_names.index(name), name, pc.take(feature["names"], numbers))
        return columns.replace_schema_metadata()


def _holds_images(field: pa.Field) -> bool:
    if pa.types.is_struct(field.type):
        return field.type.get_field_index("bytes") >= 0
    return field.type in (pa.binary(), pa.large_binary()) and field.name.lower() in _IMAGE_COLUMNS


def _images(column: pa.Array) -> list[bytes | ImageError]:
    contents = pc.struct_field(column, "bytes") if pa.types.is_struct(column.type) else column
    return [ImageError("the row holds no image") if content is None else content for content in contents.to_pylist()]


def _vectors(column: pa.Array, width: int) -> list[bytes | ImageError]:
    """Each row as float32 bytes."""
    lengths = pc.list_value_length(column).fill_null(0).to_numpy().tolist()
    values = column.flatten().cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False).tobytes()
    ends = (4 * np.cumsum(lengths)).tolist()
    return [
        values[end - 4 * width : end] if length == width else ImageError(f"the vector has {length} values, not {width}")
        for end, length in zip(ends, lengths, strict=True)
    ]
