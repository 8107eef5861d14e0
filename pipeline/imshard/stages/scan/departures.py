"""Look at the stored rows that are not as they are listed, page by page."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.execution.job import Job, fields
from imshard.execution.scratch import Scratch
from imshard.sources.listing import with_value
from imshard.stages.scan.stored import Moves, moves_of, stored_rows
from imshard.store.files import Store
from imshard.store.locations import to_native, to_text
from imshard.store.lookups import path_keys
from imshard.store.pages import segments_at
from imshard.store.records import Manifest, Page
from imshard.store.rows import INDEXED, ROWS, SKIPPED, WHEREABOUTS, conform, content_keys, has_status, places_within
from imshard.store.sorted_tables import Keys, Sorted, keys_of, narrowed, read_between, read_keys

PATCH = pa.schema(
    {"key": pa.int64()}
    | {name: ROWS.field(name).type for name in WHEREABOUTS if name != "size"}
    | {"container": pa.string(), "removed": pa.bool_()}
)
"""By place: new whereabouts for a stored row. A null path drops it, and the image is then perhaps `removed`."""
OUTCOMES = pa.schema(
    {"key": pa.int64(), "place": pa.int64(), "id": pa.int64(), "status": pa.string(), "matched": pa.bool_()}
)
"""By a listed file's position: the stored row that it is, if `matched`, or else the one whose path it has taken."""
DISPLACED = pa.schema(
    [("key", pa.int64()), ("heir", pa.int64()), ("renamed", pa.bool_()), ("place", pa.int64())]
    + [ROWS.field(name) for name in ("id", "status", "stamp", "digest")]
)
"""By content: the rows whose files have changed or gone."""
SIZES = 1 << 22
"""Sizes are told apart modulo this, which bounds their set. Taking one for another only costs a digest."""


class Departed(NamedTuple):
    displaced: list[Sorted]
    outcomes: list[Sorted]
    patch: list[Sorted]
    sizes: Keys
    """Of the displaced images."""
    moved: int


def look_at_departures(
    job: Job, manifest: Manifest, departures: Sequence[Sorted], closed: Sequence[Sorted], *, retry_failed: bool
) -> Departed:
    departures = job.merged(departures)
    pages, rows = job.pages_for(manifest.pages, departures)
    calls = (
        (page, narrowed(departures, *places_within(page.first, page.last)), closed, moves_of(job), retry_failed)
        for page in pages
    )
    tables, sizes, moved = list[Departed](), np.zeros(SIZES * bool(pages), bool), 0
    for each in job.step(_look, calls, rows):
        sizes[each.sizes], moved = True, moved + each.moved
        tables.append(each._replace(sizes=each.sizes[:0].copy()))
    displaced, outcomes, patch = fields(tables, "displaced", "outcomes", "patch")
    return Departed(displaced, outcomes, patch, np.flatnonzero(sizes), moved)


def _look(
    scratch: Scratch,
    page: Page,
    departures: Sequence[Sorted],
    closed: Sequence[Sorted],
    moves: Moves,
    retry_failed: bool,
) -> Departed:
    store = scratch.store
    found = read_between(store, departures, None, *places_within(page.first, page.last))
    if not len(found):
        return Departed([], [], [], keys_of(found), 0)
    rows = stored_rows(
        store, segments_at(store, [page], keys_of(found)), [*WHEREABOUTS, "status", "id", "digest"], moves
    )
    rows = rows.take(pc.index_in(found["key"], rows["place"])).append_column("heir", found["heir"])
    stays, indexed = np.asarray(found["stays"]), has_status(rows, INDEXED)
    # Rows that are unlisted only because their folder or container cannot be opened stay as they are.
    holders = pc.coalesce(pc.binary_join_element_wise(rows["container"], "", "/").cast(pa.large_string()), rows["path"])
    shielded = (keys_of(rows, "heir") < 0) & below_closed(store, closed, holders)
    # A failed file that is out of reach tonight loses its stamp, so that it is tried when it is next seen.
    postponed = rows.filter(shielded & ~indexed & ~has_status(rows, SKIPPED) & retry_failed)
    displaced = ~stays & ~shielded
    keys = keys_of(rows, "place").copy()
    keys[indexed] = content_keys(rows.filter(indexed))
    return Departed(
        scratch.keep(conform(rows.append_column("key", pa.array(keys)).filter(displaced), DISPLACED)),
        scratch.keep(outcomes_of(rows.filter(stays), keys_of(rows, "heir")[stays], matched=True)),
        scratch.keep(conform(with_value(postponed, "stamp", 0).rename_columns({"place": "key"}), PATCH)),
        np.unique(keys_of(rows, "size")[displaced & indexed] % SIZES),
        int((stays & indexed & np.asarray(rows["renamed"])).sum()),
    )


def outcomes_of(rows: pa.Table, positions: Keys, *, matched: bool) -> pa.Table:
    return pa.table(
        [positions, rows["place"], rows["id"], rows["status"], pa.repeat(matched, len(rows))], schema=OUTCOMES
    )


def dropping(rows: pa.Table, removed: NDArray[np.bool_]) -> pa.Table:
    return conform(pa.table({"key": rows["place"], "removed": removed}), PATCH)


def below_closed(store: Store, closed: Sequence[Sorted], paths: pa.Array | pa.ChunkedArray) -> NDArray[np.bool_]:
    """Which paths lie in a folder or container that cannot be opened."""
    below = np.zeros(len(paths), bool)
    while closed and pc.any(pc.match_substring(paths, "/")).as_py():
        paths = pc.replace_substring_regex(paths, "/[^/]*$", "")
        # Below a folder with an ordinary name, a file whose own name is not UTF-8 is stored as a URL.
        folders = pc.unique(paths)
        keys = path_keys(pa.array([to_text(to_native(each)) for each in folders.to_pylist()], pa.string()))[0]
        below |= np.asarray(
            pc.is_in(paths, folders.filter(np.isin(keys, keys_of(read_keys(store, closed, None, keys)))))
        )
    return below
