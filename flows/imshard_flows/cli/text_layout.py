"""Lay out a table as lines of text a column at a time, so that a million rows need no million Python calls."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

Cell = Callable[[str, Any], str]
"""The text of one value, given its column's name."""

_PLAIN = r"^[ !#-\[\]-~]*$"
"""Printable ASCII with no quotation mark or backslash, which needs no escaping anywhere."""


def json_lines(table: pa.Table, cell: Cell) -> str:
    pieces: list[Any] = []
    for name in table.column_names:
        column = table[name].combine_chunks()
        if pa.types.is_floating(column.type):  # Few are alike, so Arrow writes them. A whole one keeps its point.
            texts = pc.replace_substring_regex(column.cast(pa.string()), r"^-?\d+$", r"\0.0")
            texts = pc.if_else(pc.is_finite(column), texts, None).fill_null("null")
        else:
            texts = _texts(name, column, cell)
        pieces += [f"{', ' if pieces else '{'}{json.dumps(name)}: ", texts]
    return _joined(pc.binary_join_element_wise(*pieces, "}", ""))


def aligned_lines(table: pa.Table, cell: Cell, *, header: bool = True) -> str:
    """Columns are never cut or wrapped, so that a path can be copied whole. Numbers keep to the right."""
    padded = []
    for field in table.schema:
        column = table[field.name].combine_chunks()
        if pa.types.is_floating(field.type):  # Three decimals are shown, which leaves few distinct values.
            usual = pc.and_(pc.greater_equal(pc.abs(column), 0.001), pc.less(pc.abs(column), 1000))
            column = pc.coalesce(pc.round(pc.if_else(usual, column, None), 3), column)
        texts = pa.concat_arrays([pa.array([field.name] * header, pa.string()), _texts(field.name, column, cell)])
        is_number = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
        padded.append((pc.utf8_lpad if is_number else pc.utf8_rpad)(texts, pc.max(pc.utf8_length(texts)).as_py()))
    return _joined(pc.ascii_rtrim_whitespace(pc.binary_join_element_wise(*padded, "  ")))


def _texts(name: str, values: pa.Array, cell: Cell) -> pa.Array:
    """`cell` of each value. It is called once for each distinct one, and not for plain text, which it only quotes."""
    text_of = partial(cell, name)
    if pa.types.is_nested(values.type):
        return _each(values.to_pylist(), text_of)
    if name == "id" or pa.types.is_large_string(values.type):
        values = values.cast(pa.string())
    if not pa.types.is_string(values.type):
        distinct = values.dictionary_encode(null_encoding="encode")
        return _each(distinct.dictionary.to_pylist(), text_of).take(distinct.indices)
    plain = pc.and_not(pc.match_substring_regex(values, _PLAIN), pc.starts_with(values, "file://"))
    before, after = text_of("x").split("x")
    quoted = pc.binary_join_element_wise(before, values, after, "").fill_null(text_of(None))
    odd = pc.invert(plain).fill_null(False)
    return pc.replace_with_mask(quoted, odd, _each(values.filter(odd).to_pylist(), text_of))


def _each(values: Sequence[Any], text_of: Callable[[Any], str]) -> pa.Array:
    return pa.array(map(text_of, values), pa.string())


def _joined(lines: pa.Array) -> str:
    return str(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py()) + "\n"


def table_of(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    return pa.table({name: [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))})
