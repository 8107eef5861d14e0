"""Settle the new images' ids over all batches at once.

Each batch claims ids as if it were alone. Claims meet by id, where the best evidence wins, and a batch that lost one
claims again without it. Nearly always the first round is the last.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from imshard.execution.growing_lookups import retirees
from imshard.execution.job import Draft, Job, joined
from imshard.execution.scratch import Scratch
from imshard.stages.extract.adding import Added, Described
from imshard.stages.extract.ids import NEW, inherit_ids
from imshard.stages.extract.retiring import take_back
from imshard.stages.scan.plan import were_edited
from imshard.store.kinds import Kind
from imshard.store.lookups import IDS, KINDS, look_up
from imshard.store.retired import TRACED, Retirees
from imshard.store.rows import INDEXED, gather_rows, has_status
from imshard.store.sorted_tables import Keys, Sorted, keys_of, narrowed, read_between, read_keys

_CLAIMS = pa.schema({"key": pa.int64(), "evidence": pa.int8(), "batch": pa.int32()})


class _Claimed(NamedTuple):
    claims: list[Sorted]
    patch: list[Sorted]
    back: list[Sorted]
    pieces: list[int]
    counts: Counter[str]


def succeed(job: Job, draft: Draft, added: Added, replaced: Sequence[Sorted]) -> tuple[Draft, list[Sorted]]:
    """Gives a patch with the final ids. The draft has dropped its old rows, and does not yet have the `added`."""
    manifest, retired = draft.manifest, retirees(job, draft.manifest)
    shared = (manifest.kind, retired, job.base.number if job.base else 0, replaced)
    lost = {number: np.empty(0, np.int64) for number in range(len(added.batches))}
    todo, claimed = list(lost), dict[int, _Claimed]()
    while todo:
        calls = ((number, added.batches[number], lost[number], *shared) for number in todo)
        claimed |= zip(todo, list(job.step(_claim, calls, added.rows)), strict=True)
        claims = [joined(each.claims for each in claimed.values())]
        losses = pa.concat_tables(
            [_CLAIMS.empty_table(), *job.by_ranges(_losers, claims, manifest.lookups[IDS].tables, retired)]
        )
        todo = np.unique(losses["batch"]).tolist()
        lost |= {
            number: np.append(lost[number], keys_of(losses)[keys_of(losses, "batch") == number]) for number in todo
        }
    counts, results = sum((each.counts for each in claimed.values()), Counter[str]()), claimed.values()
    draft = draft.counting(
        moved=counts["moved"], added=-counts["moved"], removed=-counts["moved"], returned=counts["returned"]
    )
    draft = take_back(job, draft, joined(each.back for each in results), set(joined(each.pieces for each in results)))
    return draft, joined(each.patch for each in results)


def _claim(
    scratch: Scratch,
    number: int,
    batch: Described,
    lost: Keys,
    kind: Kind,
    retirees: Retirees,
    snapshot: int,
    replaced: Sequence[Sorted],
) -> _Claimed:
    store = scratch.store
    plan, segments = batch.read(store)
    columns = TRACED if retirees.pieces or plan["id"].null_count < len(plan) else ["id"]
    rows = gather_rows(store, segments, [*columns, "status"], indexed=False)
    indexed = has_status(rows, INDEXED)
    images = rows.append_column("replaces", plan["id"]).filter(indexed)
    ids, evidence, ancestors = inherit_ids(kind, segments, images, retirees, snapshot, lost)
    forebears = ancestors.filter(~were_edited(plan)[indexed]).drop_null()
    tonight = keys_of(forebears, "place")[keys_of(forebears, "snapshot") == snapshot]
    counts = Counter(
        moved=len(tonight) - len(read_keys(store, replaced, None, tonight)), returned=len(forebears) - len(tonight)
    )
    back = retirees.entries(ids[evidence != NEW])
    return _Claimed(
        scratch.keep(pa.table([ids, evidence, np.full(len(ids), number, np.int32)], schema=_CLAIMS)),
        scratch.keep(pa.table({"key": images["place"], "id": ids}).filter(ids != keys_of(images, "id"))),
        scratch.keep(pa.table({"key": back["piece"], "id": back["key"]})),
        np.unique(back["piece"]).tolist(),
        counts,
    )


def _losers(
    scratch: Scratch, low: int, high: int, claims: Sequence[Sorted], stored: Sequence[Sorted], retirees: Retirees
) -> pa.Table:
    """An indexed image's id is nobody's to take. A new id may not be one that any row or retired image has."""
    table = read_between(scratch.store, claims, _CLAIMS, low, high).sort_by(
        [(name, "ascending") for name in _CLAIMS.names]
    )
    ids, is_new = keys_of(table), keys_of(table, "evidence") == NEW
    known = look_up(scratch.store, narrowed(stored, low, high), KINDS[IDS].schema, ids)
    used = np.append(keys_of(known), keys_of(retirees.entries(ids[is_new])))
    beaten = np.diff(ids, prepend=-1) == 0
    return table.filter(beaten | np.isin(ids, known["key"].filter(known["indexed"])) | (is_new & np.isin(ids, used)))
