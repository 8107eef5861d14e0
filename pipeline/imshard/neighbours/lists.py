"""Approximate search: probe the nearest lists, scan their codes, and re-score the best few exactly."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import faiss
import numpy as np
from faiss import swig_ptr
from numpy.typing import NDArray

from imshard.neighbours import exact, fingerprints, packing
from imshard.neighbours.codec import Codec
from imshard.neighbours.rows import Rows, blocks, in_blocks
from imshard.neighbours.selection import Selection

TUNED_K = 10
NOT_PADDING = faiss.IDSelectorRange(0, 2**62)
ARRAYS = ("packed", "list_sizes", "row_lists", "fingerprints")
FILTER_BOOST = 2  # A filter can leave only distant rows, which lists and codes both rank less well.


@dataclass(frozen=True)
class Effort:
    """How many lists a query probes, and how many candidates it re-scores."""

    probes: int
    depth: int

    def for_k(self, k: int) -> "Effort":
        """Scale an effort that was tuned for ten neighbours, so that `k` have about the same recall."""
        if k <= TUNED_K:
            return self
        ratio = k / TUNED_K
        return Effort(round(self.probes * ratio**0.35), k + round((self.depth - TUNED_K) * ratio**0.75))

    @cached_property
    def unfiltered(self) -> faiss.SearchParametersIVF:
        return faiss.SearchParametersIVF(nprobe=self.probes, sel=NOT_PADDING)


class InvertedLists:
    """The codes of a collection, grouped by list. Searching changes nothing, so threads may share one."""

    def __init__(self, codec: Codec, arrays: Mapping[str, NDArray]) -> None:
        self.arrays = {name: np.asarray(arrays[name]) for name in ARRAYS}
        self.sizes = self.arrays["list_sizes"]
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
        """Rows and squared distances, both (q, k). At least `effort.depth` rows must be allowed."""
        load = 4 * queries.shape[1] + 4 * effort.depth + effort.probes
        return in_blocks(lambda part: self._search(queries[part], vectors, k, effort, selection), len(queries), load)

    def _search(
        self, queries: NDArray, vectors: Rows, k: int, effort: Effort, selection: Selection | None
    ) -> tuple[NDArray, NDArray]:
        if selection is None:
            scores, candidates = _results(len(queries), effort.depth)
            outputs = swig_ptr(scores), swig_ptr(candidates)
            self._transform_and_scan.search_c(
                len(queries), swig_ptr(queries), effort.depth, *outputs, effort.unfiltered
            )
        else:
            candidates = self._scan_enough(queries, effort, selection, 2 * effort.probes)
        (short,) = (candidates[:, -1] < 0).nonzero()
        if len(short):
            candidates[short] = self._fill(queries[short], vectors, effort, selection)
        mask = None if selection is None else selection.mask
        fingerprints.add_own_rows(self.arrays["fingerprints"], queries, candidates, mask)
        return exact.rescore(queries, vectors, k, candidates)

    def _fill(self, queries: NDArray, vectors: Rows, effort: Effort, selection: Selection | None) -> NDArray:
        """A full set of candidates for queries whose lists held too few."""
        candidates = self._scan_enough(queries, effort, selection, 4 * effort.probes)
        # FAISS never returns a row whose rounded score is the least possible.
        (short,) = (candidates[:, -1] < 0).nonzero()
        if len(short):
            rows = None if selection is None else selection.rows
            candidates[short] = exact.scan(queries[short], vectors, effort.depth, rows)[0]
        return candidates

    def _scan_enough(self, queries: NDArray, effort: Effort, selection: Selection | None, reach: int) -> NDArray:
        """Probe lists, nearest first, until they hold as many allowed rows as an unfiltered search would see.

        The `reach` nearest lists are considered first. Queries that need more try again with a longer reach.
        """
        reach = min(reach, len(self.sizes))
        allowed = self.sizes if selection is None else selection.list_sizes
        candidates = np.empty((len(queries), effort.depth), np.int64)
        for part in blocks(len(queries), 4 * reach):
            transformed = self._transform.apply(queries[part])
            nearness, lists = self._scanner.quantizer.search(transformed, reach)
            counts = allowed[lists]
            seen = counts.cumsum(axis=1)
            usual = self.sizes[lists[:, : effort.probes]].sum(axis=1)
            removed = usual - counts[:, : effort.probes].sum(axis=1)
            wanted = np.maximum(usual + (FILTER_BOOST - 1) * removed, 2 * effort.depth)
            lists[(counts == 0) | (seen - counts >= wanted[:, None])] = -1
            done = (seen[:, -1] >= wanted) | (reach == len(self.sizes))
            found = candidates[part]
            found[done] = self._scan(transformed[done], lists[done], nearness[done], effort.depth, selection)
            if not done.all():
                found[~done] = self._scan_enough(queries[part][~done], effort, selection, 8 * reach)
        return candidates

    def _scan(
        self, transformed: NDArray, lists: NDArray, nearness: NDArray, depth: int, selection: Selection | None
    ) -> NDArray:
        scores, candidates = _results(len(lists), depth)
        selector = NOT_PADDING if selection is None else selection.selector
        parameters = faiss.SearchParametersIVF(nprobe=lists.shape[1], sel=selector)
        pointers = map(swig_ptr, (lists, nearness, scores, candidates))
        self._scanner.search_preassigned_c(len(lists), swig_ptr(transformed), depth, *pointers, False, parameters)
        return candidates


def _results(count: int, depth: int) -> tuple[NDArray, NDArray]:
    return np.empty((count, depth), np.float32), np.empty((count, depth), np.int64)
