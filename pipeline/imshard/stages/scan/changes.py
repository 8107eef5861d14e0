"""Compare what is listed with what is stored. Pure functions on columns: no Python object for each file."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.sources.listing import UNKNOWN_SIZE, with_value
from imshard.store.locations import as_file_url
from imshard.store.rows import INDEXED, SKIPPED, TRANSIENT, WHEREABOUTS, container_numbers, has_status

Positions = NDArray[np.int64]
Mask = NDArray[np.bool_]
Hasher = Callable[[pa.Table], pa.Array]
"""Gives the digest of each row's file, or null."""

STORED_COLUMNS = (*WHEREABOUTS, "status", "reason", "format", "id", "digest")
_ROWS_AT_ONCE = 1 << 17


class Changes(NamedTuple):
    arrivals: pa.Table
    """Listed rows to add. One at a stored row's path has that row's `id`, place (`replaces`) and `previous` status."""
    patch: pa.Table
    """The `place` of each stored row to change, with its new whereabouts; a null path drops it."""
    moved: int
    removed: Mask
    """Over the stored rows: images that are gone."""


def compare(listing: pa.Table, stored: pa.Table, renamed: Mask, hasher: Hasher, *, retry_failed: bool) -> Changes:
    """Decide what each file is: the same, touched, moved, edited, new or gone.

    `renamed` marks stored rows whose path already shows a source's move. Content decides before the name does, so two
    files that swap names are two moves. Only files that could be a stored image, by their size, are hashed.
    """
    at = _by_path(listing, stored) if len(stored) else np.full(len(listing), -1)
    known = np.flatnonzero(at >= 0)
    same = np.zeros(len(listing), bool)
    same[known] = _is_same(listing, known, stored, at[known], retry_failed)
    indexed = has_status(stored, INDEXED)
    settled = _shielded(listing, stored, at)
    # A failed file that is out of reach tonight loses its stamp, so that it is tried when it is next seen.
    postponed = np.flatnonzero(settled & ~indexed & ~has_status(stored, SKIPPED) & retry_failed)
    settled[at[same]] = True
    # A file that cannot be examined tonight keeps the row that it has.
    unexamined = known[has_status(listing, "unreadable")[known] & indexed[at[known]]]
    settled[at[unexamined]] = True
    arriving = ~same
    arriving[unexamined] = False

    new, old = _match_content(listing, arriving, stored, indexed & ~settled, at, hasher)
    arriving[new], settled[old] = False, True
    moved = int((at[new] != old).sum() + renamed[old[at[new] == old]].sum() + (renamed & indexed)[at[same]].sum())
    stayed = np.flatnonzero(same)
    resourced = listing["source"].to_numpy()[stayed] != stored["source"].to_numpy()[at[stayed]]
    stayed = stayed[resourced | renamed[at[stayed]]]
    new, old = np.concatenate([new, stayed]), np.concatenate([old, at[stayed]])

    replaces = at[arriving]
    replaces[replaces >= 0] = np.where(settled[replaces[replaces >= 0]], -1, replaces[replaces >= 0])
    removed = indexed & ~settled
    removed[replaces[(replaces >= 0) & pc.is_null(listing["status"]).to_numpy()[arriving]]] = False
    predecessors = stored.select(["id", "place", "status"]).take(pa.array(replaces, mask=replaces < 0))
    arrivals = (listing if arriving.all() else listing.filter(arriving)).drop_columns("real")
    for name, column in zip(("id", "replaces", "previous"), predecessors.columns, strict=True):
        arrivals = arrivals.append_column(name, column)
    patch = _patch(listing, new, stored, old, np.flatnonzero(~settled))
    if len(postponed):
        patch = pa.concat_tables([patch, with_value(stored.select(patch.column_names).take(postponed), "stamp", 0)])
    return Changes(arrivals, patch, moved, removed)


def _by_path(listing: pa.Table, stored: pa.Table) -> Positions:
    """The stored row with each listed path, or -1.

    Hashing every path would copy them all. An unchanged file is found by its stamp, and then only checked.
    """
    known, wanted = _marks(stored), _marks(listing)
    order, turn, at = np.argsort(known), np.argsort(wanted), np.empty(len(listing), np.int64)
    at[turn] = order[known[order].searchsorted(wanted[turn]).clip(max=len(order) - 1)]
    for start in range(0, len(at), _ROWS_AT_ONCE):
        guesses = at[start : start + _ROWS_AT_ONCE]
        paths = listing["path"].slice(start, len(guesses))
        guesses[~np.asarray(pc.equal(paths, _taken(stored["path"], guesses)))] = -1
    lost, free = at < 0, np.ones(len(stored), bool)
    free[at[~lost]] = False
    found = pc.index_in(listing["path"].filter(lost), stored["path"].filter(free))
    at[lost] = pa.array(np.flatnonzero(free)).take(found).fill_null(-1)
    return at


