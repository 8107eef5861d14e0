"""Write one row an image to a Parquet or CSV file."""

import io
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.snapshot.overwrite_guard import output_location, write_output
from imshard.snapshot.state import State
from imshard.sources.containers.parquet import EXPORT_MARK
from imshard.store.locations import Location, absolute

_ROWS_AT_ONCE = 1 << 16


def export(state: State, parts: Iterable[pa.Table], file: Location, *, vectors: bool, config: Location | None) -> int:
    """Gives the number of rows."""
    location, suffix = output_location(state, file, config), Path(file).suffix.lower()
    if suffix not in (".parquet", ".csv"):
        raise UsageError(f"Cannot export to {absolute(file)}: the name must end in .parquet or .csv.")
    lengths: list[int] = []
    tables = _batches(state, parts, vectors, lengths)
    if suffix == ".csv":
        tables = map(_for_spreadsheets, tables)
    write_output(location, _encoded(tables, _parquet_writer if suffix == ".parquet" else pyarrow.csv.CSVWriter))
    return sum(lengths)


def _encoded(tables: Iterator[pa.Table], open_writer: Callable[[IO[bytes], pa.Schema], Any]) -> Iterator[bytes]:
    """The file's bytes, a table at a time."""
    first, pieces = next(tables), _Pieces()
    with open_writer(pieces, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            yield pieces.taken()
    yield pieces.taken()


class _Pieces(io.BytesIO):
    def taken(self) -> bytes:
        """What was written since the last call. Arrow counts its own position, and never seeks."""
        written = self.getvalue()
        self.truncate(self.seek(0))
        return written


def _parquet_writer(file: IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
    """Only text repeats, and statistics of a vector's values help no query."""
    text = [field.name for field in schema if field.type == pa.string()]
    return pq.ParquetWriter(file, schema, use_dictionary=text, write_statistics=[*set(schema.names) - {"vector"}])


def _batches(state: State, parts: Iterable[pa.Table], vectors: bool, lengths: list[int]) -> Iterator[pa.Table]:
    """At least one table, for the schema. The parts' `lengths` are noted as they pass."""
    for part in parts:
        lengths.append(len(part))
        for start in range(0, max(1, len(part)), _ROWS_AT_ONCE):
            batch = part.slice(start, _ROWS_AT_ONCE)
            batch = batch.append_column("vector", _vectors(state, batch["place"].to_numpy())) if vectors else batch
            yield batch.drop_columns("place").replace_schema_metadata(EXPORT_MARK)


def _vectors(state: State, places: NDArray[np.int64]) -> pa.Array:
    if not state.pages:
        return pa.array([], pa.list_(pa.float32()))
    vectors = state.vectors_at(places)
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    """Flat columns, with an apostrophe before any text that a spreadsheet would run as a formula."""
    columns: dict[str, pa.Array] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_fixed_size_list(column.type):
            columns |= {f"{name}_{n}": pc.list_element(column, n) for n in range(column.type.list_size)}
        elif pa.types.is_nested(column.type) or "binary" in str(column.type):
            columns[name] = pa.array([None if cell is None else repr(cell) for cell in column.to_pylist()], pa.string())
        else:
            columns[name] = _inert(column.cast(pa.large_string())) if "string" in str(column.type) else column
    return pa.table(list(columns.values()), names=_inert(pa.array(list(columns))).to_pylist())


def _inert(text: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pc.any(pc.match_substring_regex(text, r"^[-+=@\s]")).as_py():
        return text
    number = pc.match_substring_regex(text, r"^[-+]?\d*\.?\d+$")
    return pc.if_else(number, text, pc.replace_substring_regex(text, r"^(\s*[-+=@]|[\t\r])", r"'\1"))
