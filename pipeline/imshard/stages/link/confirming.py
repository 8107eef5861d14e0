"""Decide which suspected pairs are copies. A verdict is kept, so no pair of files is opened for it twice."""

import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard import duplicates
from imshard.config import Limits
from imshard.duplicates.follow_up import FOLLOW_UPS, follow_up
from imshard.duplicates.pairs import Pairs, distinct_pairs
from imshard.duplicates.stored import among, images_and_copies, pairs_in, read_verdicts, translate
from imshard.duplicates.verdicts import UNREADABLE, Verdict
from imshard.execution.blame import map_sandboxed
from imshard.execution.job import Draft, Job
from imshard.execution.sandbox import SandboxLost
from imshard.extraction.shards import pack
from imshard.snapshot.graph import read_graph
from imshard.snapshot.index import StoredIndex
from imshard.snapshot.state import State
from imshard.store.files import Store, parquet_table
from imshard.store.parts import PAIRS, VERDICTS
from imshard.store.records import Tier
from imshard.store.rows import TRANSIENT, WHEREABOUTS, content_keys, rows_at

log = logging.getLogger(__name__)

_PAIRS_A_TASK = 96
_BYTES_A_TASK = 128 << 20
_SKETCHES_AT_ONCE = 1 << 15


def confirm_copies(
    job: Job, draft: Draft, suspects: Pairs, places: NDArray[np.int64], keys: NDArray[np.int64]
) -> Draft:
    """`suspects` are pairs of content keys; `places` and `keys` give one image of each content."""
    manifest, stored = draft.manifest, read_verdicts(job.store, draft.manifest)
    present = among(pairs_in(stored), keys).all(axis=1)
    verdicts = stored.filter(present & np.asarray(pc.is_valid(stored["copy"])))
    wanted = [suspects, pairs_in(stored.filter(present)), _bereaved(stored, keys)]
    wanted.append(keys[job.workers.call(_turned, job.store, manifest.tiers, places)])
    todo = distinct_pairs(np.concatenate(wanted), without=pairs_in(verdicts))
    for attempt in range(FOLLOW_UPS + 1):
        if not len(todo):
            break
        decided, opened = _decide(job, draft, translate(todo, keys, places))
        verdicts, draft = pa.concat_tables([verdicts, decided]), draft.counting(reread=opened)
        if attempt == FOLLOW_UPS or not pc.any(decided["copy"]).as_py():
            break
        todo = _following(job, draft, verdicts)
    if PAIRS in manifest.tables and verdicts.equals(stored):
        return draft
    return draft.with_manifest(
        tables=manifest.tables | {PAIRS: job.store.write_table(f"{job.folder('tables')}/{PAIRS}", verdicts)}
    )


def _bereaved(verdicts: pa.Table, keys: NDArray[np.int64]) -> Pairs:
    """Pairs among the copies of each image that has gone, which may have been all that tied them together."""
    copies = pairs_in(verdicts.filter(verdicts["copy"]))
    both = np.concatenate([copies, copies[:, ::-1]])
    present = among(both, keys)
    gone, left = both[~present[:, 0] & present[:, 1]].T
    _, first, which = np.unique(gone, return_index=True, return_inverse=True)
    return np.column_stack([left[first][which], left])


def _turned(store: Store, tiers: tuple[Tier, ...], places: NDArray[np.int64]) -> Pairs:
    index = StoredIndex(store, tiers)
    blocks = np.array_split(index.positions_of(places), -(-len(places) // _SKETCHES_AT_ONCE))
    return duplicates.suspects.turned_pairs(
        np.concatenate([duplicates.suspects.shading(index.sketches(block)) for block in blocks])
    )


def _following(job: Job, draft: Draft, verdicts: pa.Table) -> Pairs:
    state = State(job.store, draft.manifest, job.config.recorded())
    (images, copies), graph = images_and_copies(state, verdicts), read_graph(state)
    ids, keys, checked = images["id"].to_numpy(), content_keys(images), pairs_in(verdicts)
    further = follow_up(
        images, copies, translate(checked, keys, ids), ids, np.where(graph.rows < 0, -1, ids[graph.rows])
    )
    return distinct_pairs(translate(further, ids, keys), without=checked)


def _decide(job: Job, draft: Draft, places: Pairs) -> tuple[pa.Table, int]:
    """Verdicts on pairs of places, and how many files were opened for them."""
    involved, pairs = np.unique(distinct_pairs(places), return_inverse=True)
    pairs = pairs.reshape(-1, 2)
    rows = rows_at(job.store, draft.manifest.segments, involved, [*WHEREABOUTS, "digest"]).combine_chunks()
    batches = list(_batches(pairs, rows["size"].to_numpy(), job.workers.threads))
    files = [np.unique(batch) for batch in batches]
    calls = (
        (job.workers.run, pack(rows.take(members)), members.searchsorted(batch), job.config.limits)
        for batch, members in zip(batches, files, strict=True)
    )
    decided = job.map("Confirming copies", list(map(len, batches)), _confirm, calls)
    columns = [*content_keys(rows)[pairs].T, *zip(*decided, strict=True)]
    return pa.table(columns, schema=VERDICTS), sum(map(len, files))


def _batches(pairs: Pairs, sizes: NDArray[np.int64], threads: int) -> Iterator[Pairs]:
    longest = min(_PAIRS_A_TASK, -(-len(pairs) // (2 * threads)))
    totals, start = np.concatenate([[0], np.cumsum(sizes[pairs].sum(axis=1))]), 0
    while start < len(pairs):
        stop = min(start + longest, int(totals.searchsorted(totals[start] + _BYTES_A_TASK)))
        yield pairs[start:stop]
        start = stop


def _confirm(run: str, packed: bytes, pairs: Pairs, limits: Limits) -> list[Verdict]:
    members, function = parquet_table(packed), "imshard.duplicates.file_comparison:compare_pairs"
    verdicts = map_sandboxed(run, limits.stall_seconds, function, len(pairs), members, pairs, limits)
    for position, lost in enumerate(verdicts):
        if isinstance(lost, SandboxLost):
            failure, paths = lost.blaming(), members["path"].take(pairs[position]).to_pylist()
            log.warning("Set aside the comparison of %s with %s, which %s.", *paths, failure)
            verdicts[position] = UNREADABLE if failure.status in TRANSIENT else Verdict(False)
    return verdicts
