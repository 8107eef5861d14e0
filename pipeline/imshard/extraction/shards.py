"""Cut rows into shards, and have each described exactly once, whatever its files do to the process."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from imshard.errors import StoreError, unless_damaged
from imshard.execution.blame import setting_aside
from imshard.execution.job import Job
from imshard.execution.sandbox import SandboxLost, call_sandboxed
from imshard.execution.workers import in_order
from imshard.extraction.preflight import Needs, examples_among, preflight, take_part
from imshard.extraction.recipes import DESCRIBING, Recipe
from imshard.store.copying import copy_rows
from imshard.store.files import Store, parquet_bytes, parquet_table
from imshard.store.records import Segment, fingerprint
from imshard.store.rows import TRANSIENT, WHEREABOUTS, conform, first_id, has_status, plain_containers, split_places

log = logging.getLogger(__name__)

SHARD_BYTES = 1 << 30
_SMALLEST = 16
_BYTES_AN_IMAGE = 150_000
"""A network costs about as much as decoding this many bytes, so size plus this estimates an image's work."""


class Shard(NamedTuple):
    members: pa.Table
    """Rows, each with its `slot`."""
    recipe: Recipe
    slots: int
    earlier: Segment | None = None
    """A segment of an earlier snapshot that holds these very images, each at its row's `place`."""


class Outcome(NamedTuple):
    segment: Segment
    how: Literal["decoded", "resumed", "copied"]


def cut_shards(sizes: NDArray[np.int64], longest: int, threads: int, following: int = 0) -> NDArray[np.int32]:
    """The shard of each of a sequence of files, which so many others are `following`.

    Shards shrink towards the end of them all, so that workers finish together.
    """
    if following:  # So that the last is no stub.
        longest = -(-len(sizes) // -(-len(sizes) // longest))
    work = np.concatenate([[0], np.cumsum(np.clip(sizes, 0, SHARD_BYTES) + _BYTES_AN_IMAGE)])
    shards = np.empty(len(sizes), np.int32)
    start = number = 0
    while start < len(sizes):
        share = max(
            (work[-1] + following * _BYTES_AN_IMAGE - work[start]) // (2 * threads),
            _SMALLEST * _BYTES_AN_IMAGE * max(1, longest // 1024),
        )
        stop = np.searchsorted(work, work[start] + min(share, SHARD_BYTES + longest * _BYTES_AN_IMAGE))
        stop = min(int(stop), start + longest)
        shards[start:stop] = number
        start, number = stop, number + 1
    return shards


def spans_of(shards: NDArray[np.int32]) -> list[tuple[int, int]]:
    """The start and length of each run of equal numbers."""
    starts = np.flatnonzero(np.diff(shards, prepend=shards[:1] - 1))
    return list(zip(starts.tolist(), np.diff(starts, append=len(shards)).tolist(), strict=True))


def pack(members: pa.Table) -> bytes:
    """Rows as a task's argument. A pickled slice would carry the whole table that it was cut from."""
    return parquet_bytes(plain_containers(members).combine_chunks())


def describe_shards(job: Job, label: str, shards: Iterator[Shard], total: int) -> Iterator[Outcome]:
    """Each shard's outcome, in order."""
    needs: dict[str, Needs | None] = {}
    checked = ExitStack()

    def call(shard: Shard) -> tuple[Any, ...]:
        kind = fingerprint(shard.recipe.identity())
        if kind not in needs:
            needs[kind] = checked.enter_context(preflight(job, examples_among(shard.members), shard.recipe))
        return (
            job.store,
            job.generation,
            job.workers.run,
            pack(shard.members),
            shard.recipe,
            shard.slots,
            shard.earlier,
            needs[kind],
        )

    with checked, job.progress(label, total) as advance:
        for outcome in in_order(job.workers.stream(_extract, map(call, shards))):
            advance(outcome.segment.listed)
            yield outcome


def _extract(
    store: Store,
    generation: int,
    run: str,
    packed: bytes,
    recipe: Recipe,
    slots: int,
    earlier: Segment | None,
    needs: Needs | None,
) -> Outcome:
    """Each try writes its own folder. The marker, written last and only if absent, names the try that counts."""
    recipe = (take_part(needs) if needs else None) or recipe
    key = fingerprint(xxhash.xxh3_128_hexdigest(packed), recipe.identity(), slots)
    shard = f"segments/{generation:08d}-{key}"
    marker = f"{shard}/done.json"
    if finished := _finished(store, marker):
        return Outcome(finished, "resumed")
    if earlier:
        with unless_damaged():  # gc may have freed it by now.
            return Outcome(_from_earlier(store, store.new_try(shard), parquet_table(packed), earlier, recipe), "copied")
    segment = _describe_guarded(store, shard, run, parquet_table(packed), recipe, slots)
    if segment.failed and has_status(store.read_table(segment.rows, ["status"]), *TRANSIENT).any():
        return Outcome(segment, "decoded")  # With no marker, a rerun reads those files again.
    with store.access("write", marker):
        won = store.objects.create(marker, segment.model_dump_json().encode())
    return Outcome(segment if won else _finished(store, marker) or segment, "decoded")


def _from_earlier(store: Store, folder: str, members: pa.Table, earlier: Segment, recipe: Recipe) -> Segment:
    rows = conform(store.read_table(earlier.rows))
    rows = rows.take(rows["slot"].to_numpy().searchsorted(split_places(members["place"].to_numpy())[1]))
    firsts = pa.array(map(first_id, members["path"].to_pylist(), rows["digest"].to_pylist()), pa.int64())
    now = {name: members[name] for name in WHEREABOUTS if name != "size"} | {"id": pc.coalesce(members["id"], firsts)}
    rows = pa.table({name: now.get(name, rows[name]) for name in rows.column_names})
    return copy_rows(store, folder, [(earlier, rows)], recipe.parts)


def _finished(store: Store, marker: str) -> Segment | None:
    try:
        with store.access("read", marker):
            segment = Segment.model_validate_json(store.objects.get(marker))
        for file in segment.files():
            store.verify(file)
    except (StoreError, ValueError):
        return None
    return segment


def _describe_guarded(store: Store, shard: str, run: str, members: pa.Table, recipe: Recipe, slots: int) -> Segment:
    call = partial(call_sandboxed, run, recipe.limits.stall_seconds)

    def attempt(guilty: Mapping[int, SandboxLost]) -> Segment:
        set_aside = {position: lost.blaming() for position, lost in guilty.items()}
        segment: Segment = call(
            f"{DESCRIBING}:describe_shard", members, recipe, set_aside, store, store.new_try(shard), slots
        )
        for position, error in set_aside.items():
            log.warning("Set aside %s, which %s.", members["path"][position], error)
        return segment

    return setting_aside(
        attempt, lambda at: call(f"{DESCRIBING}:try_member", parquet_table(pack(members.slice(at, 1))), recipe)
    )
