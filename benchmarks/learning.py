"""imshard.learn beside FAISS, scikit-learn, SuperKMeans, dask-ml and scikit-fuzzy, on the same cores.

    python -m benchmarks.learning pixels train-images-idx3-ubyte.gz
    python -m benchmarks.learning embeddings vectors.npy
    python -m benchmarks.learning soft vectors.npy

The peers come from `pip install dask-ml scikit-fuzzy superkmeans`. Every method first runs once on a few rows,
so that no time includes imports or compiling. One function judges the centres of all.
"""

import argparse
import gzip
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import dask_ml.cluster
import dask_ml.decomposition
import faiss
import numpy as np
import skfuzzy
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn import cluster, decomposition, metrics, mixture
from sklearn.exceptions import ConvergenceWarning
from superkmeans import SuperKMeans

from benchmarks.measure import print_table, timed
from imshard import learn

ITERATIONS = 20
WARM_UP_ROWS = 10_000
FUZZINESS = 1.2

Method = Callable[[NDArray], Any]


def compare(job: str, X: NDArray, methods: Mapping[str, Method], quality: str, judge: Callable[[Any], float]) -> None:
    """Time each method on X, the best of three if it is quick. The first is imshard's."""
    rows: list[dict[str, Any]] = []
    for name, method in methods.items():
        seconds, result = timed(partial(method, X))
        if seconds < 1:
            seconds = min(seconds, timed(partial(method, X), repeats=2)[0])
        ratio = seconds / rows[0]["seconds"] if rows else 1.0
        rows.append({job: name, "seconds": seconds, "times imshard's": ratio, quality: f"{judge(result):.7g}"})
    print_table(rows)


