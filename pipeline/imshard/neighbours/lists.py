"""Approximate search: probe the nearest lists, scan their codes, and re-score the best few exactly.

FAISS is called through its pointer interface where the checks in its NumPy wrappers would slow a single query.
"""

# FAISS's type stubs omit its pointer interface.
# mypy: disable-error-code="attr-defined, call-arg"

from bisect import bisect
from collections.abc import Mapping
from functools import lru_cache
from operator import neg
from typing import Any, Self

import faiss
import numpy as np
from faiss import swig_ptr
from numpy.typing import NDArray

from imshard.neighbours import exact, fingerprints, packing
from imshard.neighbours.codec import Codec
from imshard.neighbours.effort import MEASURED_KS, SURE_LISTS, Effort
from imshard.neighbours.rows import Rows, blocks, join, too_many
from imshard.neighbours.selection import Selection

ARRAYS = ("packed", "list_sizes", "row_lists", "fingerprints")
CROWDED_GAP = 0.06  # A query is crowded if its last candidate scores within this many deviations of its k-th.
TIE = 2e-7  # Squared distances that differ by less are equal, to the precision of float16 vectors.


class InvertedLists:
    """The codes of a collection, grouped by list. Searching changes nothing, so threads may share one.

    `packed` may be an array that is read on demand, with `load(starts, stops)` and the memory that fills, `unverified`.
    """

    def __init__(self, codec: Codec, arrays: Mapping[str, NDArray]) -> None:
        self.arrays = {name: arrays[name] for name in ARRAYS}
        self.sizes = np.asarray(self.arrays["list_sizes"])
        self._bounds = packing.bounds(self.sizes, codec.code_bytes)
        self._load = getattr(self.arrays["packed"], "load", None)
        self.codec = codec
        self._crowded_gap = CROWDED_GAP * float(codec.deviations.mean())
        self._scanner = packing.attach(codec.empty_faiss_index(), self.arrays["packed"], self.sizes)
        self._centroids = faiss.downcast_index(self._scanner.quantizer)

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

    def nearest_lists(self, transformed: NDArray, reach: int) -> tuple[NDArray, NDArray]:
        """Inner products with the nearest centroids, and their lists, both (q, reach), nearest first."""
        nearness, lists = _results(len(transformed), reach)
        self._centroids.search_c(len(lists), swig_ptr(transformed), reach, swig_ptr(nearness), swig_ptr(lists))
        return nearness, lists

    def search(
        self, queries: NDArray, vectors: Rows, k: int, effort: Effort, selection: Selection | None = None
    ) -> tuple[NDArray, ...]:
        """Rows and squared distances, both (q, k). At least `effort.crowded.depth` rows must be allowed.

        Among many near copies (blank pages, a burst of shots) the codes cannot tell candidates apart. Such queries
        are searched again, far deeper, which costs much less than making every query deep.
        """
        count, load = len(queries), 4 * queries.shape[1]
        if count == 1 and selection is None and (found := self._search_one(queries, vectors, k, effort)):
            return found
        if too_many(count, load):
            return join(self.search(queries[part], vectors, k, effort, selection) for part in blocks(count, load))
        if count > 1 and (repeats := _repeats(queries)):
            distinct, inverse = repeats
            return tuple(each[inverse] for each in self.search(queries[distinct], vectors, k, effort, selection))
        rows, distances, gaps = self._search(queries, vectors, k, effort, selection)
        (crowded,) = (gaps < self._crowded_gap).nonzero()
        if len(crowded) and effort.crowded.depth > effort.depth:
            crowded = crowded[distances[crowded, -1] > TIE]  # Nothing is nearer than k exact copies.
            if len(crowded):
                deeper = self._search(queries[crowded], vectors, k, effort.crowded, selection)
                rows[crowded], distances[crowded], _ = deeper
        return rows, distances

    def _search_one(self, query: NDArray, vectors: Rows, k: int, effort: Effort) -> tuple[NDArray, ...] | None:
        """The usual steps, decided on plain numbers, since NumPy's calls on tiny arrays are slow beside one scan.

        Gives None if the lists hold too few rows.
        """
        transformed = self.codec.transform(query)
        nearness, lists = self.nearest_lists(transformed, effort.probes)
        values = nearness.tolist()[0]
        sure = min(SURE_LISTS, effort.probes)
        parameters = _unfiltered(bisect(values, -_least_nearness(values[sure - 1], effort.stretch), sure, key=neg))
        scores, candidates = self._scan_lists(transformed, lists, nearness, effort.depth, parameters)
        doubtful = scores.item(max(k, MEASURED_KS[0]) - 1) - self._crowded_gap
        if scores.item(-1) > doubtful:
            scores, candidates = self._scan_lists(transformed, lists, nearness, effort.crowded.depth, parameters)
        if candidates.item(-1) < 0:
            return None
        # Extra candidates that score clearly below the k-th are not worth reading.
        candidates = candidates[:, : bisect(scores[0], self._crowded_gap - doubtful, effort.depth, key=neg)]
        fingerprints.add_own_rows(self.arrays["fingerprints"], query, candidates, None)
        return exact.rescore(query, vectors, k, candidates)

    def _search(
        self, queries: NDArray, vectors: Rows, k: int, effort: Effort, selection: Selection | None
    ) -> tuple[NDArray, ...]:
        """Rows, squared distances, and how far each query's last candidate scored below its k-th."""
        count, load = len(queries), 4 * effort.depth
        if too_many(count, load):
            return join(self._search(queries[part], vectors, k, effort, selection) for part in blocks(count, load))
        transformed = self.codec.transform(queries)
        scores, candidates = self._scan(transformed, effort, selection, effort.probes, count_rows=selection is not None)
        if short := _short(candidates):
            further = self._scan(transformed[short], effort, selection, 4 * effort.probes, count_rows=True)
            scores[short], candidates[short] = further
            if short := _short(candidates):  # FAISS never returns a row whose rounded score is the least possible.
                allowed = None if selection is None else selection.rows
                scores[short], candidates[short] = 0, exact.scan(queries[short], vectors, effort.depth, allowed)[0]
        mask = None if selection is None else selection.mask
        fingerprints.add_own_rows(self.arrays["fingerprints"], queries, candidates, mask)
        return *exact.rescore(queries, vectors, k, candidates), scores[:, max(k, MEASURED_KS[0]) - 1] - scores[:, -1]

    def _scan(
        self, transformed: NDArray, effort: Effort, selection: Selection | None, reach: int, *, count_rows: bool
    ) -> tuple[NDArray, ...]:
        """Scores and rows, both (q, depth), from the `reach` nearest lists.

        With `count_rows`, it probes on until the lists hold enough allowed rows, beyond `reach` if need be.
        """
        count, reach = len(transformed), min(reach, len(self.sizes))
        if too_many(count, 4 * reach):
            parts = (transformed[part] for part in blocks(count, 4 * reach))
            return join(self._scan(part, effort, selection, reach, count_rows=count_rows) for part in parts)
        nearness, lists = self.nearest_lists(transformed, reach)
        skipped = _beyond_stretch(nearness, effort.stretch)
        if count_rows:
            skipped[:, effort.probes :] = True
            skipped, further = self._enough_rows(lists, skipped, effort, selection)
        lists[skipped] = -1
        nearness = np.where(skipped, nearness[:, :1], nearness)  # Far lists would coarsen FAISS's 16-bit scores.
        parameters = _unfiltered(reach) if selection is None else _parameters(reach, selection.selector)
        scores, candidates = self._scan_lists(transformed, lists, nearness, effort.depth, parameters)
        if count_rows and further.any():
            again = self._scan(transformed[further], effort, selection, 8 * reach, count_rows=True)
            scores[further], candidates[further] = again
        return scores, candidates

    def _scan_lists(
        self, transformed: NDArray, lists: NDArray, nearness: NDArray, depth: int, parameters: faiss.SearchParametersIVF
    ) -> tuple[NDArray, NDArray]:
        if self._load:
            probed = np.unique(lists[:, : parameters.nprobe])
            probed = probed[probed >= 0]
            self._load(self._bounds[probed], self._bounds[probed + 1])
        scores, candidates = _results(len(lists), depth)
        pointers = swig_ptr(lists), swig_ptr(nearness), swig_ptr(scores), swig_ptr(candidates)
        self._scanner.search_preassigned_c(len(lists), swig_ptr(transformed), depth, *pointers, False, parameters)
        return scores, candidates

    def _enough_rows(
        self, lists: NDArray, skipped: NDArray, effort: Effort, selection: Selection | None
    ) -> tuple[NDArray, NDArray]:
        """Which of `lists` (q, reach) can still be skipped, and which queries (q,) need lists beyond these."""
        allowed = (self.sizes if selection is None else selection.list_sizes)[lists]
        wanted = np.maximum(allowed.sum(axis=1, where=~skipped), 2 * effort.depth)
        if selection is not None:
            displaced = allowed[:, 0] < self.sizes[lists[:, 0]] * (selection.share / 2)
            wanted[displaced] += effort.displaced_probes * len(selection.mask) // len(self.sizes)
        seen = allowed.cumsum(axis=1)
        further = (seen[:, -1] < wanted) & (lists.shape[1] < len(self.sizes))
        return (allowed == 0) | (seen - allowed >= wanted[:, None]) | further[:, None], further


