"""Groups of duplicates, from the pairs that runs have confirmed and the marks that people have made."""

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
from imshard.store.parts import PAIRS, VERDICTS
from imshard.store.records import Manifest
from imshard.store.rows import content_keys


def read_verdicts(store: Store, manifest: Manifest) -> pa.Table:
    return store.read_table(manifest.tables[PAIRS]) if PAIRS in manifest.tables else VERDICTS.empty_table()


def pairs_in(table: pa.Table) -> Pairs:
    return np.column_stack([table["first"].to_numpy(), table["second"].to_numpy()])


def among(values: NDArray[np.int64], many: NDArray[np.int64]) -> NDArray[np.bool_]:
    """`np.isin`, without sorting the `many`."""
    return np.isin(values, many[_holding(many, values)])


def _holding(many: NDArray[np.int64], values: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.flatnonzero(pc.is_in(pa.array(many), pa.array(values.ravel())))


def translate(pairs: Pairs, keys: NDArray[np.int64], values: NDArray[np.int64]) -> Pairs:
    """Replace each key by the value at its first occurrence, and drop pairs with a key that does not occur."""
    if not len(pairs):
        return pairs
    wanted = _holding(keys, pairs)
    found = pc.index_in(pa.array(pairs.ravel()), pa.array(keys[wanted])).fill_null(-1).to_numpy().reshape(-1, 2)
    return values[wanted[found[(found >= 0).all(axis=1)]]]


def images_and_copies(state: State, verdicts: pa.Table) -> tuple[pa.Table, Pairs]:
    """Every image, with the flaws that it has beside copies that are still stored, and the ids of those pairs."""
    images = state.rows(COLUMNS)
    for name in ("width", "height"):  # Given vectors have none.
        images = images.set_column(images.column_names.index(name), name, images[name].fill_null(0))
    keys, confirmed = content_keys(images), verdicts.filter(verdicts["copy"])
    confirmed = confirmed.filter(among(pairs_in(confirmed), keys).all(axis=1))
    rows = translate(pairs_in(confirmed), keys, np.arange(len(keys)))
    flaws = np.zeros(len(keys), np.int16)
    np.bitwise_or.at(flaws, rows, np.column_stack([confirmed["first_flaws"], confirmed["second_flaws"]]))
    # Identical files share what was found of the first of them.
    flawed = np.flatnonzero(flaws)
    flaws = pa.array(flaws[flawed]).take(pc.index_in(pa.array(keys), pa.array(keys[flawed]))).fill_null(0)
    return images.append_column("flaws", flaws), images["id"].to_numpy()[rows]


def duplicate_table(state: State, similar: float | None) -> pa.Table:
    """`group kind id path keep reason spare_bytes`. With `similar`, pairs of at least that cosine join groups too."""
    if similar is not None and not 0 < similar <= 1:
        raise UsageError(f"The similarity must be above 0 and at most 1, not {similar}.")
    if not state.config["duplicates"]["find"]:
        raise UsageError("This store does not look for duplicates. Run `imshard index --set duplicates.find=true`.")
    if state.segments and state.manifest.kind.has_pictures and PAIRS not in state.manifest.tables:
        raise state.incomplete("duplicates")
    images, copies = images_and_copies(state, read_verdicts(state.store, state.manifest))
    near = NO_PAIRS
    if similar is not None and state.segments:
        graph = read_graph(state)
        rows, columns = np.nonzero(graph.distances <= 1 - similar)
        near = images["id"].to_numpy()[np.column_stack([rows, graph.rows[rows, columns]])]
    apart = read_log(state.store, DISTINCT).select(["id", "other"]).rename_columns(["first", "second"])
    return find_groups(images, copies, apart=pairs_in(apart), similar=near)


def crossing(groups: pa.Table, inside: pa.ChunkedArray) -> pa.Table:
    """The groups with images both among the ids `inside` and not, with a column `inside` that says which."""
    within, numbers = np.asarray(pc.is_in(groups["id"], inside)), groups["group"].to_numpy()
    both = np.isin(numbers, np.intersect1d(numbers[within], numbers[~within]))
    return groups.append_column("inside", pa.array(within)).filter(both)


def mark_distinct(state: State, places: NDArray[np.int64]) -> None:
    """Record that the first image is not a duplicate of any of the others."""
    first, *others = state.names_at(places)[0]
    if first in others or not others:
        raise UsageError("Name two different images.")
    say(state.store, DISTINCT, pa.table({"id": [first] * len(others), "other": others}))
