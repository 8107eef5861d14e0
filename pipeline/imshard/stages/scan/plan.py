"""Cut the arriving files into shards, a batch at a time, in the order of the listing."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.execution.job import Job, joined
from imshard.execution.scratch import Scratch
from imshard.extraction.preflight import Examples, examples_among
from imshard.extraction.shards import cut_shards, spans_of
from imshard.stages.scan.departures import OUTCOMES, PATCH, dropping
from imshard.stages.scan.moves import Matched, by_position
from imshard.stages.scan.pieces import Listing
from imshard.stages.scan.returns import Returns
from imshard.store.files import parquet_table
from imshard.store.records import Segment
from imshard.store.retired import Past
from imshard.store.rows import INDEXED, SKIPPED, TRANSIENT, conform, has_status, numbered, write_rows
from imshard.store.sorted_tables import Sorted, keys_of, read_between, row_count

_UNREAD = -1
"""The shard of rows that need no reading: skipped files, and those that the listing already found wanting."""
_UNREAD_A_SEGMENT = 1 << 16
_CONTENTS = pa.schema(dict.fromkeys(("key", "content"), pa.int64()))
_EARLIER_RUNS = 3


class Batch(NamedTuple):
    rows: list[Sorted]
    """Keyed from 0, in order of shard. One at a stored row's path has that row's `id`, place (`replaces`) and
    `previous` status. One that has been here before has the `snapshot` and `place` that hold its features."""
    unread: list[Segment]
    """Of the first rows."""
    lengths: NDArray[np.int64]
    """Of the shards that the rest make."""
    returning: int
    """How many of those, from the first, are copied from earlier snapshots."""
    counts: Counter[str]
    """Of the rows: those `to_read`, `skipped`, `failed`, `changed` and, in a dry run, `returned`."""
    examples: Examples

    @property
    def segments(self) -> int:
        return len(self.unread) + len(self.lengths)


class _Cutting(NamedTuple):
    longest: int
    threads: int
    following: int
    """About how many rows later batches have."""
    name: str | None
    """Where to note the shards for a rerun; None in a dry run."""
    earlier: list[str]
    """The notes of unfinished runs on this batch and those beside it."""


def make_plan(
    job: Job, listing: Listing, arrivals: Sequence[Sorted], matched: Matched, returns: Returns
) -> tuple[list[Batch], list[Sorted]]:
    """The batches, and the whole patch."""
    calls = list(
        by_position(job, listing, [*arrivals, *matched.outcomes], arrivals, matched.outcomes, matched.contents)
    )
    if not calls:
        return [], matched.patch
    folder, notes, rows = job.folder("runs/plans"), _unfinished_plans(job), row_count([*arrivals, *matched.outcomes])
    longest = job.config.shard_size * returns.recipe.kind.shard_scale

    def cutting(at: int) -> _Cutting:
        earlier = [each[near] for each in notes for near in (at, at - 1, at + 1) if near in each]
        name = None if job.request.dry_run else f"{folder}/plan-{at}"
        threads = job.workers.threads if arrivals else 1
        return _Cutting(longest, threads, (len(calls) - 1 - at) * row_count(arrivals) // len(calls), name, earlier)

    results = list(job.step(_plan, ((*call, returns, cutting(at)) for at, call in enumerate(calls)), rows))
    return [batch for batch, _ in results if batch.rows], matched.patch + joined(patch for _, patch in results)


def _plan(
    scratch: Scratch,
    low: int,
    high: int,
    listing: Listing,
    arrivals: Sequence[Sorted],
    outcomes: Sequence[Sorted],
    contents: Sequence[Sorted],
    returns: Returns,
    cutting: _Cutting,
) -> tuple[Batch, list[Sorted]]:
    store = scratch.store
    known = read_between(store, outcomes, OUTCOMES, low, high)
    matched, replaced = known.filter(known["matched"]), known.filter(pc.invert(known["matched"]))
    listed = listing.rows_at(
        store, np.union1d(keys_of(read_between(store, arrivals, None, low, high)), keys_of(matched))
    )
    whereabouts = listed.take(pc.index_in(matched["key"], listed["key"])).set_column(0, "key", matched["place"])
    rows = listed.filter(~np.isin(listed["key"], matched["key"])) if len(matched) else listed
    is_edit = np.isin(replaced["key"], rows["key"].filter(pc.is_null(rows["status"])))
    patch = pa.concat_tables(
        [conform(whereabouts, PATCH), dropping(replaced, has_status(replaced, INDEXED) & ~is_edit)]
    )

    before = replaced.select(["id", "place", "status"]).take(pc.index_in(rows["key"], replaced["key"]))
    hashed = read_between(store, contents, _CONTENTS, low, high)
    last = returns.last_places(rows, hashed["content"].take(pc.index_in(rows["key"], hashed["key"])))
    names = [*rows.column_names, "id", "replaces", "previous", *last.column_names]
    rows = pa.table([*rows.columns, *before.columns, *last.columns], names)
    return _batch(scratch, rows, returns, cutting), scratch.keep(patch)


def were_edited(plan: pa.Table) -> NDArray[np.bool_]:
    """Which rows of a plan take the place of one that had been read."""
    return np.asarray(pc.is_valid(plan["previous"])) & ~has_status(plan, *TRANSIENT, column="previous")


def _batch(scratch: Scratch, rows: pa.Table, returns: Returns, cutting: _Cutting) -> Batch:
    to_read = pc.is_null(rows["status"]).to_numpy()
    counts = Counter(to_read=int(to_read.sum()), skipped=int(has_status(rows, SKIPPED).sum()))
    counts["failed"] = len(rows) - counts.total()
    counts["changed"] = int((to_read & were_edited(rows)).sum())
    counts["returned"] = 0 if cutting.name else int(returns.are_back(rows.filter(to_read)).sum())
    shards, returning = _shards(scratch, rows, cutting)
    if (np.diff(shards) < 0).any():
        rows, shards = rows.take(np.argsort(shards, kind="stable")), np.sort(shards)
    unread, segments = rows[: len(rows) - counts["to_read"]], []
    if cutting.name and len(rows):
        scratch.store.write_table(cutting.name, pa.table({"path": rows["path"], "shard": shards}))
        for start in range(0, len(unread), _UNREAD_A_SEGMENT):
            some = numbered(unread.slice(start, _UNREAD_A_SEGMENT))
            segments.append(write_rows(scratch.store, scratch.new_folder("segments"), some))
    lengths = np.array([length for _, length in spans_of(shards[len(unread) :])], np.int64)
    kept = scratch.keep(rows.set_column(0, "key", pa.array(np.arange(len(rows)))))
    return Batch(kept, segments, lengths, returning, counts, examples_among(rows))


def _shards(scratch: Scratch, rows: pa.Table, cutting: _Cutting) -> tuple[NDArray[np.int32], int]:
    """Each row's shard, and how many shards return. Rows that an unfinished run had planned stay together, so that its
    work counts. Its notes only group files, so a damaged one can do no harm."""
    to_read, shards = pc.is_null(rows["status"]).to_numpy(), np.full(len(rows), _UNREAD, np.int32)
    for number, (_, positions, _) in enumerate(Past(scratch.store).holding(rows)):
        shards[positions] = number
    returning = int(shards.max(initial=_UNREAD)) + 1
    for name in cutting.earlier if to_read.any() else ():
        with suppress(OSError, pa.ArrowException, KeyError):
            earlier = parquet_table(scratch.store.objects.get(name))
            theirs = np.asarray(earlier["shard"].take(pc.index_in(rows["path"], earlier["path"])).fill_null(_UNREAD))
            adopted = to_read & (shards == _UNREAD) & (theirs != _UNREAD)
            shards[adopted] = theirs[adopted] + shards.max() + 1
    if (rest := to_read & (shards == _UNREAD)).any():
        shards[rest] = cut_shards(keys_of(rows, "size")[rest], *cutting[:3]) + shards.max() + 1
    return shards, returning


def _unfinished_plans(job: Job) -> list[dict[int, str]]:
    """The notes of the newest few runs of this generation, by batch."""
    with job.store.access("list", "runs/plans"):
        entries = sorted(job.store.objects.list("runs/plans"), key=lambda entry: -entry.modified)
    plans: dict[str, dict[int, str]] = {}
    for entry in entries:
        if found := re.fullmatch(rf"runs/plans/({job.generation:08d}-\w+)/plan-(\d+)\.parquet", entry.name):
            plans.setdefault(found[1], {})[int(found[2])] = entry.name
    return list(plans.values())[:_EARLIER_RUNS]
