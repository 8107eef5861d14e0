"""Find the arriving files that are stored images: touched, or moved from any other path.

Content decides before the name does, so two files that swap names are two moves. Only files that could be a stored or
a retired image, by their size, are hashed.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.config import Limits
from imshard.execution import job as jobs
from imshard.execution.blame import map_sandboxed
from imshard.execution.job import Job, joined
from imshard.execution.sandbox import SandboxLost
from imshard.execution.scratch import Scratch
from imshard.extraction.recipes import DESCRIBING
from imshard.extraction.shards import cut_shards, spans_of
from imshard.sources.listing import UNKNOWN_SIZE
from imshard.stages.scan.departures import DISPLACED, SIZES, Departed, dropping, outcomes_of
from imshard.stages.scan.pieces import Listing
from imshard.stages.scan.returns import Returns
from imshard.store.rows import INDEXED, WHEREABOUTS, content_keys, has_status
from imshard.store.sorted_tables import (
    Keys,
    Sorted,
    in_pairs,
    key_ranges,
    keys_of,
    narrowed,
    read_between,
    row_count,
)

HASHED = pa.schema(
    {"key": pa.int64(), "position": pa.int64(), "digest": pa.binary(16), "stamp": pa.int64(), "back": pa.bool_()}
)
"""By content. A file is `back` if a retired image had its very path and stamp."""
_SHARDS_A_TASK = 16


class Matched(NamedTuple):
    outcomes: list[Sorted]
    patch: list[Sorted]
    contents: list[Sorted]
    """By position: the `content` of each file that was hashed."""
    moved: int


def by_position(
    job: Job, listing: Listing, spread: Sequence[Sorted], *inputs: Sequence[Sorted]
) -> Iterator[tuple[Any, ...]]:
    """Calls for tasks that each read a stretch of the listing's rows: low, high, that listing, and the inputs.

    Each stretch has about as many of the keys of `spread`.
    """
    inputs = tuple(map(job.merged, inputs))
    for low, high in key_ranges(spread, jobs.DRIVER_ROWS):
        yield low, high, listing.between(low, high), *(narrowed(each, low, high) for each in inputs)


def match(job: Job, listing: Listing, arrivals: Sequence[Sorted], departed: Departed, returns: Returns) -> Matched:
    hashed = (
        _hash_suspects(job, listing, arrivals, departed.sizes, returns) if len(departed.sizes) or returns.usable else []
    )
    inputs = [departed.displaced, joined(each[0] for each in hashed)]
    results = list(job.by_ranges(_match, inputs)) if departed.displaced else []
    return Matched(
        departed.outcomes + joined(each.outcomes for each in results),
        departed.patch + joined(each.patch for each in results),
        joined(each[1] for each in hashed),
        departed.moved + sum(each.moved for each in results),
    )


def _hash_suspects(
    job: Job, listing: Listing, arrivals: Sequence[Sorted], sizes: Keys, returns: Returns
) -> list[tuple[list[Sorted], list[Sorted]]]:
    longest, threads = _SHARDS_A_TASK * job.config.shard_size, job.workers.threads if arrivals else 1
    calls = (
        (*call, sizes.astype(np.int32), returns, longest, threads)
        for call in by_position(job, listing, arrivals, arrivals)
    )
    spans = joined(job.step(_suspects, calls, row_count(arrivals)))
    scratch, counts = job.scratch(sum(span[0] for span in spans)), [span[0] for span in spans]
    return list(
        job.map(
            "Comparing", counts, _hash, ((scratch, job.workers.run, job.config.limits, *span[1:]) for span in spans)
        )
    )


def _suspects(
    scratch: Scratch,
    low: int,
    high: int,
    listing: Listing,
    arrivals: Sequence[Sorted],
    sizes: Keys,
    returns: Returns,
    longest: int,
    threads: int,
) -> list[tuple[int, int, int, list[Sorted]]]:
    """For each task that is to hash them: how many, the first and last positions, and their rows."""
    rows = listing.rows_at(scratch.store, np.sort(keys_of(read_between(scratch.store, arrivals, None, low, high))))
    rows = rows.filter(pc.is_null(rows["status"]))
    own, back = keys_of(rows, "size"), returns.are_back(rows)
    may_have_moved = np.isin(own % SIZES, sizes) | ((own == UNKNOWN_SIZE) & bool(len(sizes)))
    suspects = may_have_moved | (~back & returns.may_have(own))
    rows = rows.select(["key", *WHEREABOUTS]).append_column("back", pa.array(back)).filter(suspects)
    tables, keys = scratch.keep(rows), keys_of(rows).tolist()
    spans = spans_of(cut_shards(keys_of(rows, "size"), longest, threads))
    bounds = [(length, keys[start], keys[start + length - 1]) for start, length in spans]
    return [(length, first, last, narrowed(tables, first, last)) for length, first, last in bounds]


def _hash(
    scratch: Scratch, run: str, limits: Limits, low: int, high: int, tables: Sequence[Sorted]
) -> tuple[list[Sorted], list[Sorted]]:
    """A file that loses its sandbox has no digest. It goes on to extraction, which says what is wrong with it."""
    rows = read_between(scratch.store, tables, None, low, high)
    digests = map_sandboxed(run, limits.stall_seconds, f"{DESCRIBING}:hash_members", len(rows), rows, limits)
    digests = pa.array([None if isinstance(each, SandboxLost) else each for each in digests], pa.binary(16))
    rows = rows.append_column("digest", digests).filter(pc.is_valid(digests))
    keys = content_keys(rows)
    hashed = pa.table([keys, rows["key"], rows["digest"], rows["stamp"], rows["back"]], schema=HASHED)
    return scratch.keep(hashed), scratch.keep(pa.table({"key": rows["key"], "content": keys}))


def _match(scratch: Scratch, low: int, high: int, displaced: Sequence[Sorted], hashed: Sequence[Sorted]) -> Matched:
    old = read_between(scratch.store, displaced, DISPLACED, low, high).sort_by("place")
    new = read_between(scratch.store, hashed, HASHED, low, high).sort_by("position")
    # A file that is back as it left is itself, and no move of its twin. But in an object store twins share a stamp.
    new = new.filter(~np.asarray(new["back"], bool) | np.isin(new["stamp"], old["stamp"]))
    indexed, heirs, positions = has_status(old, INDEXED), keys_of(old, "heir"), keys_of(new, "position")
    digests = pa.chunked_array([*new["digest"].chunks, *old["digest"].chunks], pa.binary(16)).combine_chunks()
    codes = np.asarray(digests.dictionary_encode().indices.fill_null(-1), np.int64)
    new_codes, old_codes = np.append(codes[: len(new)], -2), np.where(indexed, codes[len(new) :], -1)
    # For each stored row, which of the new it is.
    partners = np.array(pc.index_in(pa.array(heirs), pa.array(positions)).fill_null(-1))
    partners[new_codes[partners] != old_codes] = -1
    unpaired, free = np.flatnonzero(partners < 0), np.setdiff1d(np.arange(len(new)), partners)
    arrived, left = in_pairs(new_codes[free], old_codes[unpaired])
    partners[unpaired[left]] = free[arrived]
    matched = partners >= 0
    replaced, gone = ~matched & (heirs >= 0), ~matched & (heirs < 0)
    outcomes = [
        outcomes_of(old.filter(matched), positions[partners[matched]], matched=True),
        outcomes_of(old.filter(replaced), heirs[replaced], matched=False),
    ]
    moved = len(left) + int(np.delete(np.asarray(old["renamed"], bool), unpaired).sum())
    return Matched(
        scratch.keep(pa.concat_tables(outcomes)), scratch.keep(dropping(old.filter(gone), indexed[gone])), [], moved
    )
