"""Compare what is listed with what is stored, by ranges of their paths' keys. Only numbers are read and passed on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.execution.growing_lookups import Entries
from imshard.execution.job import Job, fields
from imshard.execution.scratch import Scratch
from imshard.stages.scan.inventory import Inventory
from imshard.stages.scan.pieces import LINKS, Facts, Positions
from imshard.store.lookups import (
    FAILED,
    PATH_ENTRIES,
    PATHS,
    READABLE,
    UNREADABLE,
    bucket_of,
    bucket_ranges,
    bucket_sums,
    holder_keys,
    no_sums,
    path_keys,
)
from imshard.store.pages import pages_holding, read_page
from imshard.store.records import Manifest, Page
from imshard.store.rows import gather_rows
from imshard.store.sorted_tables import Keys, Sorted, keys_of, read_between, read_keys, without_pairs

Mask = NDArray[np.bool_]

_STORED = 2**63 - 1
"""As a position, it sorts a stored entry after the listed ones of its path."""


class Differences(NamedTuple):
    arrivals: list[Sorted]
    """The positions of the listed files that are not as they are stored."""
    departures: list[Sorted]
    """By place: the stored rows that are not as they are listed, each with the position of the `heir` to its path, or
    -1. One that `stays` has only its source changed."""
    shadowed: int
    """Members of containers whose paths an earlier row took."""
    clashes: int
    """Listed files with the path of a member of a container that was left shut."""


def find_differences(
    job: Job, manifest: Manifest, inventory: Inventory, stored: Entries, *, retry_failed: bool
) -> Differences:
    facts, positions, lapsed = inventory.facts, inventory.listing.positions, np.unique(inventory.lapsed["key"])
    if facts.links:
        for kept in job.by_ranges(_first_names, [facts.links, facts.entries], positions):
            facts.add(kept)
    doubted = (facts.sums != stored.sums) | facts.members | retry_failed | bool(job.request.move_sources)
    pages = pages_holding(manifest.pages, np.unique(inventory.lapsed["segment"]))
    for buckets in job.step(_buckets_of, ((page, lapsed) for page in pages), sum(page.listed for page in pages)):
        doubted |= buckets
    if not doubted.any():
        return Differences([], [], 0, 0)
    tables = [facts.entries, stored.tables[PATHS]]
    results = list(
        job.by_ranges(_compare, tables, np.packbits(doubted), positions, lapsed, retry_failed, share=doubted.mean())
    )
    arrivals, departures = fields(results, "arrivals", "departures")
    return Differences(
        arrivals, departures, sum(each.shadowed for each in results), sum(each.clashes for each in results)
    )


def _first_names(
    scratch: Scratch, low: int, high: int, links: Sequence[Sorted], entries: Sequence[Sorted], positions: Positions
) -> Facts:
    """The entries of those links that lead to a file with no name of its own in the listing, and are the first to."""
    linked = read_between(scratch.store, links, LINKS, low, high)
    own = read_keys(scratch.store, entries, PATH_ENTRIES, keys_of(linked))
    turns = np.append(np.full(len(own), -1), positions.of(keys_of(linked, "place")))
    order, first = _by_path(
        pa.concat_tables(
            [own.select(["key", "check"]), pa.table({"key": linked["key"], "check": linked["real_check"]})]
        ),
        turns,
    )
    kept = linked.take(order[first & (order >= len(own))] - len(own))
    kept = pa.table(kept.columns[1:-1], schema=PATH_ENTRIES)
    return Facts(entries=scratch.keep(kept), sums=bucket_sums(kept))


def _by_path(entries: pa.Table, turns: Keys) -> tuple[Keys, Mask]:
    """An order that brings the entries of each path together by their turns, and where in it each path begins."""
    table = entries.select(["key", "check"]).append_column("turn", pa.array(turns, pa.int64())).combine_chunks()
    order = np.asarray(pc.sort_indices(table, [(name, "ascending") for name in table.column_names])).astype(np.int64)
    keys, checks, first = keys_of(table)[order], keys_of(table, "check")[order], np.ones(len(order), bool)
    first[1:] = (keys[1:] != keys[:-1]) | (checks[1:] != checks[:-1])
    return order, first


def _buckets_of(scratch: Scratch, page: Page, containers: Keys) -> Mask:
    rows = gather_rows(scratch.store, read_page(scratch.store, page), ["path", "container"], indexed=False)
    buckets = no_sums() > 0
    buckets[bucket_of(path_keys(rows["path"].filter(np.isin(holder_keys(rows["container"]), containers)))[0])] = True
    return buckets


def _compare(
    scratch: Scratch,
    low: int,
    high: int,
    listed: Sequence[Sorted],
    stored: Sequence[Sorted],
    doubted: NDArray[np.uint8],
    positions: Positions,
    lapsed: Keys,
    retry_failed: bool,
) -> Differences:
    lows, highs = bucket_ranges(np.unpackbits(doubted).view(bool))
    inside = (lows <= high) & (highs >= low)
    ranges = lows[inside].clip(min=low), highs[inside].clip(max=high)
    new = read_between(scratch.store, listed, PATH_ENTRIES, *ranges)
    old = without_pairs(read_between(scratch.store, stored, PATH_ENTRIES, *ranges))
    both = pa.concat_tables([new, old])
    turns = np.append(positions.of(keys_of(new, "place")), np.full(len(old), _STORED))
    order, first = _by_path(both, turns)
    stamps, sources, states, holders, places = (keys_of(both, name) for name in PATH_ENTRIES.names[2:])
    leaders = order[np.maximum.accumulate(np.where(first, np.arange(len(order)), 0))]
    is_stored = order >= len(new)
    shadowed = ~first & ~is_stored & ((holders[order] != 0) | (holders[leaders] != 0))
    # For each stored row, the first listed one of its path: or itself, if there is none.
    rows, heirs = order[is_stored], leaders[is_stored]
    has_heir, stands = heirs != rows, (holders[rows] != 0) & ~np.isin(holders[rows], lapsed)
    is_settled = (states[heirs] == READABLE) & (states[rows] == FAILED) & (not retry_failed)
    same = has_heir & (stamps[heirs] == stamps[rows]) & ((states[heirs] == states[rows]) | is_settled)
    # A file that cannot be examined tonight keeps the row that it has.
    unexamined = has_heir & (states[heirs] == UNREADABLE) & (states[rows] == READABLE)
    arriving = np.zeros(len(both), bool)
    arriving[order[first & ~is_stored]], arriving[heirs[same | unexamined]] = True, False
    changed = ~(stands | unexamined | (same & (sources[heirs] == sources[rows])))
    departures = pa.table({"key": places[rows], "heir": np.where(has_heir, turns[heirs], -1), "stays": same})
    return Differences(
        scratch.keep(pa.table({"key": np.sort(turns[arriving])})),
        scratch.keep(departures.filter(changed)),
        int(shadowed.sum()),
        int((stands & has_heir).sum()),
    )
