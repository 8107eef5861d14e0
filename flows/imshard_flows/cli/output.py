"""Results on standard output: a table for people, or JSON lines for programs."""

import json
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from imshard.locations import to_native

if TYPE_CHECKING:
    import pyarrow as pa

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_PATHS = ("path", "query", "typical")


def print_tables(tables: "Iterable[pa.Table]", as_json: bool, *, hide: Sequence[str] = (), empty: str = "") -> None:
    """`hide` names columns that only JSON shows. `empty` goes to standard error if there are no rows."""
    printed = False
    for table in tables:
        for batch in table.to_batches(10_000):
            rows = batch.to_pylist()
            if as_json:
                sys.stdout.write("".join(_json_line(row) for row in rows))
            elif rows:
                print_rows([{name: row[name] for name in row if name not in hide} for row in rows], header=not printed)
            printed = printed or bool(rows)
    if empty and not printed:
        sys.stderr.write(f"{empty}\n")


def print_record(record: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        sys.stdout.write(_json_line(record))
        return
    width = max(map(len, record))
    sys.stdout.write(
        "".join(f"{name:<{width}}  {_cell(name, value)}\n" for name, value in record.items() if value is not None)
    )


def print_rows(rows: Sequence[Mapping[str, Any]], *, header: bool = True) -> None:
    """Aligned columns that are never cut or wrapped, so that a path can be copied whole."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names] * header + [[_cell(name, row.get(name)) for name in names] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pads = [str.rjust if isinstance(rows[0].get(name), int | float) else str.ljust for name in names]
    for line in lines:
        sys.stdout.write(
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)).rstrip() + "\n"
        )


def _cell(name: str, value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: ""}[value]
    if isinstance(value, float):
        return f"{value:,.1f}" if "seconds" in name else f"{value:.3g}" if 0 < abs(value) < 0.001 else f"{value:.3f}"
    if isinstance(value, int):
        return _size(value) if name.endswith("bytes") else str(value) if name == "id" else f"{value:,}"
    if isinstance(value, Mapping):
        return ", ".join(
            f"{key} ({_cell(key, each)})" if isinstance(each, Mapping) else f"{key} {_cell(key, each)}"
            for key, each in value.items()
        )
    if isinstance(value, list | tuple):
        return ", ".join(_cell(name, each) for each in value)
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(value))  # A file's name must not drive the terminal.


def _size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


def _json_line(row: Mapping[str, Any]) -> str:
    return json.dumps({name: _json_value(name, value) for name, value in row.items()}) + "\n"


def _json_value(name: str, value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    if name in _PATHS and value is not None:
        return to_native(value) if isinstance(value, str) else [to_native(each) for each in value]
    return str(value) if name == "id" else value
