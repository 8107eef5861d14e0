"""The stored rows as a scan sees them: with their paths under their sources' new roots."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.execution.growing_lookups import Entries, changed_entries
from imshard.execution.job import Job, joined
from imshard.execution.scratch import Scratch
from imshard.store.files import Store
from imshard.store.locations import absolute
from imshard.store.lookups import CONTAINERS, KINDS, PATHS, path_entries, read_sums
from imshard.store.pages import read_page
from imshard.store.records import Manifest, Page, Segment
from imshard.store.rows import gather_rows, plain_containers
from imshard.store.sorted_tables import Sorted

Moves = Sequence[tuple[str, str]]

_NO_SOURCE = -1


def moves_of(job: Job) -> Moves:
    return [(absolute(old), absolute(new)) for old, new in job.request.move_sources]


def stored_rows(store: Store, segments: Iterable[Segment], columns: Sequence[str], moves: Moves) -> pa.Table:
    """Every row, with its `path` and whether that was `renamed`."""
    rows = plain_containers(gather_rows(store, segments, list(dict.fromkeys(["path", *columns])), indexed=False))
    paths, renamed = rows["path"], np.zeros(len(rows), bool)
    for old, new in moves:
        under = pc.or_(pc.starts_with(paths, f"{old}/"), pc.starts_with(paths, f"{old}#"))
        paths = pc.if_else(under, pc.utf8_replace_slice(paths, 0, len(old), new), paths)
        renamed |= np.asarray(under)
    return rows.set_column(0, "path", paths).append_column("renamed", pa.array(renamed))


def stored_entries(job: Job, manifest: Manifest) -> Entries:
    """The lookups of paths and containers: the manifest's, or else made for this scan."""
    names, lookups = [PATHS, CONTAINERS], manifest.lookups
    if lookups.keys() >= KINDS.keys():
        entries = Entries({name: list(lookups[name].tables) for name in names}, read_sums(job.store, lookups[PATHS]))
    else:
        entries = changed_entries(job, (), manifest.pages, names)
    if moves := moves_of(job):
        calls = ((page, moves) for page in manifest.pages)
        entries.tables[PATHS] = joined(job.step(_moved_entries, calls, sum(page.listed for page in manifest.pages)))
    return entries


def _moved_entries(scratch: Scratch, page: Page, moves: Moves) -> list[Sorted]:
    """A renamed row has no source, so it gets its whereabouts from the listing like any whose source changed."""
    rows = stored_rows(scratch.store, read_page(scratch.store, page), KINDS[PATHS].columns, moves)
    sources = pc.if_else(rows["renamed"], pa.scalar(_NO_SOURCE, pa.int32()), rows["source"])
    return scratch.keep(path_entries(rows.set_column(rows.column_names.index("source"), "source", sources)))
