"""The files that are not indexed."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from imshard.snapshot.folds import Leaders, Tally
from imshard.snapshot.state import State, in_groups
from imshard.store.pages import segments_of
from imshard.store.rows import INDEXED, SKIPPED, gather_rows, has_status


def error_table(state: State, count: int | None) -> pa.Table:
    """`path`, `status` and `reason` of each, failures first. With a `count`, only so many are held."""
    parts = _in_parts(state)
    first = pa.concat_tables(parts) if count is None else next(parts)
    for rows in parts:
        first = _failures_first(pa.concat_tables([first, rows]), ("path", "ascending"))[:count]
    return _failures_first(first, ("path", "ascending"))[:count]


def failure_kinds(state: State, count: int, examples: int) -> tuple[int, list[dict[str, Any]]]:
    """How many kinds there are, and the commonest: `status reason count paths`. Numbers do not make another kind."""
    kinds, first = Tally("status", "kind"), Leaders(examples, "path", within=("status", "kind"))
    for rows in _in_parts(state):
        rows = rows.append_column("kind", pc.replace_substring_regex(rows["reason"].fill_null(""), r"\d[\d,]*", "0"))
        kinds.add(rows.select(["status", "kind"]))
        first.add(rows)
    found = []
    for kind in _failures_first(kinds.table, ("count", "descending"))[:count].to_pylist():
        files = first.table.filter((pc.field("status") == kind["status"]) & (pc.field("kind") == kind["kind"]))
        facts = {"reason": files["reason"][0].as_py(), "count": kind["count"], "paths": files["path"].to_pylist()}
        found.append({"status": kind["status"]} | facts)
    return len(kinds.table), found


def _in_parts(state: State) -> Iterator[pa.Table]:
    """At least one."""
    pages = [page for page in state.manifest.pages if page.indexed < page.listed]
    for group in in_groups(pages, [page.listed for page in pages]) if pages else [[]]:
        segments = (each for each in segments_of(state.store, group) if each.indexed < each.listed)
        rows = gather_rows(state.store, segments, ["path", "status", "reason"], indexed=False).drop_columns("place")
        yield rows.filter(~has_status(rows, INDEXED))


def _failures_first(rows: pa.Table, then: tuple[str, str]) -> pa.Table:
    rows = rows.append_column(SKIPPED, pc.equal(rows["status"], SKIPPED))
    return rows.sort_by([(SKIPPED, "ascending"), then]).drop_columns(SKIPPED)
