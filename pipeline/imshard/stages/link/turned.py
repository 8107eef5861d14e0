"""Find turned and mirrored copies, in a lookup that puts like shadings side by side whichever way up they lie."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from imshard import duplicates
from imshard.execution.growing_lookups import grown
from imshard.execution.job import Draft, Job, joined
from imshard.execution.scratch import Scratch
from imshard.stages.link.unsettled import as_suspects
from imshard.store.pages import Rewritten, rewritten, segments_at
from imshard.store.parts import SHADINGS, SKETCHES
from imshard.store.records import Lookup, Page
from imshard.store.rows import content_keys, place_of, read_rows, rows_at
from imshard.store.sorted_tables import (
    Sorted,
    as_column,
    as_rows,
    keys_of,
    read_around,
    read_between,
    without_pairs,
)

_ENTRIES = pa.schema({"key": pa.int64(), "place": pa.int64(), "shading": pa.binary(32)})
_PROBES = 4096
"""For each task. Each fetches a batch of every level."""


def turned_suspects(job: Job, draft: Draft) -> tuple[Draft, list[Sorted]]:
    """Bring the lookup up to date, and give the suspects among its new entries and those beside them."""
    stored, pages = draft.manifest.lookups.get(SHADINGS), draft.manifest.pages
    stretches = rewritten(draft.base.pages if stored else (), pages)
    if not (entries := joined(job.step(_entries, zip(stretches), sum(each.rows for each in stretches)))):
        return draft, []
    lookup = grown(job, SHADINGS, stored or Lookup(), entries)
    new, earlier = (entries, stored.tables) if stored else (lookup.tables, [])
    found = joined(job.by_ranges(_neighbouring, [new], earlier, rows=_PROBES if earlier else None))
    return draft.with_lookups(**{SHADINGS: lookup}), joined(job.by_ranges(_as_contents, [found], pages))


def _entries(scratch: Scratch, stretch: Rewritten) -> list[Sorted]:
    store, tables = scratch.store, [_ENTRIES.empty_table()]
    for segment in (each for side in stretch.segments(store) for each in side if each.indexed):
        slots = (
            keys_of(read_rows(store, segment, ["slot"]), "slot")
            if segment.indexed < segment.slots
            else np.arange(segment.slots)
        )
        # Of all its slots at once, so that an image's entries come out the same when they are to be taken back.
        shadings = duplicates.suspects.shading(store.read_array(segment.arrays[SKETCHES]))[slots]
        columns = place_of(segment.number, slots), as_column(shadings)
        tables += (pa.table([keys, *columns], schema=_ENTRIES) for keys in duplicates.suspects.shading_keys(shadings))
    return scratch.keep(without_pairs(pa.concat_tables(tables)))


def _neighbouring(
    scratch: Scratch, low: int, high: int, new: Sequence[Sorted], earlier: Sequence[Sorted]
) -> list[Sorted]:
    own = read_between(scratch.store, new, _ENTRIES, low, high)
    entries = without_pairs(pa.concat_tables([own, read_around(scratch.store, earlier, _ENTRIES, keys_of(own))]))
    pairs = duplicates.suspects.turned_pairs(keys_of(entries), as_rows(entries["shading"], np.float16))
    pairs = keys_of(entries, "place")[pairs]
    return scratch.keep(as_suspects(pairs[np.isin(pairs, own["place"]).any(axis=1)]))


def _as_contents(scratch: Scratch, low: int, high: int, found: Sequence[Sorted], pages: Sequence[Page]) -> list[Sorted]:
    if not len(table := read_between(scratch.store, found, None, low, high)):
        return []
    places = np.column_stack([table["key"], table["other"]]).ravel()
    rows = rows_at(scratch.store, segments_at(scratch.store, pages, places), places, ["digest"])
    present = np.asarray(rows["place"].is_valid()).reshape(-1, 2).all(axis=1)
    return scratch.keep(as_suspects(content_keys(rows.filter(present.repeat(2))).reshape(-1, 2)))
