"""Index a Parquet list of vectors, such as `make_vectors list` writes, query the store cold and warm, and export it."""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow.parquet as pq

import imshard as library
from benchmarks.measure import imshard, print_table, run, timed
from benchmarks.served_folder import as_bucket


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--store", type=Path, help="build the store here and leave it")
    parser.add_argument("--set", action="append", default=[], help="passed to `imshard index`")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        store = arguments.store or Path(scratch, "store")
        settings = [word for assignment in arguments.set for word in ("--set", assignment)]
        built = imshard("index", arguments.vectors, "--store", store, "--no-prefect", *settings)
        (summary,) = built.records()
        print_table([{"seconds in": "first run"} | summary["stages"]])
        file = pq.ParquetFile(arguments.vectors)
        last = next(file.iter_batches(2000, [file.num_row_groups - 1], ["vector"]))["vector"]
        queries = np.asarray(last.flatten()).reshape(len(last), -1)
        collection = library.open(store)
        path = collection.search(queries[0], k=1)["path"][0].as_py()
        cold = median(imshard("search", path, "--store", store).seconds for _ in range(3))
        collection.search(list(queries[:1000]))
        warm = median(timed(lambda query=query: collection.search(query))[0] for query in queries[-500:])
        figures = {"vectors": summary["indexed"], "seconds": built.seconds, "MB, all processes": built.total_mb}
        print_table(
            [figures | {"cold search, s": cold, "warm query, ms": 1000 * warm, "recall": collection.status()["recall"]}]
        )
        readers = {
            "export --vectors": ["export", Path(scratch, "all.parquet"), "--vectors"],
            "export --where": ["export", Path(scratch, "some.csv"), "--where", "cluster = 3"],
            "search --where": ["search", path, "--where", "cluster = 3"],
        }
        done = {name: imshard(*words, "--store", store) for name, words in readers.items()}
        print_table([{"command": name, "seconds": each.seconds, "MB": each.own_mb} for name, each in done.items()])
        with as_bucket(store.parent) as (environment, sent):
            search = f"import imshard; imshard.open('s3://bucket/{store.name}').search({queries[-1].tolist()})"
            seconds = run(
                sys.executable, "-c", search, env=environment | {"XDG_CACHE_HOME": f"{scratch}/cache"}
            ).seconds
        index = sum(file.stat().st_size for file in store.glob("indexes/**/*") if file.is_file())
        fetched = sum(size for key, size in sent.items() if "/indexes/" in key)
        shares = {"index, MB": index / 1e6, "of that, fetched": fetched / index, "all fetched, MB": sent.total() / 1e6}
        print_table([{"first search from S3 on loopback, s": seconds} | shares])


if __name__ == "__main__":
    main()
