"""Re-order a query's candidates by how well their neighbourhoods agree with the query's.

Each candidate is replaced by a weighted mean of its nearest fellow candidates, and the query by a mean of those
means: database augmentation and query expansion, done on the candidates alone so that nothing stored goes stale.
"""

import numpy as np
from numpy.typing import NDArray

from imshard.neighbours.rows import unit_rows

Floats = NDArray[np.float32]

POOL = 400  # Only this many candidates are re-ordered, so asking for more results does not change the first ones.
NEIGHBOURS, EXPANSION = 10, 16  # Fellows averaged into each candidate, and means averaged into the query.
FULL_POOL = 200  # With fewer candidates, groups of similar images are small too, and neighbourhoods shrink to match.
OWN_SHARE = 0.2  # The weight of the plain cosine in the new order.
SAME, COPY = 0.999, 0.9  # Cosines of the query itself and of a near copy, which no neighbourhood should displace.
SAFE_PLACES = (2, 5, 8, 9)  # The furthest that the runners-up by cosine can fall. One may be the only true match.
_ONE_WAY = 0.7  # Weight of a link that is not returned, since those that run both ways are surer.
_COMMON_SHARE = 0.5  # Of the candidates' mean, taken from the query: what all share says nothing about their order.


def candidate_count(k: int) -> int:
    """How many candidates `rerank` should see for `k` results."""
    return max(POOL, k)


def rerank(query: Floats, candidates: Floats) -> Floats:
    """Score (m, d) unit candidates, sorted by falling cosine, for a (d,) unit query. Higher is closer; at most 1.

    The query itself, its near copies, its nearest other image and whatever is past the pool keep their cosines. Each
    of the rest scores its own merit, on the scale that their cosines span, so that it reads as a cosine does.
    """
    cosines = np.minimum(candidates @ query, 1)
    pool = min(len(candidates), POOL)
    fixed = max(np.count_nonzero(cosines > SAME) + 1, np.count_nonzero(cosines > COPY))
    if pool < fixed + 2:
        return cosines
    stored = cosines[0] > SAME  # The query then counts once, so that it is treated as one from outside would be.
    points = candidates[:pool] if stored else np.vstack([query, candidates[:pool]])
    merit = (1 - OWN_SHARE) * _agreement(points)[-pool:] + OWN_SHARE * cosines[:pool]
    merit, moving = _guarded(merit[fixed:]), cosines[fixed:pool]
    moving[:] = np.interp(merit, (merit.min(), merit.max()), (moving.min(), moving.max()))
    return cosines


def _agreement(points: Floats) -> Floats:
    """The cosine between each point's neighbourhood and that of the first point."""
    reach = min(1, (len(points) / FULL_POOL) ** 0.5)
    rows, columns, closeness = _nearest(points @ points.T, int(NEIGHBOURS * reach))
    weights = np.zeros((len(points), len(points)), np.float32)
    weights[rows, columns] = np.sqrt(closeness)
    weights[rows, columns] *= np.where(weights[columns, rows] > 0, 1, _ONE_WAY)
    means = unit_rows(weights @ points)
    _, columns, closeness = _nearest((means @ means[0])[None], int(EXPANSION * reach))
    expanded = unit_rows(closeness @ means[columns])
    return means @ unit_rows(expanded - _COMMON_SHARE * means.mean(axis=0))


def _nearest(cosines: Floats, count: int) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """Where each row's `count` largest cosines are, and their closeness: 1 at cosine 1, and 0 at the next largest."""
    edges = np.sort(cosines, axis=1)[:, -count - 1] - np.float32(1e-5)  # Ties keep some weight.
    rows, columns = np.divmod(np.flatnonzero(cosines > edges[:, None]), cosines.shape[1])
    closeness = (cosines[rows, columns] - edges[rows]) / np.maximum(1 - edges[rows], 1e-5)
    return rows, columns, closeness.astype(np.float32, copy=False)


def _guarded(merit: Floats) -> Floats:
    """Raise the merit of each runner-up by cosine, where that is needed for it to hold its safe place."""
    for candidate, place in enumerate(SAFE_PLACES[: len(merit)]):
        if len(rivals := np.sort(np.delete(merit, candidate))) >= place:
            merit[candidate] = max(merit[candidate], rivals[-place])
    return merit
