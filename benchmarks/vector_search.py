"""VectorIndex beside FAISS's refined IVF fast scan, its HNSW32, and LanceDB, on vectors from benchmarks.make_vectors.

    python -m benchmarks.vector_search vectors.npy vectors.queries.npy

Needs `lancedb`. Each peer gets the least search effort that matches imshard's recall@10 on the held-out queries, or its
greatest if none does. Bytes are what search keeps in memory; imshard also reads a few float16 rows a query from disk.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from benchmarks.measure import print_table, timed
from imshard.neighbours import Codec, VectorIndex

K = 10
ROUNDS = 5
LANCE_QUERIES = 300

Search = Callable[[NDArray], NDArray]  # Queries (q, d) to rows (q, K).


@dataclass(frozen=True)
class Entrant:
    name: str
    build_seconds: float
    bytes_in_memory: int | None
    search: Search
    queries: int | None = None  # A slow entrant answers only the first few.


class Judge:
    def __init__(self, vectors: NDArray, queries: NDArray) -> None:
        self.vectors, self.queries = vectors, queries
        self._limits = self._distances(faiss.knn(queries, vectors, K)[1]).max(axis=1, keepdims=True)

    def _distances(self, rows: NDArray) -> NDArray:
        return np.square(self.vectors[rows] - self.queries[: len(rows), None]).sum(axis=2)

    def recall(self, search: Search, queries: int | None = None) -> float:
        """Tie-aware: a row counts if it is as near as the true tenth."""
        rows = search(self.queries[:queries])
        return float(((self._distances(rows) <= self._limits[: len(rows)]) & (rows >= 0)).mean())

    def least(self, efforts: Iterable[int], search: Callable[..., NDArray], rival: Search, queries: int | None) -> int:
        target = self.recall(rival, queries)
        for effort in efforts:
            if self.recall(partial(search, effort=effort), queries) >= target:
                break
        return effort


def build_imshard(judge: Judge) -> Entrant:
    seconds, index = timed(lambda: VectorIndex.build(judge.vectors))
    size = sum(array.nbytes for array in (*index.arrays().values(), index.ids))
    return Entrant(f"imshard, {index.kind}", seconds, size, lambda queries: index.search(queries, K)[0])


def build_hnsw(judge: Judge, rival: Search) -> Entrant:
    index = faiss.IndexHNSWFlat(judge.vectors.shape[1], 32)
    seconds, _ = timed(lambda: index.add(judge.vectors))

    def search(queries: NDArray, effort: int) -> NDArray:
        index.hnsw.efSearch = effort
        return index.search(queries, K)[1]

    index.hnsw.efSearch = judge.least([*range(10, 64, 2), *range(64, 257, 8)], search, rival, None)
    name = f"FAISS HNSW32, efSearch {index.hnsw.efSearch}"
    return Entrant(name, seconds, faiss.serialize_index(index).nbytes, lambda queries: index.search(queries, K)[1])


def build_fast_scan(judge: Judge, rival: Search) -> Entrant:
    """As many lists and about as long a code as ours, trained on as many rows, and refined from float16 vectors."""
    (count, width), sample = judge.vectors.shape, Codec.sample_size(len(judge.vectors))
    lists = round(1.5 * count**0.5)
    index = faiss.index_factory(width, f"IVF{lists},PQ{width // 2}x4fsr,Refine(SQfp16)")
    scanner = faiss.downcast_index(index.base_index)
    scanner.cp.min_points_per_centroid = 1
    rows = np.random.default_rng(0).choice(count, sample, replace=False)
    seconds, _ = timed(lambda: (index.train(judge.vectors[rows]), index.add(judge.vectors)))

    def search(queries: NDArray, effort: int, factor: int) -> NDArray:
        scanner.nprobe, index.k_factor = effort, factor
        return index.search(queries, K)[1]

    probes = {f: judge.least(range(8, 257, 4), partial(search, factor=f), rival, None) for f in (3, 5, 8, 12, 20)}
    tried = {f: partial(search, effort=effort, factor=f) for f, effort in probes.items()}
    factor = min(tried, key=lambda f: timed(partial(one_at_a_time, tried[f], judge.queries))[0])
    tried[factor](judge.queries[:1])
    name = f"FAISS IVF{lists},PQ{width // 2}x4fsr, nprobe {probes[factor]}, refining {factor * K}"
    return Entrant(name, seconds, faiss.serialize_index(scanner).nbytes, lambda queries: index.search(queries, K)[1])


def build_lancedb(judge: Judge, rival: Search, folder: str) -> Entrant:
    import lancedb
    import pyarrow as pa

    column = pa.FixedSizeListArray.from_arrays(judge.vectors.ravel(), judge.vectors.shape[1])
    table = lancedb.connect(folder).create_table("vectors", pa.table({"row": np.arange(len(column)), "vector": column}))
    seconds, _ = timed(table.create_index)

    def search(queries: NDArray, effort: int) -> NDArray:
        asked = (table.search(query).refine_factor(effort).limit(K).select(["row", "_distance"]) for query in queries)
        return np.array([each.to_arrow()["row"].to_numpy() for each in asked])

    factor = judge.least([5, 10, 20, 30], search, rival, LANCE_QUERIES)
    name = f"LanceDB's default, refine factor {factor}"
    return Entrant(name, seconds, None, partial(search, effort=factor), LANCE_QUERIES)


def one_at_a_time(search: Search, queries: NDArray) -> None:
    for query in queries[:, None]:
        search(query)


def results(judge: Judge, entrants: list[Entrant]) -> list[dict[str, Any]]:
    """Entrants take turns, so that a change in the machine's load falls on all of them."""
    asked = [judge.queries[: each.queries] for each in entrants]
    turns = [partial(one_at_a_time, each.search, queries) for each, queries in zip(entrants, asked, strict=True)]
    seconds = np.median([[timed(turn)[0] for turn in turns] for _ in range(ROUNDS)], axis=0)
    return [
        {
            "Index": each.name,
            "Build, s": each.build_seconds,
            "Bytes a vector": each.bytes_in_memory / len(judge.vectors) if each.bytes_in_memory else "",
            "Recall@10": judge.recall(each.search, each.queries),
            "ms a query": float(1000 * singly / len(queries)),
            "ms a query in a batch": ""
            if each.queries
            else 1000 * timed(partial(each.search, queries), repeats=3)[0] / len(queries),
        }
        for each, queries, singly in zip(entrants, asked, seconds, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("queries", type=Path)
    parser.add_argument("--rows", type=int, help="use only the first rows")
    arguments = parser.parse_args()
    judge = Judge(np.load(arguments.vectors)[: arguments.rows], np.load(arguments.queries))
    with tempfile.TemporaryDirectory() as folder:
        ours = build_imshard(judge)
        peers = [
            build(judge, ours.search) for build in (build_fast_scan, build_hnsw, partial(build_lancedb, folder=folder))
        ]
        print_table(results(judge, [ours, *peers]))


if __name__ == "__main__":
    main()
