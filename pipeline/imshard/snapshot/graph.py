"""The neighbour graph of a collection, a part at a time.

A segment's neighbours are found once, when it is new. Reading brings them up to date: images that have gone drop
out, and a later image that chose an earlier one is offered to it in return.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from imshard.errors import StoreError
from imshard.neighbours.rows import blocks
from imshard.snapshot.state import Places, State
from imshard.store.pages import pages_after
from imshard.store.parts import DISTANCES, NEIGHBOURS
from imshard.store.place_sets import PlaceSet


class Graph(NamedTuple):
    """Both are (images, k), nearest first. Where there are fewer than k, the place is -1 and the distance infinite."""

    places: Places
    distances: NDArray[np.float32]
    """1 - cosine."""


def read_graph(state: State) -> Iterator[tuple[State, Graph]]:
    if state.pages and not any(NEIGHBOURS in (*page.parts, *page.other_parts) for page in state.pages):
        raise StoreError("This store has no neighbour graph. Run `imshard index --set outliers.method=neighbours`.")
    if not (tiers := state.manifest.tiers):
        raise state.incomplete("index")
    live = PlaceSet(part.places for part in state.in_parts())
    # The graph is built whole with the index's main tier, so only the images since then have anything to offer.
    since = state.of_pages(pages_after(state.store, state.pages, tiers[0].last_segment))
    later = [part.pages for part in since.in_parts() if part.pages]

    @lru_cache(1)
    def offering(at: int) -> tuple[Places, Graph]:
        part = state.of_pages(later[at])
        return part.places, _stored(part, live)

    for part in state.in_parts():
        graph = _stored(part, live)
        _close_gaps(graph)
        for at in range(len(later)):
            _take_offers(part.places, graph, *offering(at))
        yield part, graph


def _stored(part: State, live: PlaceSet) -> Graph:
    graph = Graph(part.array_part(NEIGHBOURS), part.array_part(DISTANCES).astype(np.float32))
    for block in blocks(*graph.places.shape):
        gone = ~live.has(graph.places[block])
        graph.places[block][gone], graph.distances[block][gone] = -1, np.inf
    return graph


def _close_gaps(graph: Graph) -> None:
    stale = np.flatnonzero((graph.places < 0).any(axis=1))
    order = stale[:, None], np.argsort(graph.distances[stale], axis=1, kind="stable")
    graph.places[stale], graph.distances[stale] = graph.places[order], graph.distances[order]


def _take_offers(own: Places, graph: Graph, offering: Places, theirs: Graph) -> None:
    count = graph.places.shape[1]
    for block in blocks(len(offering), count * count):
        named = theirs.places[block]
        rows, columns = np.nonzero((named >= own[0]) & (named <= own[-1]))
        chosen, choosers = own.searchsorted(named[rows, columns]), offering[block][rows]
        lengths = theirs.distances[block][rows, columns]
        new = (lengths < graph.distances[chosen, -1]) & (graph.places[chosen] != choosers[:, None]).all(axis=1)
        stale = np.unique(chosen[new])
        owners = np.concatenate([np.repeat(stale, count), chosen[new]])
        others = np.concatenate([graph.places[stale].ravel(), choosers[new]])
        lengths = np.concatenate([graph.distances[stale].ravel(), lengths[new]])
        order = np.lexsort((lengths, owners))
        nearest = order[np.searchsorted(owners[order], stale)[:, None] + np.arange(count)]
        graph.places[stale], graph.distances[stale] = others[nearest], lengths[nearest]
