"""imshard.learn on a Dask cluster of processes.

    python -m benchmarks.learning_cluster workers vectors.npy     the same clusters from 1 and 4 workers
    python -m benchmarks.learning_cluster large vectors.npy       a 10 GB Zarr array on 2 workers of 1.5 GB

The large array is the given vectors over and over, with a little noise. It is written under TMPDIR and then removed.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import zarr
from distributed import Client
from numpy.typing import NDArray

from benchmarks.measure import print_table, timed
from imshard import learn

CHUNK_ROWS = 32_768


def start_cluster(workers: int, memory_limit: str) -> Client:
    return Client(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
    )


def write_rows(folder: str, vectors: NDArray, count: int) -> zarr.Array:
    width = vectors.shape[1]
    array = zarr.create_array(folder, shape=(count, width), chunks=(CHUNK_ROWS, width), dtype="f4", compressors=None)
    noise = np.random.default_rng(0).standard_normal((2 * CHUNK_ROWS, width), dtype=np.float32)
    noise *= 0.05 * vectors[:CHUNK_ROWS].std(dtype=np.float64)
    for number, start in enumerate(range(0, count, CHUNK_ROWS)):
        positions = np.arange(start, min(start + CHUNK_ROWS, count))
        shifted = noise[number % CHUNK_ROWS :][: len(positions)]
        array[start : start + len(positions)] = vectors[positions % len(vectors)] + shifted
    return array


def peak_megabytes() -> float:
    """The most memory that this process has held. Linux only."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def compare_workers(array: zarr.Array) -> None:
    rows, first = [], None
    for workers in (1, 4):
        with start_cluster(workers, "auto"):
            seconds, model = timed(partial(learn.KMeans(256, max_iter=20).fit, array))
        first = first or model
        rows.append(
            {
                "workers": workers,
                "rows": array.shape[0],
                "seconds": seconds,
                "labels that differ": int((model.labels_ != first.labels_).sum()),
                "largest gap between centres": float(np.abs(model.cluster_centers_ - first.cluster_centers_).max()),
            }
        )
    print_table(rows)


def fit_large(array: zarr.Array) -> None:
    rows = []
    models = {"PCA to 32": learn.PCA(32), "k-means, k = 64, seeding and 5 iterations": learn.KMeans(64, max_iter=5)}
    with start_cluster(2, "1.5GB") as client:
        processes = set(client.run(lambda: psutil.Process().pid).values())
        for name, model in models.items():
            rows.append(
                {
                    f"{array.nbytes / 1e9:.3g} GB, {array.shape[0]:,} x {array.shape[1]}": name,
                    "seconds": timed(partial(model.fit, array))[0],
                    "largest worker, MB": max(client.run(peak_megabytes).values()),
                    "driver, MB": peak_megabytes(),
                    "workers lost": len(processes - set(client.run(lambda: psutil.Process().pid).values())),
                }
            )
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["workers", "large"])
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--gigabytes", type=float, help="default: 10 for large, 0.1 for workers")
    arguments = parser.parse_args()
    job, gigabytes = (fit_large, 10) if arguments.job == "large" else (compare_workers, 0.1)
    vectors = np.load(arguments.vectors, mmap_mode="r")
    count = int((arguments.gigabytes or gigabytes) * 1e9 / (4 * vectors.shape[1]))
    with tempfile.TemporaryDirectory() as folder:
        array = write_rows(folder, vectors, count)
        del vectors
        job(array)


if __name__ == "__main__":
    main()
