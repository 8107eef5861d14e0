"""The neighbour graph of a whole collection.

A segment's neighbours are found once, when it is new. Reading brings them up to date: images that have gone drop
out, and a later image that chose an earlier one is offered to it in return.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from imshard.errors import StoreError
from imshard.neighbours.rows import blocks
from imshard.snapshot.state import State
from imshard.store.parts import DISTANCES, NEIGHBOURS
from imshard.store.rows import split_places


class Graph(NamedTuple):
    """Both are (images, k), nearest first. Where there are fewer than k, the row is -1 and the distance infinite."""

    rows: NDArray[np.int32]
    distances: NDArray[np.float32]
    """1 - cosine."""


def read_graph(state: State) -> Graph:
    if state.segments and not any(NEIGHBOURS in segment.arrays for segment in state.segments):
        raise StoreError("This store has no neighbour graph. Run `imshard index --set outliers.method=neighbours`.")
    if not state.manifest.tiers:
        raise state.incomplete("index")
    rows = _rows_of(state, state.array_part(NEIGHBOURS))
    distances = state.array_part(DISTANCES).astype(np.float32)
    distances[rows < 0] = np.inf
    # The graph is built whole with the index's main tier, so only the images since then have anything to offer.
    since = sum(each.indexed for each in state.segments if each.number <= state.manifest.tiers[0].last_segment)
    choosers, columns = np.nonzero(distances[since:] < distances[rows[since:]].max(axis=2))
    choosers += since
    chosen = rows[choosers, columns]
    unreturned = (rows[chosen] != choosers[:, None]).all(axis=1)
    stale = np.union1d(chosen[unreturned], np.flatnonzero((rows < 0).any(axis=1)))
    count = rows.shape[1]
    owners = np.concatenate([np.repeat(stale, count), chosen[unreturned]])
    others = np.concatenate([rows[stale].ravel(), choosers[unreturned]])
    lengths = np.concatenate([distances[stale].ravel(), distances[choosers, columns][unreturned]])
    order = np.lexsort((lengths, owners))
    nearest = order[np.searchsorted(owners[order], stale)[:, None] + np.arange(count)]
    rows[stale], distances[stale] = others[nearest], lengths[nearest]
    return Graph(rows, distances)


def _rows_of(state: State, places: NDArray[np.int64]) -> NDArray[np.int32]:
    """Each place's row among the indexed images, or -1, by two look-ups instead of a search."""
    slots = np.zeros(state.manifest.next_segment + 1, np.int64)
    slots[[segment.number for segment in state.segments]] = [segment.slots for segment in state.segments]
    starts = np.cumsum(slots) - slots
    rows = np.full(slots.sum() + 1, -1, np.int32)
    numbers, offsets = split_places(state.places)
    rows[starts[numbers] + offsets] = np.arange(len(numbers))
    found = np.empty(places.shape, np.int32)
    for block in blocks(*places.shape):
        numbers, offsets = split_places(places[block])  # Padding is -1, which lands on the last, empty segment.
        found[block] = rows[np.where(offsets < slots[numbers], starts[numbers] + offsets, -1)]
    return found
