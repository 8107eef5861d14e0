"""Searches that take more than one picture's vector: relevance feedback, and a region checked by geometry."""

import logging
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from imshard.errors import ImageError, UsageError
from imshard.images.decode import Picture
from imshard.images.reading import Content, read_members
from imshard.reader.queries import ImageLike, Query
from imshard.reader.search import Search
from imshard.reader.threads import in_parallel, one_thread
from imshard.store.rows import WHEREABOUTS, rows_at

log = logging.getLogger(__name__)

_SAME = 0.9995


@one_thread()
def search_with_feedback(
    search: Search, query: Query | None, like: Sequence[ImageLike], unlike: Sequence[ImageLike], method: str | None
) -> pa.Table:
    """Images like the query and the liked ones, and unlike the others, which are never among the results."""
    from imshard.retrieval import feedback

    index = search.state.index
    names, vectors = search.embedder.embed([query] if query else [])
    liked, unliked = (search.embedder.embed(list(search.embedder.queries(marks)))[1] for marks in (like, unlike))
    vector = vectors[0] if names else None
    if vector is None and not len(liked):
        raise UsageError("Give a picture to search for, or one to like.")
    probes = feedback.probes(vector, liked, unliked)
    found = index.search(
        probes, feedback.pool_size(search.k) + len(unliked), exact=search.exact, allowed=search.allowed
    )
    places, first = np.unique(found.places, return_index=True)
    pool = index.vectors(found.positions.ravel()[first])
    wanted = (pool @ unliked.T).max(axis=1, initial=0) < _SAME
    places, pool = places[wanted], pool[wanted]
    options = {"method": method} if method else {}
    scores = feedback.score_pool(vector, liked, unliked, pool, **options) if len(pool) else np.empty(0, np.float32)
    order = np.argsort(-scores, kind="stable")[: search.k]
    return search.table(names or ["<feedback>"], [(places[order], scores[order])])


@one_thread()
def search_region(search: Search, query: Query, region: str | Sequence[int]) -> pa.Table:
    """Images that hold the region come first, with the `box` where; then those that only look like it."""
    from imshard.retrieval.regions import PICTURE_CANDIDATES, REGION_CANDIDATES, Region, RegionFinder

    state, embedder = search.state, search.embedder
    picture = embedder.picture(query)
    finder = RegionFinder(picture, Region.parse(region if isinstance(region, str) else ",".join(map(str, region))))
    part, whole = embedder.embed_picture(finder.part), embedder.embed_picture(picture)
    alike, around = (
        state.index.search(vector[None], count, exact=search.exact, allowed=search.allowed).places[0]
        for vector, count in ((part, max(search.k, REGION_CANDIDATES)), (whole, PICTURE_CANDIDATES))
    )
    places = np.union1d(alike, around)
    checked = np.union1d(alike[:REGION_CANDIDATES], around)
    rows = rows_at(state.store, state.segments, checked, [*WHEREABOUTS, "digest"])

    def find(candidate: tuple[Content, bytes]) -> tuple[bool, tuple[float, list[int]] | None]:
        content, digest = candidate
        if isinstance(content, ImageError) or xxhash.xxh3_128_digest(content) != digest:
            return False, None
        match = finder.find(Picture(content, max_pixels=embedder.limits.max_pixels))
        return True, match and (match.score, [match.box.x, match.box.y, match.box.width, match.box.height])

    results = list(in_parallel(find, zip(read_members(rows, embedder.limits), rows["digest"].to_pylist(), strict=True)))
    if unread := sum(not read for read, _ in results):
        log.warning(
            "%d of the %d candidates have changed or cannot be read, and were not checked.", unread, len(results)
        )
    matches = {place: match for place, (_, match) in zip(checked.tolist(), results, strict=True) if match}
    scores: NDArray[np.float32] = state.index.vectors(state.index.positions_of(places)) @ part
    scores[places.searchsorted(list(matches))] = [1 + score for score, _ in matches.values()]
    order = np.argsort(-scores, kind="stable")[: search.k]
    boxes = [matches[place][1] if place in matches else None for place in places[order].tolist()]
    table = search.table([query.name], [(places[order], np.float32(0.5) * scores[order])])
    return table.append_column("box", pa.array(boxes, pa.list_(pa.int32())))
