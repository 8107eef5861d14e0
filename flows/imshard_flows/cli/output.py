"""Results on standard output: a table for people, or JSON lines for programs."""

import json
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

from imshard.store.locations import to_native
from imshard_flows import cli

if TYPE_CHECKING:
    import pyarrow as pa

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_ROWS_AT_ONCE = 1 << 15
_PATHS = ("path", "query", "typical")


def print_tables(tables: "Iterable[pa.Table]", as_json: bool, *, hide: Sequence[str] = (), empty: str = "") -> None:
    """`hide` names columns that only JSON shows. `empty` goes to standard error if there are no rows."""
    printed = False
    for table in tables:
        for start in range(0, len(table), _ROWS_AT_ONCE):
            rows = table.slice(start, _ROWS_AT_ONCE)
            if as_json:
                sys.stdout.write(
                    cli.text_layout.json_lines(rows, lambda name, value: json.dumps(_json_value(name, value)))
                )
            else:
                shown = [name for name in rows.column_names if name not in hide]
                sys.stdout.write(cli.text_layout.aligned_lines(rows.select(shown), _cell, header=not printed))
            printed = True
    if empty and not printed:
        sys.stderr.write(f"{empty}\n")


def print_record(record: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        sys.stdout.write(json.dumps({name: _json_value(name, value) for name, value in record.items()}) + "\n")
        return
    width = max(map(len, record))
    sys.stdout.write(
        "".join(f"{name:<{width}}  {_cell(name, value)}\n" for name, value in record.items() if value is not None)
    )


def print_rows(rows: Sequence[Mapping[str, Any]]) -> None:
    """A few records, whose keys may differ, as a table."""
    sys.stdout.write(cli.text_layout.aligned_lines(cli.text_layout.table_of(rows), _cell))


def _cell(name: str, value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: ""}[value]
    if isinstance(value, float):
        return f"{value:,.1f}" if "seconds" in name else f"{value:.3g}" if 0 < abs(value) < 0.001 else f"{value:.3f}"
    if isinstance(value, int):
        return decimal(value) if name.endswith("bytes") else str(value) if name == "id" else f"{value:,}"
    if isinstance(value, Mapping):
        return ", ".join(
            f"{key} ({_cell(key, each)})" if isinstance(each, Mapping) else f"{key} {_cell(key, each)}"
            for key, each in value.items()
        )
    if isinstance(value, list | tuple):
        return ", ".join(_cell(name, each) for each in value)
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(value))  # A file's name must not drive the terminal.


def _json_value(name: str, value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    if name in _PATHS and value is not None:
        return to_native(value) if isinstance(value, str) else [to_native(each) for each in value]
    return str(value) if name == "id" else value
