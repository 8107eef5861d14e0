"""Query a store warm, cold, and from S3."""

import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np

import imshard as library
from benchmarks.measure import print_table, run, timed
from benchmarks.served_folder import as_bucket

_RECALL_QUERIES = 320


def search_figures(store: Path, queries: np.ndarray) -> None:
    """Recall against exact search, and the time and traffic of one search. It takes over a thousand queries."""
    collection = library.open(store)
    found, true = (
        collection.search(list(queries[:_RECALL_QUERIES]), exact=each, rerank=False)["similarity"]
        .to_numpy()
        .reshape(-1, 10)
        for each in (False, True)
    )
    collection.search(list(queries[:1000]))
    warm = median(timed(lambda query=query: collection.search(query))[0] for query in queries[1000:])
    search = "import sys, imshard; imshard.open(sys.argv[1]).search(" + f"{queries[-1].tolist()})"
    cold = median(run(sys.executable, "-c", search, store).seconds for _ in range(3))
    with as_bucket(store.parent) as (environment, sent), tempfile.TemporaryDirectory() as cache:
        remote = run(
            sys.executable, "-c", search, f"s3://bucket/{store.name}", env=environment | {"XDG_CACHE_HOME": cache}
        )
    index = sum(file.size for tier in collection._state.manifest.tiers for file in tier.files())
    figures = {
        "recall@10": float((found >= true[:, -1:] - 1e-6).mean()),
        "warm query, ms": 1000 * warm,
        "cold search, s": cold,
    }
    figures |= {
        "first from S3 on loopback, s": remote.seconds,
        "index, MB": index / 1e6,
        "all fetched, MB": sent.total() / 1e6,
    }
    print_table([figures | {"% of the index": 100 * sent.total() / index}])
