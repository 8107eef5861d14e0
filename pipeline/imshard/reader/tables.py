"""The tables that users see: one row an image, and one row for each file that is not indexed."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from imshard.reader.predictions import PREDICTIONS
from imshard.reader.state import State
from imshard.store.annotations import labels_of
from imshard.store.rows import CLUSTERS, INDEXED, gather_rows, has_status

_STORED = ("id", "path", "width", "height", "size", "format", "blur", "darkness", "glare", "emptiness", "source")
_TEXT = pa.large_string()


def image_table(state: State) -> pa.Table:
    """Every column of every indexed image, with its `place`."""
    rows = gather_rows(state.store, state.segments, _STORED)
    sources = state.manifest.sources
    numbers = pc.index_in(rows["source"], pa.array([source.number for source in sources], pa.int32()))
    columns = {name: rows[name] for name in (*_STORED, "place")}
    columns["source"] = pa.array([source.location for source in sources], pa.string()).take(numbers)
    columns["folder"] = pc.replace_substring_regex(rows["path"], "/[^/]*$", "")
    columns["cluster"] = pa.nulls(len(rows), pa.int32())
    for derived in filter(None, map(state.table_part, (CLUSTERS, PREDICTIONS))):
        columns |= dict(zip(derived.column_names, derived.columns, strict=True))
    own = dict(_own_columns(state, rows["path"]))
    columns["label"] = _labels(state, rows, own.pop("label", None))
    for name, column in own.items():
        columns[f"source_{name}" if name.lower() in (*columns, "vector") else name] = column
    first = ["id", "path", "width", "height", "label", "cluster"]
    return pa.table({name: columns[name] for name in (*first, *columns)})


def label_table(state: State) -> pa.Table:
    """`id`, `place` and `label` of every indexed image."""
    rows = gather_rows(state.store, state.segments, ["id", "path"])
    listed = dict(_own_columns(state, rows["path"])).get("label")
    return rows.drop_columns("path").append_column("label", _labels(state, rows, listed))


def _own_columns(state: State, paths: pa.ChunkedArray) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """The columns that lists and containers brought. Where they disagree on a column's type, it is text."""
    tables = [state.store.read_table(file) for file in state.manifest.columns.values()]
    for name in dict.fromkeys(name for table in tables for name in table.column_names if name != "path"):
        having = [table for table in tables if name in table.column_names]
        listed = pa.chunked_array([chunk for table in having for chunk in table["path"].cast(_TEXT).chunks], _TEXT)
        try:
            column = pa.concat_tables([table.select([name]) for table in having], promote_options="permissive")[name]
        except pa.ArrowTypeError:
            cells = (cell for table in having for cell in table[name].to_pylist())
            column = pa.chunked_array([[None if cell is None else str(cell) for cell in cells]], _TEXT)
        # Several labels an image are data to keep, but no class.
        name = "source_label" if name == "label" and pa.types.is_nested(column.type) else name
        yield name, column.take(pc.index_in(paths, listed))


def _labels(state: State, rows: pa.Table, listed: pa.ChunkedArray | None) -> pa.ChunkedArray:
    """A label that was given to the image, or else its folder's name if that was asked for, or else its source's."""
    choices = [labels_of(state.store, rows["id"])]
    if state.config["folder_labels"]:
        folders = pc.extract_regex(rows["path"], r"(?:\.(?i:tar|gz|tgz|zip)#|/)(?P<label>[^/]*?)/[^/]*$")
        choices.append(pc.replace_substring_regex(pc.struct_field(folders, "label"), r"^.*\.(?i:tar|gz|tgz|zip)#", ""))
    if listed is not None:
        choices.append(listed)
    return pc.coalesce(*(choice.cast(pa.string()) for choice in choices))


def error_table(state: State) -> pa.Table:
    """`path`, `status` and `reason` of each file that is not indexed, failures first."""
    segments = [segment for segment in state.manifest.segments if segment.indexed < segment.listed]
    rows = gather_rows(state.store, segments, ["path", "status", "reason"], indexed=False).drop_columns("place")
    rows = rows.filter(~has_status(rows, INDEXED))
    rows = rows.append_column("skipped", pc.equal(rows["status"], "skipped"))
    return rows.sort_by([("skipped", "ascending"), ("path", "ascending")]).drop_columns("skipped")
