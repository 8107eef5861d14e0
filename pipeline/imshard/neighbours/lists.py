"""Approximate search: probe the nearest lists, scan their codes, and re-score the best few exactly."""

from collections.abc import Mapping
from typing import Self

import faiss
import numpy as np
from faiss import swig_ptr
from numpy.typing import NDArray

from imshard.neighbours import exact, fingerprints, packing
from imshard.neighbours.codec import Codec
from imshard.neighbours.effort import MEASURED_KS, Effort
from imshard.neighbours.rows import Rows, blocks, join, too_many
from imshard.neighbours.selection import Selection

ARRAYS = ("packed", "list_sizes", "row_lists", "fingerprints")
CROWDED_GAP = 0.1  # A query is crowded if its last candidate scores within this many deviations of its k-th.
TIE = 2e-6  # Squared distances that differ by less are equal, to the precision of the arithmetic.


class InvertedLists:
    """The codes of a collection, grouped by list. Searching changes nothing, so threads may share one."""

    def __init__(self, codec: Codec, arrays: Mapping[str, NDArray]) -> None:
        self.arrays = {name: np.asarray(arrays[name]) for name in ARRAYS}
        self.sizes = self.arrays["list_sizes"]
        self._crowded_gap = CROWDED_GAP * float(codec.deviations.mean())
        self._transform = codec.transform
        self._scanner = codec.empty_faiss_index()
        packing.attach(self._scanner, self.arrays["packed"], self.sizes)
        self._transform_and_scan = faiss.IndexPreTransform(self._transform, self._scanner)

    @classmethod
    def merge(cls, codec: Codec, encoded: Mapping[str, NDArray]) -> Self:
        lists = np.asarray(encoded["lists"])
        sizes = np.bincount(lists, minlength=len(codec.centroids))
        table = fingerprints.make_table(encoded["fingerprints"])
        packed = packing.pack(lists, encoded["codes"], sizes)
        return cls(codec, dict(zip(ARRAYS, (packed, sizes, lists, table), strict=True)))

    def allowed_sizes(self, mask: NDArray) -> NDArray:
        """How many rows of each list `mask` allows. It counts whichever side is smaller."""
        if 2 * np.count_nonzero(mask) > len(mask):
            return self.sizes - self.allowed_sizes(~mask)
        return np.bincount(self.arrays["row_lists"][mask], minlength=len(self.sizes))

    def nearest_lists(self, queries: NDArray, count: int) -> NDArray:
        """int64 (q, count), nearest first."""
        return self._scanner.quantizer.search(self._transform.apply(queries), count)[1]

    def search(
        self, queries: NDArray, vectors: Rows, k: int, effort: Effort, selection: Selection | None = None
    ) -> tuple[NDArray, NDArray]:
        """Rows and squared distances, both (q, k). At least MAX_DEPTH and `effort.depth` rows must be allowed.

        Among many near copies (blank pages, a burst of shots) the codes cannot tell candidates apart. Such queries
        are searched again, far deeper, which costs much less than making every query deep.
        """
        rows, distances, gaps = self._search(queries, vectors, k, effort, selection)
        (crowded,) = (gaps < self._crowded_gap).nonzero()
        if len(crowded) and effort.crowded.depth > effort.depth:
            crowded = crowded[distances[crowded, -1] > TIE]  # Nothing is nearer than k exact copies.
            if len(crowded):
                rows[crowded], distances[crowded], _ = self._search(
                    queries[crowded], vectors, k, effort.crowded, selection
                )
        return rows, distances

    def _search(
        self, queries: NDArray, vectors: Rows, k: int, effort: Effort, selection: Selection | None
    ) -> tuple[NDArray, ...]:
        """Rows, squared distances, and how far each query's last candidate scored below its k-th."""
        count, load = len(queries), 4 * (queries.shape[1] + effort.depth + effort.probes)
        if too_many(count, load):
            return join(self._search(queries[part], vectors, k, effort, selection) for part in blocks(count, load))
        if selection is None:
            scores, candidates = _results(count, effort.depth)
            outputs = swig_ptr(scores), swig_ptr(candidates)
            self._transform_and_scan.search_c(count, swig_ptr(queries), effort.depth, *outputs, effort.unfiltered)
        else:
            scores, candidates = self._scan_enough(queries, effort, selection, effort.probes)
        if len(short := _short(candidates)):
            scores[short], candidates[short] = self._scan_enough(queries[short], effort, selection, 4 * effort.probes)
            if len(short := _short(candidates)):  # FAISS never returns a row whose rounded score is the least possible.
                allowed = None if selection is None else selection.rows
                candidates[short] = exact.scan(queries[short], vectors, effort.depth, allowed)[0]
                scores[short] = 0
        mask = None if selection is None else selection.mask
        fingerprints.add_own_rows(self.arrays["fingerprints"], queries, candidates, mask)
        return *exact.rescore(queries, vectors, k, candidates), scores[:, max(k, MEASURED_KS[0]) - 1] - scores[:, -1]

    def _scan_enough(
        self, queries: NDArray, effort: Effort, selection: Selection | None, reach: int
    ) -> tuple[NDArray, ...]:
        """Probe lists, nearest first, and past `effort.probes` until they hold enough allowed rows.

        Only the `reach` nearest lists are considered at first. Queries that need more try again with a longer reach.
        """
        count, reach = len(queries), min(reach, len(self.sizes))
        if too_many(count, 4 * reach):
            return join(self._scan_enough(queries[part], effort, selection, reach) for part in blocks(count, 4 * reach))
        transformed = self._transform.apply(queries)
        nearness, lists = self._scanner.quantizer.search(transformed, reach)
        allowed = (self.sizes if selection is None else selection.list_sizes)[lists]
        seen = allowed.cumsum(axis=1)
        wanted = np.maximum(seen[:, effort.probes - 1], 2 * effort.depth)
        if selection is not None:
            displaced = allowed[:, 0] < self.sizes[lists[:, 0]] * (selection.share / 2)
            wanted[displaced] += effort.displaced_probes * len(selection.mask) // len(self.sizes)
        further = (seen[:, -1] < wanted) & (reach < len(self.sizes))
        lists[(allowed == 0) | (seen - allowed >= wanted[:, None]) | further[:, None]] = -1
        scores, candidates = _results(count, effort.depth)
        selector = packing.NOT_PADDING if selection is None else selection.selector
        parameters = faiss.SearchParametersIVF(nprobe=reach, sel=selector)
        pointers = map(swig_ptr, (lists, nearness, scores, candidates))
        self._scanner.search_preassigned_c(count, swig_ptr(transformed), effort.depth, *pointers, False, parameters)
        if further.any():
            scores[further], candidates[further] = self._scan_enough(queries[further], effort, selection, 8 * reach)
        return scores, candidates


def _results(count: int, depth: int) -> tuple[NDArray, NDArray]:
    return np.empty((count, depth), np.float32), np.empty((count, depth), np.int64)


def _short(candidates: NDArray) -> NDArray:
    return (candidates[:, -1] < 0).nonzero()[0]
