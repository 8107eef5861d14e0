"""Read a table that a person made: Parquet, or CSV as any spreadsheet saves it."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from imshard.errors import UsageError
from imshard.sources.opening import open_file, read_file

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_KNOWN = ("path", "label", "vector")
_NO_VALUE = r"(?i)^(n/?a|nan|null|#[a-z/0]+[!?]?)$"
_NUMBERS = {r"^-?(0|[1-9]\d{0,17})$": pa.int64(), r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?$": pa.float64()}


def read_user_table(location: str, required: Sequence[str], retries: int) -> pa.Table:
    """The table, with the `required` columns as text under their lower-case names. Raises UsageError or OSError."""
    return pa.concat_tables(read_user_tables(location, required, retries, 1 << 20))


def read_user_tables(location: str, required: Sequence[str], retries: int, rows: int) -> Iterator[pa.Table]:
    """The same, so many `rows` at a time. A CSV file is held whole, since all its cells decide a column's type."""
    if not location.lower().endswith(".parquet"):
        table = _checked(location, required, _read_csv(location, required, read_file(location, retries)))
        yield from (table.slice(start, rows) for start in range(0, max(1, len(table)), rows))
        return
    with open_file(location, retries) as file:
        try:
            parquet = pq.ParquetFile(file, buffer_size=4 << 20, pre_buffer=False)
            for table in chain([parquet.schema_arrow.empty_table()], map(pa.table, parquet.iter_batches(rows))):
                yield _checked(location, required, table.rename_columns(list(map(canonical, table.column_names))))
        except pa.ArrowInvalid as error:
            raise UsageError(f"{location} is not a Parquet file: {error}") from None


def _checked(location: str, required: Sequence[str], table: pa.Table) -> pa.Table:
    if missing := [name for name in required if name not in table.column_names]:
        raise UsageError(f"{location} has no '{missing[0]}' column; it has {', '.join(table.column_names)}.")
    if repeated := [name for name in table.column_names if table.column_names.count(name) > 1]:
        raise UsageError(f"{location} has more than one column named '{repeated[0]}'. Rename or remove one.")
    for name in required:
        if pa.types.is_nested(kind := table[name].type):
            raise UsageError(f"The '{name}' column of {location} holds {kind}, where each row needs one piece of text.")
        table = table.set_column(table.column_names.index(name), name, table[name].cast(pa.large_string()))
    return table


def names_paths(head: bytes) -> bool:
    """Whether a file that begins so is a CSV table with a `path` column."""
    with suppress(UsageError):
        return bool(
            _find_header("", io.StringIO(head.decode(json.detect_encoding(head), "replace"), newline=""), ["path"])
        )
    return False


def canonical(name: str) -> str:
    """A column's name without padding, and in lower case if it is one that imshard knows."""
    name = name.strip()
    return name.lower() if name.lower() in _KNOWN else name


def _read_csv(location: str, required: Sequence[str], content: bytes) -> pa.Table:
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeError:
        raise UsageError(f"{location} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    lines = io.StringIO(text, newline="")
    separator, header, skipped = _find_header(location, lines, required)
    rows = _body(location, csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), header, skipped)
    named = [number for number, name in enumerate(header) if name]
    schema = pa.schema([(header[number], pa.string()) for number in named])
    batches = []
    while batch := list(islice(rows, 1 << 16)):
        batches.append(pa.record_batch([[row[number] or None for row in batch] for number in named], schema=schema))
    table = pa.Table.from_batches(batches, schema)
    return pa.table(list(map(_typed, schema.names, table.columns)), names=schema.names)


def _find_header(location: str, lines: io.StringIO, required: Sequence[str]) -> tuple[str, list[str], int]:
    """The first line that names the required columns under some separator: titles may stand above it."""
    announced = ""
    for number, line in enumerate(islice(lines, _HEADER_WITHIN), start=1):
        if match := re.fullmatch(r"sep=(.)\s*", line):
            announced = match[1]
        for separator in announced or sorted(_SEPARATORS, key=line.count, reverse=True):
            with suppress(csv.Error):
                header = [
                    canonical(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                ]
                if set(required) <= set(header):
                    return separator, header, number
    columns = " and ".join(f"'{name}'" for name in required)
    raise UsageError(f"{location} has no header row with {columns} in its first {_HEADER_WITHIN} lines. Add one.")


def _body(location: str, reader: Any, header: list[str], skipped: int) -> Iterator[list[str]]:
    width = len(header)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[width:]):
                raise UsageError(
                    f"Line {skipped + reader.line_num} of {location} has {len(cells)} cells, but the header has "
                    f"{width}. Put quotes around a cell that holds the separator."
                )
            if any(cells) and cells[:width] != header:
                yield cells + [""] * (width - len(cells))
    except csv.Error as error:
        raise UsageError(f"Line {skipped + reader.line_num} of {location} is not valid CSV: {error}.") from None


def _typed(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers where every filled cell is plainly one. Codes such as 007, and forms such as 1,234, stay text."""
    if name == "path":
        return column
    column = pc.replace_substring(column, "\xa0", " ")
    if name == "label":
        return column
    numbers = pc.if_else(pc.match_substring_regex(column, _NO_VALUE), None, column)
    if pc.any(pc.match_substring_regex(numbers, r",(\d{1,2}|\d{4,})$")).as_py():  # So commas are decimal points.
        numbers = pc.replace_substring(pc.replace_substring_regex(numbers, r"[ .](\d{3})", r"\1"), ",", ".")
    for pattern, kind in _NUMBERS.items():
        if pc.all(pc.match_substring_regex(numbers, pattern)).as_py():
            return numbers.cast(kind)
    return column
