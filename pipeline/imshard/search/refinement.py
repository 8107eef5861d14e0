"""Searches that take more than one picture's vector: relevance feedback, and a region checked by geometry."""

import logging
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard.errors import ImageError
from imshard.images.decode import Picture
from imshard.neighbours.threads import in_parallel, one_thread
from imshard.search import feedback
from imshard.search.ranking import Search
from imshard.search.regions import REGION_CANDIDATES, SURROUNDING_CANDIDATES, Match, Region, RegionFinder
from imshard.snapshot.queries import ImageLike, Query
from imshard.sources.reading import Content, read_again
from imshard.store.rows import WHEREABOUTS

log = logging.getLogger(__name__)


@one_thread()
def search_with_feedback(
    search: Search, query: Query | None, like: Sequence[ImageLike], unlike: Sequence[ImageLike], method: str | None
) -> pa.Table:
    """Images like the query and the liked ones, and unlike the others, which are never among the results."""
    index = search.state.index
    names, vectors = search.embedder.embed([query] if query else [])
    liked, unliked = (search.embedder.embed(list(search.embedder.queries(marks)))[1] for marks in (like, unlike))
    vector = vectors[0] if names else None
    probes = feedback.probes(vector, liked, unliked)
    found = index.search(
        probes, feedback.pool_size(search.k) + len(unliked), exact=search.exact, allowed=search.allowed
    )
    places, first = np.unique(found.places, return_index=True)
    pool = index.vectors(found.positions.ravel()[first])
    wanted = (pool @ unliked.T).max(axis=1, initial=0) < feedback.SAME
    places, pool = places[wanted], pool[wanted]
    scores = feedback.score_pool(vector, liked, unliked, pool, method=method or feedback.DEFAULT_METHOD)
    order = np.argsort(-scores, kind="stable")[: search.k]
    return search.table(names or ["<feedback>"], [(places[order], scores[order])])


@one_thread()
def search_region(search: Search, query: Query, region: str | Sequence[int]) -> pa.Table:
    """Images that hold the region come first, with the `box` where; then those that only look like it."""
    index, embedder = search.state.index, search.embedder
    picture = embedder.picture(query)
    box = Region.parse(region if isinstance(region, str) else ",".join(map(str, region)))
    finder = RegionFinder(picture, box)
    views = [finder.part, *(around.cut(picture) for around in box.surroundings(picture))]
    vectors = np.stack([embedder.embed_picture(view) for view in views])
    found = index.search(vectors, max(search.k, REGION_CANDIDATES), exact=search.exact, allowed=search.allowed)
    nearest, (all_places, first) = found.places, np.unique(found.places, return_index=True)
    checked = np.union1d(nearest[0, :REGION_CANDIDATES], nearest[1:, :SURROUNDING_CANDIDATES])
    matches = _matches(search, finder, checked)
    places = np.union1d(nearest[0], checked)
    scores = index.vectors(found.positions.ravel()[first])[np.isin(all_places, places)] @ vectors[0]
    scores[places.searchsorted(list(matches))] = [1 + match.score for match in matches.values()]
    order = np.argsort(-scores, kind="stable")[: search.k]
    boxes = [list(matches[place].box) if place in matches else None for place in places[order].tolist()]
    table = search.table([query.name], [(places[order], scores[order] / 2)])
    return table.append_column("box", pa.array(boxes, pa.list_(pa.int32())))


def _matches(search: Search, finder: RegionFinder, places: NDArray[np.int64]) -> dict[int, Match]:
    """Open the images at `places` again, and give the match of each that holds the region."""
    limits = search.embedder.limits
    rows = search.state.rows_at(places, [*WHEREABOUTS, "digest"])
    unread = []

    def find(content: Content) -> Match | None:
        if isinstance(content, ImageError):
            unread.append(content)
            return None
        return finder.find(Picture(content, max_pixels=limits.max_pixels))

    found = list(in_parallel(find, read_again(rows, limits)))
    if unread:
        log.warning(
            "%d of the %d candidates have changed or cannot be read, and were not checked.", len(unread), len(found)
        )
    return {place: match for place, match in zip(places.tolist(), found, strict=True) if match}