def _repeats(queries: NDArray) -> tuple[NDArray, NDArray] | None:
    """The distinct queries and the way back, if any repeat. Each of n identical rows would scan all n."""
    whole_rows = queries.view(f"V{queries[0].nbytes}").ravel()
    _, distinct, inverse = np.unique(whole_rows, return_index=True, return_inverse=True)
    return (distinct, inverse) if len(distinct) < len(queries) else None


def _least_nearness(last_sure: Any, stretch: float) -> Any:
    return last_sure * stretch + (1 - stretch)


def _beyond_stretch(nearness: NDArray, stretch: float) -> NDArray:
    beyond = nearness < _least_nearness(nearness[:, :SURE_LISTS][:, -1:], stretch)
    beyond[:, :SURE_LISTS] = False  # Rounding can put an inner product above 1, which would reverse the test.
    return beyond


def _parameters(reach: int, selector: faiss.IDSelector) -> faiss.SearchParametersIVF:
    return faiss.SearchParametersIVF(nprobe=reach, sel=selector)


@lru_cache(maxsize=256)
def _unfiltered(reach: int) -> faiss.SearchParametersIVF:
    return _parameters(reach, packing.NOT_PADDING)


def _results(count: int, depth: int) -> tuple[NDArray, NDArray]:
    return np.empty((count, depth), np.float32), np.empty((count, depth), np.int64)


def _short(candidates: NDArray) -> list[int]:
    return [query for query, last in enumerate(candidates[:, -1].tolist()) if last < 0]
