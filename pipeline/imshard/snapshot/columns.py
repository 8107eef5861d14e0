"""The table that users see, with one row an image."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.snapshot.label_text import unless_blank
from imshard.snapshot.own_columns import OwnColumns
from imshard.snapshot.state import Places, State
from imshard.sources.names import ANY_ENDING
from imshard.store.annotations import given_labels, latest
from imshard.store.parts import CLUSTERS, PREDICTIONS

_FIRST = ("id", "path", "width", "height", "label", "cluster")
_STORED = ("id", "path", "width", "height", "size", "format", "blur", "darkness", "glare", "emptiness", "source")
_PARTS = (CLUSTERS, PREDICTIONS)
_ARCHIVE = f"{ANY_ENDING}#"


class Images:
    """The columns of every indexed image, in order of place. Each is read when it is first wanted, and then kept."""

    def __init__(self, state: State, whole: "Images | None" = None) -> None:
        self.state, self._whole = state, whole
        self._made: dict[str, pa.ChunkedArray] = {}
        self._labels: dict[str, Any] = {}
        """Replaced, never emptied, so that a reader who began before a label was given leaves nothing stale."""
        self._own: OwnColumns = whole._own if whole else OwnColumns(state.store, state.manifest)

    def in_parts(self) -> Iterator["Images"]:
        return map(self._of, self.state.in_parts())

    def _of(self, some: State) -> "Images":
        return self if some is self.state else Images(some, self)

    def at(self, places: Places, names: Sequence[str]) -> pa.Table:
        """`table` for just the images at these places, in their order."""
        some = self._of(self.state.around(places) if len(places) else self.state.of_pages([]))
        if some is self:
            return self.table(names).take(self.state.places.searchsorted(places))
        tables = (part.table(names) for part in some.in_parts())
        found = pa.concat_tables(table.filter(np.isin(table["place"], places)) for table in tables)
        return found.take(found["place"].to_numpy().searchsorted(places))

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*_FIRST, *_STORED, "folder", *self._parts, *self._own_names]))

    def table(self, names: Iterable[str]) -> pa.Table:
        """Those of the named columns that this store has, and `place`."""
        wanted = [name for name in names if name in self.names]
        needed = {*wanted, *(("id", "path") if "label" in wanted else ())}
        rows = self.state.rows([name for name in _STORED if name in needed])  # One pass for them all.
        return pa.table({name: self._column(name) for name in wanted} | {"place": rows["place"]})

    def forget_labels(self) -> None:
        """Take up the labels that have been given since they were read."""
        self._labels = {}

    def _given_labels(self) -> pa.Table:
        """Read once, so that all parts agree."""
        if "given" not in (known := self._labels):
            known["given"] = self._whole._given_labels() if self._whole else given_labels(self.state.store)
        return known["given"]

    def _column(self, name: str) -> pa.ChunkedArray:
        if name not in (known := self._labels if name == "label" else self._made):
            known[name] = self._make(name)
        return known[name]

    def _make(self, name: str) -> pa.ChunkedArray:
        state = self.state
        if name == "label":
            given, ids = self._given_labels(), self._column("id")
            given = given.filter(pc.is_in(given["id"], ids)) if len(given) > len(ids) else given
            return pc.coalesce(*map(unless_blank, [latest(given, "id", ids)["value"], *self._source_labels]))
        if name == "folder":
            return pc.list_element(pc.split_pattern(self._column("path"), "/", max_splits=1, reverse=True), 0)
        if name == "source":
            sources = state.manifest.sources
            numbers = pc.index_in(state.rows([name])[name], pa.array([each.number for each in sources], pa.int32()))
            return pa.array([each.location for each in sources], pa.string()).take(numbers)
        if name in _STORED:
            return state.rows([name])[name]
        if name in self._parts:
            part, kind = self._parts[name]
            return state.table_part(part)[name] if state.pages else pa.chunked_array([], kind)
        if name == "cluster":
            return pa.chunked_array([pa.nulls(state.manifest.indexed, pa.int32())])
        return self._own.column(self._own_names[name], self._column("path"))

    @cached_property
    def _source_labels(self) -> list[pa.ChunkedArray]:
        """What an image is called if nobody labelled it: its folder's name if asked for, or its source's label."""
        choices = [_folder_names(self._column("path"))] if self.state.config["folder_labels"] else []
        if "label" in self._own_names:
            choices.append(self._own.column("label", self._column("path")))
        return [choice.cast(pa.string()) for choice in choices]

    @cached_property
    def _parts(self) -> dict[str, tuple[str, pa.DataType]]:
        """The segments' table that holds each derived column, and the column's type."""
        if self._whole:
            return self._whole._parts
        state = self.state
        schemas = {part: state.store.read_table(state.first_segment.tables[part]) for part in _PARTS if state.has(part)}
        return {field.name: (part, field.type) for part, table in schemas.items() for field in table.schema}

    @cached_property
    def _own_names(self) -> dict[str, str]:
        """The columns that lists and containers brought: the name that each has there, by the name that it has here."""
        taken, names = {*_STORED, "folder", "cluster", "place", "vector", *self._parts, "label"}, {}
        for name, kind in self._own.types.items():
            is_class = name == "label" and not pa.types.is_nested(kind)  # Several labels are no class.
            names[f"source_{name}" if name.lower() in taken and not is_class else name] = name
        return names


def _folder_names(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """The folder that holds each path, which may be inside an archive. Patterns are slow, so a run shares one try."""
    parts = pc.split_pattern(paths, "/", max_splits=1, reverse=True)
    runs = pc.run_end_encode(pc.list_element(parts, 0).combine_chunks())
    found = pc.extract_regex(runs.values, f"(?:{_ARCHIVE}|/)(?P<name>[^/]*)$")
    names = pc.replace_substring_regex(pc.struct_field(found, "name"), f"^.*{_ARCHIVE}", "")
    return pa.chunked_array([pc.run_end_decode(pa.RunEndEncodedArray.from_arrays(runs.run_ends, names))])
