"""Relevance feedback: score candidates from a query and from images marked as liked or unliked.

All vectors are float32 rows of unit length. `query` is (d,) or None; `liked` and `unliked` are (n, d), with n >= 0.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from imshard.config.checking import nearest
from imshard.errors import UsageError
from imshard.learn.supervised.weighted_svm import fit_weighted_machine
from imshard.neighbours.rows import unit_rows

Floats = NDArray[np.float32]

DEFAULT_METHOD = "svm"
SAME = 0.9995  # The cosine from which a candidate is taken for a marked image.
_MIN_POOL = 600  # Candidates for each probe. A wider pool lets feedback remove more errors.
_REPULSION = 0.15  # Weight of the unlikes in a moved query: small, since they do not say what is wanted.
_ROWS_AT_ONCE = 1024

_LINKS, _SMOOTHING_STEPS = 14, 3  # Neighbours and rounds, over which a mark speaks for the images around it.
_OWN_SHARE = 0.1  # What is left of a point itself, which keeps the order within a tight cluster.
_POINTS_PER_LINK = 10  # A small pool gets fewer links, or they would join unlike images.
_LINK_POWER = 3  # Of a link's cosine, so that the closest count most.
_GRAPH_SIZE, _GRAPH_LINKS = 800, 8  # Candidates that marks spread over, and links of each: the solve is cubic.
_ONE_WAY, _FLOW = 0.25, 0.85  # A link that runs one way counts less, and each step passes on a share.
_UNLIKED_VALUE = -0.5  # What an unlike spreads, where a like spreads 1.

_PSEUDO_LIKED, _POOL_PER_LIKED = 10, 20  # Only the very best candidates, and fewer of a small pool, pass for liked.
_PSEUDO_UNLIKED = 200  # About this many of the far half pass for unliked, which keeps the solves small.
_COST, _PSEUDO_COST = 1.5, 0.5  # Of an error on a mark, and on a pseudo-label, which is less sure.

_FAR_GAUSSIANS, _MIXTURE_STEPS = 10, 3  # Gaussians for the far half, and rounds: few, as each search fits its own.
_NARROWING = 1.5  # The pool's spread over a Gaussian's variance, since each covers only a part of it.
_ANCHOR = 20  # How many candidates it takes to move a Gaussian halfway from its seed.


def pool_size(k: int) -> int:
    """How many candidates to fetch with each probe, for `k` results."""
    return max(_MIN_POOL, 2 * k)


def probes(query: Floats | None, liked: Floats, unliked: Floats) -> Floats:
    """The (p, d) vectors whose nearest images make the pool: the moved query, and the like that it serves worst."""
    wanted = _wanted(query, liked)
    moved = _moved(wanted, unliked)
    return np.vstack([moved, liked[np.argsort(liked @ moved)[:1]]])


def score_pool(
    query: Floats | None, liked: Floats, unliked: Floats, pool: Floats, *, method: str = DEFAULT_METHOD
) -> Floats:
    """Score (m, d) candidates from -1 to 1, higher for the more relevant. `method` is one of METHODS."""
    if method not in METHODS:
        raise UsageError(f"Unknown feedback method '{method}'. {nearest(method, METHODS)}")
    wanted = _wanted(query, liked)
    if len(pool) < 2:  # Nothing to learn from: the pool is ranked by distance alone.
        return pool @ _moved(wanted, unliked)
    # Without the push, smoothing could draw an ambiguous query in among what was unliked.
    pushed = unit_rows(wanted - _REPULSION * _mean(unliked))
    points = _smoothed(np.vstack([pushed, unliked, pool]))
    scores = METHODS[method](*np.split(points, np.cumsum([len(wanted), len(unliked)])))
    best = np.argsort(-scores, kind="stable")[:_GRAPH_SIZE]
    scores[best] += _spread_marks(wanted, unliked, pool[best])
    return scores * np.float32(0.5)


def _movement(wanted: Floats, unliked: Floats, pool: Floats) -> Floats:
    """Rocchio: the cosine with a query moved towards the likes and away from the unlikes."""
    return pool @ _moved(wanted, unliked)


def _svm(wanted: Floats, unliked: Floats, pool: Floats) -> Floats:
    """An RBF support vector machine on the marks, and on pseudo-labels for the two ends of the pool.

    A pseudo-label counts by its fuzzy membership: from nothing in the middle of the pool to most at its ends.
    """
    rough = _movement(wanted, unliked, pool)
    order = np.argsort(-rough, kind="stable")
    half = len(pool) // 2
    best = order[: min(_PSEUDO_LIKED, len(pool) // _POOL_PER_LIKED)]
    worst = order[half:][:: max(1, half // _PSEUDO_UNLIKED)]
    ends = np.concatenate([best, worst])
    membership = np.abs(np.linspace(1, -1, len(pool))[np.argsort(order)[ends]])
    examples = np.vstack([wanted, unliked, pool[ends]])
    sides = np.repeat([1.0, -1.0, 1.0, -1.0], [len(wanted), len(unliked), len(best), len(worst)])
    costs = np.concatenate([np.full(len(wanted) + len(unliked), _COST), _PSEUDO_COST * membership + 1e-6])
    return _squashed(fit_weighted_machine(examples, sides, costs, gamma=1 / _spread(examples))(pool))


def _mixture(wanted: Floats, unliked: Floats, pool: Floats) -> Floats:
    """The odds under a mixture of round Gaussians: one for each mark, and a few for the far half of the pool.

    Expectation-maximisation draws each mean towards the candidates that it explains; its seed anchors it.
    """
    far = np.argsort(_movement(wanted, unliked, pool), kind="stable")[: len(pool) // 2]
    seeds = np.vstack([wanted, unliked, pool[far[:: max(1, len(far) // _FAR_GAUSSIANS)]]])
    means, variance = seeds, _spread(pool) / _NARROWING
    for _ in range(_MIXTURE_STEPS):
        densities = (pool @ means.T - (means**2).sum(axis=1) / 2) / variance
        shares = np.exp(densities - np.logaddexp.reduce(densities, axis=1, keepdims=True))
        means = (seeds * _ANCHOR + shares.T @ pool) / (_ANCHOR + shares.sum(axis=0))[:, None]
    relevant, other = (np.logaddexp.reduce(side, axis=1) for side in np.split(densities, [len(wanted)], axis=1))
    return _squashed(relevant - other)


METHODS: dict[str, Callable[[Floats, Floats, Floats], Floats]] = {
    "movement": _movement,
    "svm": _svm,
    "mixture": _mixture,
}


def _wanted(query: Floats | None, liked: Floats) -> Floats:
    if query is None and not len(liked):
        raise UsageError("Give a picture to search for, or one to like.")
    return liked if query is None else np.vstack([query, liked])


def _moved(wanted: Floats, unliked: Floats) -> Floats:
    return unit_rows(_mean(wanted) - _REPULSION * _mean(unliked))


def _mean(rows: Floats) -> Floats:
    return rows.sum(axis=0) / max(1, len(rows))


def _spread_marks(wanted: Floats, unliked: Floats, pool: Floats) -> Floats:
    """From -1 to 1, what reaches each candidate when the marks diffuse over the graph of nearest neighbours.

    It follows chains of close images, which a smooth boundary cuts across. The sources are scaled so that every mark
    keeps its own value, or a crowd of alike marks would outvote a lone one.
    """
    marks = np.vstack([wanted, unliked])
    values = np.repeat(np.array([1, _UNLIKED_VALUE], np.float32), [len(wanted), len(unliked)])
    to_marks = pool @ marks.T
    free = to_marks.max(axis=1) < SAME
    points = np.vstack([marks, pool[free]])
    links, closeness = _links(points, _GRAPH_LINKS + 1)
    graph = np.zeros((len(points), len(points)), np.float32)
    np.put_along_axis(graph, links, closeness, axis=1)
    np.fill_diagonal(graph, 0)
    graph = np.maximum(np.minimum(graph, graph.T), _ONE_WAY * (graph + graph.T))
    scale = 1 / np.sqrt(graph.sum(axis=1) + np.float32(1e-9))
    identity = np.eye(len(points), dtype=np.float32)
    reach = np.linalg.solve(identity - _FLOW * scale[:, None] * graph * scale, identity[:, : len(marks)])
    spread = values[to_marks.argmax(axis=1)]
    spread[free] = reach[len(marks) :] @ np.linalg.solve(reach[: len(marks)], values)
    return spread.clip(-1, 1)


def _links(points: Floats, count: int) -> tuple[NDArray[np.intp], Floats]:
    """Each point's nearest, itself among them, and the weights of those links. A small pool gets fewer than `count`."""
    count = min(count, 1 + len(points) // _POINTS_PER_LINK)
    blocks = np.array_split(points, -(-len(points) // _ROWS_AT_ONCE))
    links = np.vstack([np.argpartition(block @ points.T, -count, axis=1)[:, -count:].copy() for block in blocks])
    return links, (points[links] @ points[..., None])[..., 0].clip(min=0) ** _LINK_POWER


def _smoothed(points: Floats) -> Floats:
    """Draw each point towards its nearest, so that a mark speaks for the images around it."""
    links, weights = _links(points, _LINKS)
    smooth = points
    for _ in range(_SMOOTHING_STEPS):
        smooth = unit_rows((weights[:, None] @ smooth[links])[:, 0])
    return unit_rows(smooth + _OWN_SHARE * points)


def _spread(points: Floats) -> float:
    """The mean cosine distance between points, which sets every scale, however narrow the collection."""
    return max(1 - float((points.mean(axis=0) ** 2).sum()), 1e-4)


def _squashed(scores: NDArray[np.floating]) -> Floats:
    return (scores / (1 + np.abs(scores))).astype(np.float32)
