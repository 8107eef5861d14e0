"""Decide which suspected pairs are copies. A verdict is kept, so no pair of files is opened for it twice."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.config import Limits
from imshard.duplicates.follow_up import FOLLOW_UPS
from imshard.duplicates.pairs import Pairs, distinct_pairs
from imshard.duplicates.stored import both_ways, pairs_in, verdicts_of_format_1
from imshard.duplicates.verdicts import UNREADABLE, Verdict
from imshard.execution import job as jobs
from imshard.execution.blame import map_sandboxed
from imshard.execution.growing_lookups import grown
from imshard.execution.job import Draft, Job, joined
from imshard.execution.sandbox import SandboxLost
from imshard.execution.scratch import Scratch
from imshard.extraction.shards import pack
from imshard.stages.link.asking import COUNT
from imshard.stages.link.unsettled import SUSPECTS, Known, as_suspects, bereaved, following, retried, unsettled
from imshard.store.files import Store, parquet_table
from imshard.store.lookups import CONTENTS
from imshard.store.pages import pages_holding, segments_at
from imshard.store.parts import PAIRS, UNDECIDED, VERDICTS
from imshard.store.records import File, Lookup, Page
from imshard.store.rows import TRANSIENT, WHEREABOUTS, content_keys, rows_at, split_places
from imshard.store.sorted_tables import Sorted, keys_of, read_between, read_in_parts, row_count

log = logging.getLogger(__name__)

_PAIRS_A_TASK = 96
_BYTES_AT_ONCE = 128 << 20


def confirm_copies(
    job: Job, draft: Draft, suspects: list[Sorted], nearest: list[Sorted], gone: Sequence[Sorted]
) -> Draft:
    """`nearest` is as `link_images` gives it, and `gone` as `departed` does."""
    manifest = draft.manifest
    stored, added = manifest.lookups.get(PAIRS, Lookup()), list[Sorted]()
    if PAIRS in manifest.tables:
        added = job.workers.call(_carried_over, job.scratch(), manifest.tables[PAIRS])
    known = Known([*stored.tables, *added], [], manifest.lookups[CONTENTS].tables)
    gone = joined(job.by_ranges(_by_content, [gone])) if known.verdicts else []
    for lapsed, tied, left in job.by_ranges(bereaved, [gone], known, COUNT):
        added, suspects, nearest = added + lapsed, suspects + tied, nearest + left
    undecided = manifest.lookups.get(UNDECIDED, Lookup()).tables
    suspects, nearest = [*suspects, *undecided], nearest + joined(job.by_ranges(retried, [undecided], known, COUNT))
    for attempt in range(FOLLOW_UPS + 1):
        known, copies = known._replace(verdicts=[*stored.tables, *added]), 0
        for decided, opened in _decide(job, manifest.pages, joined(job.by_ranges(unsettled, [suspects], known))):
            keep, is_decided = job.scratch(row_count(added) + 2 * len(decided)).keep, pc.is_valid(decided["copy"])
            added += keep(both_ways(decided.filter(is_decided)))
            known = known._replace(
                undecided=[*known.undecided, *keep(as_suspects(pairs_in(decided.filter(pc.invert(is_decided)))))]
            )
            draft, copies = draft.counting(reread=opened), copies + (pc.sum(decided["copy"]).as_py() or 0)
        if attempt == FOLLOW_UPS or not copies:
            break
        known = known._replace(verdicts=[*stored.tables, *job.merged(added)])
        suspects = joined(job.by_ranges(following, [nearest], known, manifest.pages, rows=jobs.DRIVER_ROWS))
    lookups = {
        PAIRS: grown(job, PAIRS, stored, added),
        UNDECIDED: _undecided(job, manifest.lookups.get(UNDECIDED), known),
    }
    return draft.with_lookups(**lookups).with_manifest(tables={})


def _undecided(job: Job, before: Lookup | None, known: Known) -> Lookup | None:
    """A night that can read no more than the last makes no snapshot."""
    now = grown(job, UNDECIDED, Lookup(), known.undecided)
    is_same = before and [each.checksum for each in before.files()] == [each.checksum for each in now.files()]
    return before if is_same else now if now.levels else None


def _carried_over(scratch: Scratch, file: File) -> list[Sorted]:
    return scratch.keep(verdicts_of_format_1(scratch.store, file))


def _by_content(scratch: Scratch, low: int, high: int, gone: Sequence[Sorted]) -> list[Sorted]:
    rows = read_between(scratch.store, gone, None, low, high)
    return scratch.keep(pa.table({"key": rows["content"]})) if len(rows) else []


def _decide(job: Job, pages: Sequence[Page], todo: Sequence[Sorted]) -> Iterator[tuple[pa.Table, int]]:
    """Verdicts on pairs of places, some at a time, and how many files were opened for them."""
    for part in read_in_parts(job.store, job.merged(todo), SUSPECTS, jobs.DRIVER_ROWS // 2):
        if len(pairs := distinct_pairs(pairs_in(part))):
            step = min(_PAIRS_A_TASK, -(-len(pairs) // (2 * job.workers.threads)))
            batches = np.split(pairs, range(step, len(pairs), step))
            calls = (
                (
                    job.store,
                    job.workers.run,
                    pages_holding(pages, np.unique(split_places(each)[0])),
                    each,
                    job.config.limits,
                )
                for each in batches
            )
            results = list(job.map("Confirming copies", list(map(len, batches)), _confirm, calls))
            yield pa.concat_tables(table for table, _ in results), sum(opened for _, opened in results)


def _confirm(store: Store, run: str, pages: Sequence[Page], places: Pairs, limits: Limits) -> tuple[pa.Table, int]:
    involved, pairs = np.unique(places, return_inverse=True)
    rows = rows_at(store, segments_at(store, pages, involved), involved, [*WHEREABOUTS, "digest"]).combine_chunks()
    pairs, verdicts, opened = pairs.reshape(-1, 2), list[Verdict](), 0
    for batch in _batches(pairs, keys_of(rows, "size")):
        files = np.unique(batch)
        verdicts += _compare(run, parquet_table(pack(rows.take(files))), files.searchsorted(batch), limits)
        opened += len(files)
    return pa.table([*content_keys(rows)[pairs].T, *zip(*verdicts, strict=True)], schema=VERDICTS), opened


def _batches(pairs: Pairs, sizes: NDArray[np.int64]) -> Iterator[Pairs]:
    totals, start = np.concatenate([[0], np.cumsum(sizes[pairs].sum(axis=1))]), 0
    while start < len(pairs):
        stop = int(totals.searchsorted(totals[start] + _BYTES_AT_ONCE))
        yield pairs[start:stop]
        start = stop


def _compare(run: str, members: pa.Table, pairs: Pairs, limits: Limits) -> list[Verdict]:
    function = "imshard.duplicates.file_comparison:compare_pairs"
    verdicts = map_sandboxed(run, limits.stall_seconds, function, len(pairs), members, pairs, limits)
    for position, lost in enumerate(verdicts):
        if isinstance(lost, SandboxLost):
            failure, paths = lost.blaming(), members["path"].take(pairs[position]).to_pylist()
            log.warning("Set aside the comparison of %s with %s, which %s.", *paths, failure)
            verdicts[position] = UNREADABLE if failure.status in TRANSIENT else Verdict(False)
    return verdicts
