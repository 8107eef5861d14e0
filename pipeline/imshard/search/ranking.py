"""Answer queries: embed, fetch candidates from the index, re-rank them, and name the best."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.neighbours.threads import in_parallel
from imshard.recognition.identities.matchers import IrisMatcher, Matcher, matcher_of
from imshard.search.rerank import SAME, candidate_count, rerank
from imshard.snapshot.index import Allowed
from imshard.snapshot.queries import Embedder, Query, each_usable
from imshard.snapshot.state import State

RESULTS = pa.schema(
    [
        ("query", pa.string()),
        ("rank", pa.int32()),
        ("id", pa.int64()),
        ("path", pa.string()),
        ("similarity", pa.float32()),
    ]
)
_QUERIES_AT_ONCE = 32

Ranking = tuple[NDArray[np.int64], NDArray[np.float32]]
"""Places and scores, best first."""


@dataclass(frozen=True)
class Search:
    state: State
    embedder: Embedder
    k: int
    exact: bool = False
    rerank: bool = True
    allowed: Allowed | None = None
    false_match_rate: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.k, int | np.integer) or self.k < 1:
            raise UsageError(f"k must be a whole number of at least 1, not {self.k!r}.")

    def answer(self, queries: Iterator[Query]) -> Iterator[pa.Table]:
        """A table of results for each batch, in order. Identities add `distance`, `threshold` and `match`."""
        matcher = matcher_of(self.state, self.embedder, self.false_match_rate)
        work = partial(self._identify, matcher, self._gallery()) if matcher else self._answer_batch
        return in_parallel(work, iter(lambda: list(islice(queries, _QUERIES_AT_ONCE)), []))

    def _gallery(self) -> NDArray[np.int64]:
        """The places that a search may return."""
        if self.allowed is None:
            return self.state.places
        return self.state.index.places_of(self.allowed)

    def _identify(self, matcher: Matcher, gallery: NDArray[np.int64], queries: list[Query]) -> pa.Table:
        """Never re-ranked: a threshold holds only for the plain distance, which is 1 less the similarity."""
        if isinstance(matcher, IrisMatcher):
            usable = each_usable(queries, matcher.encode)
            found = matcher.nearest([code for _, code in usable], gallery, self.k)
            table = self.table([name for name, _ in usable], [(places, 1 - distances) for places, distances in found])
        else:
            table = replace(self, rerank=False)._answer_batch(queries)
        distances = pa.array(np.maximum(1 - table["similarity"].to_numpy(), 0))
        thresholds = pa.repeat(pa.scalar(matcher.threshold(len(gallery)), pa.float32()), len(table))
        table = table.append_column("distance", distances).append_column("threshold", thresholds)
        return table.append_column("match", pc.less(distances, thresholds))

    def _answer_batch(self, queries: list[Query]) -> pa.Table:
        names, vectors = self.embedder.embed(queries)
        return self.table(names, self.rank(names, vectors))

    def rank(self, names: list[str], vectors: NDArray[np.float32]) -> list[Ranking]:
        """The best k for each of (n, dimensions) vectors. A name that is a stored path puts that image first."""
        index = self.state.index
        depth = candidate_count(self.k) if self.rerank else 16
        found = index.search(vectors, max(self.k, depth), exact=self.exact, allowed=self.allowed, sure=self.k)
        rankings = []
        for name, vector, places, cosines, positions in zip(names, vectors, *found, strict=True):
            scores = rerank(vector, index.vectors(positions)) if self.rerank else np.minimum(cosines, 1)
            order = np.argsort(-scores, kind="stable")
            # Rounding may put a twin of the query ahead of it.
            tied = np.flatnonzero(cosines > SAME)
            if len(tied) > 1 and name in (paths := self.state.names_at(places[tied])[1]):
                own = tied[paths.index(name)]
                order, scores[own] = np.append(own, order[order != own]), 1
            rankings.append((places[order[: self.k]], scores[order[: self.k]]))
        return rankings

    def table(self, names: list[str], rankings: list[Ranking]) -> pa.Table:
        if not rankings:
            return RESULTS.empty_table()
        lengths = [len(places) for places, _ in rankings]
        ids, paths = self.state.names_at(np.concatenate([places for places, _ in rankings]))
        ranks = np.concatenate([np.arange(1, length + 1, dtype=np.int32) for length in lengths])
        scores = np.concatenate([scores for _, scores in rankings]).astype(np.float32)
        queries = [name for name, length in zip(names, lengths, strict=True) for _ in range(length)]
        return pa.table([queries, ranks, ids, paths, scores], schema=RESULTS)
