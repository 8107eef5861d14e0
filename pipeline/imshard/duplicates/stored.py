"""Groups of duplicates, from the pairs that runs have confirmed and the marks that people have made."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.duplicates.best_copy import COLUMNS
from imshard.duplicates.groups import find_groups
from imshard.duplicates.pairs import NO_PAIRS, Pairs
from imshard.errors import UsageError
from imshard.snapshot.graph import read_graph
from imshard.snapshot.state import State
from imshard.store.annotations import DISTINCT, read_log, say
from imshard.store.files import Store
from imshard.store.lookups import CONTENTS, KINDS
from imshard.store.pages import segments_at
from imshard.store.parts import PAIRS, VERDICTS
from imshard.store.records import File, Manifest, Page
from imshard.store.rows import content_keys, rows_at
from imshard.store.sorted_tables import GREATEST, LEAST, keys_of, read_in_parts, without_pairs

_ROWS_AT_ONCE = 1 << 19


def pairs_in(table: pa.Table) -> Pairs:
    return np.column_stack([table["key"].to_numpy(), table["other"].to_numpy()])


def both_ways(verdicts: pa.Table) -> pa.Table:
    """The verdicts, and then each of them the other way round."""
    turned = verdicts.select(["other", "key", "copy", "other_flaws", "flaws"]).rename_columns(VERDICTS.names)
    return pa.concat_tables([verdicts, turned])


def verdicts_of_format_1(store: Store, file: File) -> pa.Table:
    return both_ways(store.read_table(file).rename_columns(VERDICTS.names).drop_null())


def translate(pairs: Pairs, keys: NDArray[np.int64], values: NDArray[np.int64]) -> Pairs:
    """Replace each key by the value at its first occurrence, and drop pairs with a key that does not occur."""
    found = pc.index_in(pa.array(pairs.ravel()), pa.array(keys)).fill_null(-1).to_numpy().reshape(-1, 2)
    return np.asarray(values[found[(found >= 0).all(axis=1)]])


def images_with_flaws(store: Store, pages: Sequence[Page], places: NDArray[np.int64], verdicts: pa.Table) -> pa.Table:
    """The images at these places, with the flaws that each has beside its copies. Identical files share them."""
    images = rows_at(store, segments_at(store, pages, places), places, COLUMNS)
    for name in ("width", "height"):  # Given vectors have none.
        images = images.set_column(images.column_names.index(name), name, images[name].fill_null(0))
    keys, which = np.unique(content_keys(images), return_inverse=True)
    confirmed = verdicts.filter(np.asarray(verdicts["copy"], bool) & np.isin(verdicts["key"], keys))
    flaws = np.zeros(len(keys), np.int16)
    np.bitwise_or.at(flaws, keys.searchsorted(keys_of(confirmed)), keys_of(confirmed, "flaws"))
    return images.append_column("flaws", pa.array(flaws[which]))


def has_verdicts(manifest: Manifest) -> bool:
    return PAIRS in manifest.lookups or PAIRS in manifest.tables


def duplicate_table(state: State, similar: float | None) -> pa.Table:
    """`group kind id path keep reason spare_bytes`. With `similar`, pairs of at least that cosine join groups too.

    Only the rows of the images that have a copy are read and held.
    """
    if similar is not None and not 0 < similar <= 1:
        raise UsageError(f"The similarity must be above 0 and at most 1, not {similar}.")
    if not state.config["duplicates"]["find"]:
        raise UsageError("This store does not look for duplicates. Run `imshard index --set duplicates.find=true`.")
    if state.pages and state.manifest.kind.has_pictures and not has_verdicts(state.manifest):
        raise state.incomplete("duplicates")
    confirmed, near = _confirmed(state), NO_PAIRS if similar is None else _similar(state, similar)
    places, copied = [near.ravel()], np.unique(keys_of(confirmed))
    for entries in map(
        without_pairs, read_in_parts(state.store, state.lookup(CONTENTS), KINDS[CONTENTS].schema, _ROWS_AT_ONCE)
    ):
        keys = keys_of(entries)
        near_by = copied[
            copied.searchsorted(keys.min(initial=GREATEST)) : copied.searchsorted(keys.max(initial=LEAST), "right")
        ]
        repeated = np.append(keys[1:][keys[1:] == keys[:-1]], near_by)
        places.append(keys_of(entries, "place")[np.isin(keys, repeated)])
    wanted = np.unique(np.concatenate(places))
    images = images_with_flaws(state.store, state.pages, wanted, confirmed)
    ids, apart = (
        keys_of(images, "id"),
        read_log(state.store, DISTINCT).select(["id", "other"]).rename_columns(["key", "other"]),
    )
    copies = translate(
        pairs_in(confirmed.filter(pc.less(confirmed["key"], confirmed["other"]))), content_keys(images), ids
    )
    return find_groups(images, copies, apart=pairs_in(apart), similar=ids[wanted.searchsorted(near)])


def _confirmed(state: State) -> pa.Table:
    manifest, store = state.manifest, state.store
    tables = manifest.lookups[PAIRS].tables if PAIRS in manifest.lookups else []
    parts = [verdicts_of_format_1(store, manifest.tables[PAIRS])] if PAIRS in manifest.tables else []
    verdicts = chain(parts, map(without_pairs, read_in_parts(store, tables, VERDICTS, _ROWS_AT_ONCE)))
    return pa.concat_tables([VERDICTS.empty_table(), *(each.filter(each["copy"]) for each in verdicts)])


def _similar(state: State, cosine: float) -> Pairs:
    pairs = [NO_PAIRS]
    for part, graph in read_graph(state) if state.pages else ():
        rows, columns = np.nonzero(graph.distances <= 1 - cosine)
        pairs.append(np.column_stack([part.places[rows], graph.places[rows, columns]]))
    return np.concatenate(pairs)


def crossing(groups: pa.Table, inside: Iterable[pa.ChunkedArray]) -> pa.Table:
    """The groups with images both among the ids `inside` and not, with a column `inside` that says which."""
    within, numbers = np.zeros(len(groups), bool), groups["group"].to_numpy()
    for ids in inside:
        within |= np.asarray(pc.is_in(groups["id"], ids), bool)
    both = np.isin(numbers, np.intersect1d(numbers[within], numbers[~within]))
    return groups.append_column("inside", pa.array(within)).filter(both)


def mark_distinct(state: State, places: NDArray[np.int64]) -> None:
    """Record that the first image is not a duplicate of any of the others."""
    first, *others = state.names_at(places)[0]
    if first in others or not others:
        raise UsageError("Name two different images.")
    say(state.store, DISTINCT, pa.table({"id": [first] * len(others), "other": others}))