def _marks(rows: pa.Table) -> NDArray[np.int64]:
    """The members of a container share its stamp."""
    return np.asarray(rows["stamp"].to_numpy() + rows["offset"].fill_null(0).to_numpy())


def _taken(column: pa.ChunkedArray, rows: Positions) -> pa.Array:
    """`take`, without first joining all the chunks."""
    starts = np.cumsum([0, *map(len, column.chunks)])
    order = np.argsort(rows)
    parts = np.split(rows[order], rows[order].searchsorted(starts[1:-1]))
    taken = [column.chunk(each).take(part - starts[each]) for each, part in enumerate(parts) if len(part)]
    return pa.concat_arrays(taken).take(np.argsort(order))


def _is_same(listing: pa.Table, new: Positions, stored: pa.Table, old: Positions, retry_failed: bool) -> Mask:
    unchanged = listing["stamp"].to_numpy()[new] == stored["stamp"].to_numpy()[old]
    decided = has_status(stored, INDEXED) if retry_failed else ~has_status(stored, SKIPPED, *TRANSIENT)
    verdicts = pc.equal(listing["status"].take(new), stored["status"].take(old))
    return np.asarray(unchanged & np.where(pc.is_null(verdicts), decided[old], verdicts.fill_null(False)))


def _shielded(listing: pa.Table, stored: pa.Table, at: Positions) -> Mask:
    """Stored rows that are unlisted only because their folder or container cannot be opened."""
    shielded = np.zeros(len(stored), bool)
    closed = listing["path"].filter(has_status(listing, "unreadable", "corrupt")).combine_chunks()
    if not len(closed) or not len(stored):
        return shielded
    shielded = container_numbers(stored, closed.cast(pa.string())) >= 0
    # Below a folder with an ordinary name, a file whose own name is not UTF-8 is stored as a URL.
    closed = pa.array([form for path in closed.to_pylist() for form in (path, as_file_url(path))], closed.type)
    folders = stored["path"]
    while pc.any(pc.match_substring(folders, "/")).as_py():
        folders = pc.replace_substring_regex(folders, "/[^/]*$", "")
        shielded |= np.asarray(pc.is_in(folders, closed))
    shielded[at[at >= 0]] = False
    return shielded


def _match_content(
    listing: pa.Table, arriving: Mask, stored: pa.Table, displaced: Mask, at: Positions, hasher: Hasher
) -> tuple[Positions, Positions]:
    """Pairs of an arriving file and a displaced stored image with the same bytes."""
    old = np.flatnonzero(displaced)
    if not len(old):
        return old, old
    sizes = listing["size"].to_numpy()
    possible = np.isin(sizes, stored["size"].to_numpy()[old]) | (sizes == UNKNOWN_SIZE)
    new = np.flatnonzero(arriving & possible & pc.is_null(listing["status"]).to_numpy())
    if not len(new):
        return new, new
    digests = pa.concat_arrays([hasher(listing.take(new)), *stored["digest"].take(old).chunks])
    codes = np.asarray(digests.dictionary_encode().indices.fill_null(-1), np.int64)
    new_codes, stored_codes = codes[: len(new)], np.full(len(stored), -2)
    stored_codes[old] = codes[len(new) :]
    in_place = (at[new] >= 0) & (stored_codes[at[new]] == new_codes)
    touched, old = new[in_place], np.setdiff1d(old, at[new[in_place]])
    arrived, left = pair_equal(new_codes[~in_place], stored_codes[old])
    return np.concatenate([touched, new[~in_place][arrived]]), np.concatenate([at[touched], old[left]])


def pair_equal(first: NDArray[np.int64], second: NDArray[np.int64]) -> tuple[Positions, Positions]:
    """The positions of equal keys in two arrays. Among several of one key, the first goes with the first, and so on."""
    codes = np.unique(np.concatenate([first, second]), return_inverse=True)[1]
    return np.intersect1d(_ranked(codes[: len(first)]), _ranked(codes[len(first) :]), return_indices=True)[1:]


def _ranked(codes: Positions) -> Positions:
    """Each code joined with the count of equal codes before it."""
    order = np.argsort(codes, kind="stable")
    ranks = np.empty(len(codes), np.int64)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return codes << 32 | ranks


def _patch(listing: pa.Table, new: Positions, stored: pa.Table, old: Positions, dropped: Positions) -> pa.Table:
    rows = np.concatenate([old, dropped])
    sources = np.concatenate([new, np.full(len(dropped), -1)])
    patch = listing.select(WHEREABOUTS).take(pa.array(sources, mask=sources < 0))
    patch = patch.set_column(WHEREABOUTS.index("size"), "size", stored["size"].take(rows))
    return patch.append_column("place", stored["place"].take(rows))
