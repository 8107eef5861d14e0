"""Keep a manifest's lookups in step with its rows, at a cost in proportion to the change."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from imshard.execution.job import Draft, Job, joined
from imshard.execution.scratch import Scratch
from imshard.store.lookups import KINDS, PATHS, bucket_sums, no_sums, read_sums, rows_for
from imshard.store.pages import Rewritten, rewritten
from imshard.store.records import Lookup, Manifest, Page, Retired, SortedFile
from imshard.store.retired import RETIRED_KEYS, Retirees, retired_entries
from imshard.store.sorted_tables import Keys, Sorted, read_between, row_count, without_pairs, write_sorted

LEVEL_RATIO = 4
"""A level takes in all later ones unless it is this many times their size, so there are few, and each row is written
a few times."""
_LEAST_LEVEL = 4096
_RETIRED_A_TASK = 4


class Entries(NamedTuple):
    tables: dict[str, list[Sorted]]
    sums: Keys


def grown(job: Job, name: str, lookup: Lookup, entries: Sequence[Sorted]) -> Lookup:
    """The lookup with more entries. One that it already has is thereby taken out."""
    levels, entries = list(lookup.levels), list(entries)
    while entries and levels and row_count(levels[-1]) <= max(_LEAST_LEVEL, LEVEL_RATIO * row_count(entries)):
        entries += levels.pop()
    level = tuple(joined(job.by_ranges(_write_level, [entries], name)))
    return lookup.replace(levels=(*levels, level) if level else tuple(levels))


def _write_level(scratch: Scratch, low: int, high: int, entries: Sequence[Sorted], name: str) -> list[SortedFile]:
    table = without_pairs(read_between(scratch.store, entries, None, low, high))
    return [write_sorted(scratch.store, f"{scratch.new_folder('tables')}/{name}", table)] if len(table) else []


def keep_up(job: Job, draft: Draft, known: Manifest) -> Draft:
    """The draft with lookups for its rows. Those that it has are right for the manifest `known`."""
    manifest = draft.manifest
    whole = manifest.lookups.keys() >= KINDS.keys()
    tables, sums = changed_entries(job, known.pages if whole else (), manifest.pages, list(KINDS))
    lookups = {name: grown(job, name, manifest.lookups[name] if whole else Lookup(), tables[name]) for name in KINDS}
    if sums.any():
        summed = pa.table({"sum": sums + read_sums(job.store, lookups[PATHS])})
        lookups[PATHS] = lookups[PATHS].replace(sums=job.store.write_table(f"{job.folder('tables')}/sums", summed))
    retired = manifest.lookups.get(RETIRED_KEYS)
    changed = set(known.retired if retired else ()) ^ set(manifest.retired)
    lookups[RETIRED_KEYS] = grown(job, RETIRED_KEYS, retired or Lookup(), _retired_entries(job, list(changed)))
    return draft.with_lookups(**lookups)


def changed_entries(job: Job, before: Sequence[Page], after: Sequence[Page], names: Sequence[str]) -> Entries:
    stretches, entries = rewritten(before, after), Entries({name: [] for name in names}, no_sums())
    for tables, sums in job.step(_entries, ((each, names) for each in stretches), sum(each.rows for each in stretches)):
        entries.sums[:] += sums
        for name in names:
            entries.tables[name] += tables[name]
    return entries


def _entries(scratch: Scratch, stretch: Rewritten, names: Sequence[str]) -> Entries:
    sides = [rows_for(scratch.store, segments, names) for segments in stretch.segments(scratch.store)]
    entries = {name: [KINDS[name].entries(rows).cast(KINDS[name].schema) for rows in sides] for name in names}
    before, after = map(bucket_sums, entries[PATHS]) if PATHS in names else (no_sums(), no_sums())
    tables = {name: scratch.keep(without_pairs(pa.concat_tables(each))) for name, each in entries.items()}
    return Entries(tables, after - before)


def retirees(job: Job, manifest: Manifest) -> Retirees:
    lookup = manifest.lookups.get(RETIRED_KEYS)
    return Retirees(job.store, manifest.retired, lookup.tables if lookup else _retired_entries(job, manifest.retired))


def _retired_entries(job: Job, pieces: Sequence[Retired]) -> list[Sorted]:
    calls = ((pieces[start : start + _RETIRED_A_TASK],) for start in range(0, len(pieces), _RETIRED_A_TASK))
    return joined(job.step(_entries_of_retired, calls, sum(piece.rows for piece in pieces)))


def _entries_of_retired(scratch: Scratch, pieces: Sequence[Retired]) -> list[Sorted]:
    return scratch.keep(without_pairs(pa.concat_tables(retired_entries(scratch.store, piece) for piece in pieces)))
