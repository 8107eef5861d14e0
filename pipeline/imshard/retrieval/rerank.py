"""Re-order a query's candidates by how their neighbourhoods agree with the query's."""

import numpy as np
from numpy.typing import NDArray


def candidate_count(k: int) -> int:
    """How many candidates `rerank` should see for `k` results."""
    return max(200, 2 * k)


def rerank(query: NDArray[np.float32], candidates: NDArray[np.float32]) -> NDArray[np.float32]:
    """Score (m, d) unit candidates, sorted by falling cosine, for a (d,) unit query. Scores are at most 1."""
    cosines = np.minimum(candidates @ query, 1)
    if len(candidates) < 20:
        return cosines
    points = np.vstack([query, candidates])
    links = points @ points.T
    links[links < np.partition(links, -8, axis=1)[:, -8, None]] = 0
    smoothed = links**3 @ points
    smoothed /= np.linalg.norm(smoothed, axis=1, keepdims=True)
    trust = np.maximum(cosines, 0) ** 4
    return np.minimum(trust * cosines + (1 - trust) * (smoothed[1:] @ smoothed[0]), 1)
