"""The columns that lists and containers brought along. Each has its own tables, keyed by path."""

from bisect import bisect, bisect_left
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from imshard.errors import UsageError
from imshard.store.files import Store
from imshard.store.records import File, Manifest

_TEXT = pa.large_string()


class _Outline(NamedTuple):
    file: File
    schema: pa.Schema
    first: str
    last: str
    """The least and greatest of its paths."""


class OwnColumns:
    """Only each table's outline is kept, so that a part of the store reads just the tables that concern it."""

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store, self._files = store, [file for files in manifest.columns.values() for file in files]

    @cached_property
    def _outlines(self) -> list[_Outline]:
        def outline(file: File) -> _Outline:
            table = pq.ParquetFile(pa.BufferReader(self._store.read(file)))
            paths = table.read(["path"], use_threads=False)["path"]
            return _Outline(file, table.schema_arrow, *_extent(paths))

        return list(self._store.each(self._files, outline))

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        """Where sources disagree on a column's type, it is text."""
        found: dict[str, list[pa.Schema]] = {}
        for field in (field for each in self._outlines for field in each.schema if field.name != "path"):
            found.setdefault(field.name, []).append(pa.schema([field]))
        return {name: _common_type(schemas) for name, schemas in found.items()}

    def column(self, name: str, paths: pa.ChunkedArray) -> pa.ChunkedArray:
        """The value at each path, or null."""
        kind = self.types[name]
        found, waiting = [pa.table([pa.array([], _TEXT), pa.nulls(0, kind)], ["path", "value"])], list[pa.Table]()
        for each in _concerning([each for each in self._outlines if name in each.schema.names], paths):
            table = self._store.read_table(each.file, ["path", name])
            waiting.append(pa.table({"path": table["path"].cast(_TEXT), "value": _as_type(name, table[name], kind)}))
            if sum(map(len, waiting)) > 2 * len(paths):
                table, waiting = pa.concat_tables(waiting), []
                found.append(table.filter(pc.is_in(table["path"], paths)))
        known, column = pa.concat_tables(found + waiting).columns
        return column if known.equals(paths) else column.take(pc.index_in(paths, known))


def _concerning(outlines: list[_Outline], paths: pa.ChunkedArray) -> list[_Outline]:
    """Those between whose first and last paths one of these lies."""
    if len(outlines) < 2:
        return outlines
    ordered = paths.combine_chunks().sort()
    return [
        each for each in outlines if bisect_left(ordered, each.first, key=str) < bisect(ordered, each.last, key=str)
    ]


def _extent(paths: pa.ChunkedArray) -> tuple[str, str]:
    extent = pc.min_max(paths).as_py()
    return extent["min"] or "", extent["max"] or ""


def _common_type(schemas: list[pa.Schema]) -> pa.DataType:
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowTypeError:
        return _TEXT


def _as_type(name: str, column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if kind != _TEXT or column.type in (pa.string(), _TEXT):
        try:
            return column.cast(kind)
        except pa.ArrowInvalid as error:
            raise UsageError(
                f"Sources give the column '{name}' as {column.type} and as other types: {error}."
            ) from None
    return pa.chunked_array([[None if cell is None else str(cell) for cell in column.to_pylist()]], _TEXT)
