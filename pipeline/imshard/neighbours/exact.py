"""True distances to stored vectors: over all rows, or over each query's candidates.

Rows are ranked by squared distance, which for unit vectors is 2 - 2 * inner product. Rounding to float16 changes a
row's length, so by inner product a near copy could outrank the row itself. By distance it cannot.
"""

# FAISS's type stubs omit its pointer interface.
# mypy: disable-error-code="attr-defined"

import faiss
import numpy as np
from faiss import swig_ptr
from numpy.typing import NDArray

from imshard.neighbours.rows import Rows, blocks, gather, join, too_many, widen


def scan(queries: NDArray, vectors: Rows, k: int, rows: NDArray | None = None) -> tuple[NDArray, ...]:
    """The nearest `k` of `rows` (default: all), as int64 rows and float32 squared distances, both (q, k)."""
    if too_many(len(queries), k):
        return join(scan(queries[part], vectors, k, rows) for part in blocks(len(queries), k))
    best = faiss.ResultHeap(len(queries), k)
    for block in blocks(vectors.shape[0] if rows is None else len(rows), vectors.shape[1]):
        stored = widen(vectors[block]) if rows is None else gather(vectors, rows[block])
        distances, found = faiss.knn(queries, stored, min(k, len(stored)))
        best.add_result(distances, found + block.start)
    best.finalize()
    return best.I if rows is None else rows[best.I], best.D


def rescore(queries: NDArray, vectors: Rows, k: int, candidates: NDArray) -> tuple[NDArray, ...]:
    """Like `scan`, over each query's own rows. `candidates` is int64 (q, depth), with depth >= k."""
    (count, depth), width = candidates.shape, queries.shape[1]
    load = 8 * depth * width  # Small blocks, as the rows are written and at once read again.
    if too_many(count, load):
        return join(rescore(queries[part], vectors, k, candidates[part]) for part in blocks(count, load))
    rows = candidates.ravel()
    stored, places = gather(vectors, rows), np.arange(len(rows))
    distances, found = np.empty((count, k), np.float32), np.empty((count, k), np.int64)
    inputs = swig_ptr(queries), swig_ptr(stored), swig_ptr(places)
    outputs = swig_ptr(distances), swig_ptr(found)
    faiss.knn_L2sqr_by_idx(*inputs, width, count, len(rows), depth, k, *outputs, depth)
    return rows[found], distances