def chunked(X: NDArray) -> da.Array:
    return da.from_array(X, chunks=(-(-len(X) // 8), -1), name=False)


def faiss_centres(start: NDArray, X: NDArray) -> NDArray:
    k, width = start.shape
    model = faiss.Kmeans(width, k, niter=ITERATIONS, min_points_per_centroid=1, max_points_per_centroid=len(X))
    model.train(X, init_centroids=start)
    return model.centroids


def super_centres(start: NDArray, X: NDArray) -> NDArray:
    everything = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X), "early_termination": False}
    return SuperKMeans(*start.shape, hierarchical=False, iters=ITERATIONS, **everything).train(X)


def kmeans_methods(start: NDArray) -> dict[str, Method]:
    same = {"n_clusters": len(start), "init": start, "max_iter": ITERATIONS, "tol": 0}
    return {
        "imshard": lambda X: learn.KMeans(**same).fit(X).cluster_centers_,
        "FAISS": partial(faiss_centres, start),
        "SuperKMeans (takes no start)": partial(super_centres, start),
        "scikit-learn, Lloyd": lambda X: cluster.KMeans(**same).fit(X).cluster_centers_,
        "scikit-learn, Elkan": lambda X: cluster.KMeans(**same, algorithm="elkan").fit(X).cluster_centers_,
        "dask-ml": lambda X: dask_ml.cluster.KMeans(**same).fit(chunked(X)).cluster_centers_,
    }


def random_rows(X: NDArray, count: int) -> NDArray:
    return X[np.random.default_rng(0).choice(len(X), count, replace=False)]


def compare_kmeans(X: NDArray, k: int) -> None:
    def inertia(centres: NDArray) -> float:
        labels = metrics.pairwise_distances_argmin(X, np.asarray(centres, np.float32))
        return float(np.square(X - centres[labels]).sum(dtype=np.float64))

    for method in kmeans_methods(X[:4]).values():
        method(X[:WARM_UP_ROWS])
    methods = kmeans_methods(random_rows(X, k))
    if k > 1024:  # These two hold a rows x k matrix, which takes gigabytes.
        del methods["scikit-learn, Elkan"], methods["dask-ml"]
    compare(f"k-means, {len(X):,} x {X.shape[1]}, k = {k:,}", X, methods, "inertia", inertia)


def compare_pca(X: NDArray) -> None:
    methods: dict[str, Method] = {
        "imshard": lambda X: learn.PCA(64).fit(X),
        "scikit-learn, covariance": lambda X: decomposition.PCA(64, svd_solver="covariance_eigh").fit(X),
        "dask-ml": lambda X: dask_ml.decomposition.PCA(64, random_state=0).fit(chunked(X)),
    }
    for method in methods.values():
        method(X[:1000])
    job = f"PCA, {len(X):,} x {X.shape[1]} to 64"
    compare(job, X, methods, "variance kept", lambda model: model.explained_variance_.sum())


def compare_mixtures(X: NDArray, k: int, kind: str) -> None:
    """imshard starts from the clusters around the given means; scikit-learn is handed that start ready made."""
    means = learn.KMeans(k, max_iter=3).fit(X).cluster_centers_
    labels = metrics.pairwise_distances_argmin(X, means)
    groups = [X[labels == label].astype(np.float64) for label in range(k)]
    covariances = np.array([np.cov(group.T, bias=True) + 1e-6 * np.eye(X.shape[1]) for group in groups])
    same = {"n_components": k, "covariance_type": kind, "max_iter": ITERATIONS, "tol": 0}
    start = {
        "init_params": "random_from_data",
        "weights_init": np.bincount(labels) / len(X),
        "means_init": np.array([group.mean(axis=0) for group in groups], X.dtype),
        "precisions_init": (
            np.linalg.inv(covariances) if kind == "full" else 1 / np.einsum("kii->ki", covariances)
        ).astype(X.dtype),
    }
    methods: dict[str, Method] = {
        "imshard": lambda X: learn.GaussianMixture(**same, means_init=means).fit(X),
        "scikit-learn": lambda X: mixture.GaussianMixture(**same, **start).fit(X),
    }
    job = f"mixture, {kind}, {len(X):,} x {X.shape[1]}, k = {k}"
    compare(job, X, methods, "log-likelihood", lambda model: model.score(X))


def compare_fuzzy(X: NDArray, k: int) -> None:
    def closeness(centres: NDArray) -> NDArray:
        return cdist(centres, X) ** (-2 / (FUZZINESS - 1))

    start = learn.KMeans(k, max_iter=3).fit(X).cluster_centers_
    memberships = closeness(start) / closeness(start).sum(axis=0)
    model = learn.FuzzyCMeans(k, m=FUZZINESS, init=start, max_iter=ITERATIONS, tol=0)
    methods: dict[str, Method] = {
        "imshard": lambda X: model.fit(X).cluster_centers_,
        "scikit-fuzzy": lambda X: skfuzzy.cmeans(X.T, k, FUZZINESS, 0, ITERATIONS, init=memberships)[0],
    }
    job = f"fuzzy c-means, {len(X):,} x {X.shape[1]}, k = {k}"
    compare(job, X, methods, "objective", lambda centres: np.sum(closeness(centres).sum(axis=0) ** (1 - FUZZINESS)))


def read_rows(path: Path, count: int) -> NDArray:
    """The first rows of a .npy file, or of a gzipped IDX file of 28 x 28 images, as float32."""
    if path.suffix == ".npy":
        return np.array(np.load(path, mmap_mode="r")[:count], np.float32)
    pixels = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16)
    return pixels.reshape(-1, 784)[:count] / np.float32(255)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["pixels", "embeddings", "soft"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=100_000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    X = read_rows(arguments.data, arguments.rows)
    if arguments.job == "pixels":
        compare_kmeans(X, 256)
        compare_pca(X)
    elif arguments.job == "embeddings":
        for k in (16, 256, 4096):
            compare_kmeans(X, k)
    else:
        compare_mixtures(X, 64, "diag")
        compare_mixtures(X[: len(X) // 2], 16, "full")
        compare_fuzzy(X, 32)


if __name__ == "__main__":
    main()
