"""The methods that `clusters.method` names. The default needs no scikit-learn, which is slow to import."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard import learn
from imshard.config import ClusterSettings

_SOFT = ("fuzzy", "mixture", "full_mixture")
_ITERATIONS = 25
_BATCH = 4096
_RIDGE = 1e-4
_MEMBERSHIPS = 3
"""An image's largest memberships are stored; the rest are next to nothing."""


def fit_clusters(rows: "learn.RowBlocks", count: int, settings: ClusterSettings, seed: int) -> dict[str, NDArray[Any]]:
    """The model as arrays, with `centres` among them."""
    method = settings.method
    if method not in _SOFT:
        options: dict[str, Any] = {
            "spherical": method == "spherical",
            "batch_size": _BATCH if method == "minibatch" else None,
        }
        fitted = learn.fit_centres(rows, count, seed=seed, max_iter=_ITERATIONS, labelled=False, **options)
        return {"centres": fitted.centres}
    model: Any
    if method == "fuzzy":
        model = learn.FuzzyCMeans(count, m=settings.fuzziness, max_iter=4 * _ITERATIONS, random_state=seed).fit(rows)
        centres = model.cluster_centers_
    else:
        kind = "full" if method == "full_mixture" else "diag"
        model = learn.GaussianMixture(count, covariance_type=kind, reg_covar=_RIDGE, random_state=seed).fit(rows)
        centres = model.means_
    return model.to_arrays() | {"centres": centres.astype(np.float32)}


def assign_clusters(
    vectors: NDArray[np.float32], arrays: dict[str, NDArray[Any]], *, settings: ClusterSettings
) -> pa.Table:
    """Each vector's `cluster`, its `distance` from the centre, its cell on the map, and any memberships."""
    ids, centres, cells = arrays["ids"], arrays["centres"], arrays["cells"]
    soft = {}
    if settings.method in _SOFT:
        own = {name: array for name, array in arrays.items() if name not in ("ids", "centres", "cells")}
        model: Any = learn.Estimator.from_arrays(own)
        shares = model.predict_proba(vectors)
        best = np.argsort(-shares, axis=1, kind="stable")[:, :_MEMBERSHIPS].T
        labels = best[0]
        for rank, numbers in enumerate(best, start=1):
            suffix = f"_{rank}" if rank > 1 else ""
            soft[f"cluster{suffix}"] = ids[numbers]
            soft[f"membership{suffix}"] = shares[np.arange(len(shares)), numbers].astype(np.float32)
    else:
        labels, _ = learn.nearest_centre(vectors, centres)
    distances = np.linalg.norm(vectors - centres[labels], axis=1).astype(np.float32)
    row, column = np.divmod(learn.nearest_centre(vectors, cells.reshape(-1, cells.shape[2]))[0], cells.shape[1])
    return pa.table({"cluster": ids[labels], "distance": distances, "map_row": row, "map_column": column, **soft})
