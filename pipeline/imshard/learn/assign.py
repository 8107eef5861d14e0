"""Distances from rows to centres, and sums by label, in NumPy alone."""

import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.learn.spans import as_floats, checked_floats

TILE_VALUES = 2**18


def tiles(count: int, columns: int) -> list[slice]:
    """Slices of `count` rows whose products with `columns` centres stay in the processor's cache."""
    step = max(256, TILE_VALUES // columns)
    return [slice(start, start + step) for start in range(0, count, step)]


def squared_norms(rows: NDArray) -> NDArray:
    return np.vecdot(rows, rows)


def distance_terms(centres: NDArray, origin: NDArray, dtype: np.dtype) -> tuple[NDArray, NDArray]:
    """`weights` (width, k) and `offsets` (k,) with |x - c|^2 = x @ weights + offsets + |x - origin|^2.

    With the origin among the data, this stays accurate when the data lies far from zero.
    """
    shifted = centres.astype(np.float64) - origin
    return (-2 * shifted.T).astype(dtype), (squared_norms(shifted) + 2 * shifted @ origin).astype(dtype)


def squared_distances(rows: NDArray, centres: NDArray) -> NDArray:
    """Squared Euclidean distances, (n, k), in the dtype of the floating-point `rows`."""
    origin = centres.mean(axis=0).astype(rows.dtype)
    shifted = rows - origin
    weights, offsets = distance_terms(centres - origin, np.zeros(len(origin)), rows.dtype)
    distances = shifted @ weights
    distances += offsets
    distances += squared_norms(shifted)[:, None]
    return np.maximum(distances, 0, out=distances)


def nearest_labels(rows: NDArray, centres: NDArray) -> NDArray[np.int32]:
    """The number of the centre nearest to each floating-point row."""
    weights, offsets = distance_terms(centres, centres.mean(axis=0, dtype=np.float64), rows.dtype)
    labels = np.empty(len(rows), np.int32)
    for tile in tiles(len(rows), len(centres)):
        scores = rows[tile] @ weights
        scores += offsets
        labels[tile] = scores.argmin(axis=1)
    return labels


def distances_to(rows: NDArray, centres: NDArray, labels: NDArray) -> NDArray:
    """The squared distance from each row to the centre that its label names, free of cancellation."""
    centres = centres.astype(rows.dtype, copy=False)
    distances = np.empty(len(rows), rows.dtype)
    for tile in tiles(len(rows), 4 * rows.shape[1]):
        differences = centres[labels[tile]]
        differences -= rows[tile]
        distances[tile] = squared_norms(differences)
    return distances


def nearest_centre(rows: NDArray, centres: NDArray) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """For rows (n, width) and centres (k, width): each row's nearest centre, and its squared distance from it."""
    if rows.ndim != 2 or centres.ndim != 2 or rows.shape[1] != centres.shape[1] or not len(centres):
        raise UsageError(f"Rows of shape {rows.shape} cannot be assigned to centres of shape {centres.shape}.")
    rows, centres = checked_floats(rows), as_floats(centres)
    labels = nearest_labels(rows, centres)
    return labels, distances_to(rows, centres, labels).astype(np.float32)


def sum_by_label(rows: NDArray, labels: NDArray, count: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The number of rows (count,) and their sum (count, width) for each label from 0 to count - 1."""
    sizes = np.bincount(labels, minlength=count)
    # NumPy sorts 16-bit keys by radix, several times faster.
    order = np.argsort(labels.astype(np.uint16) if count <= 2**16 else labels, kind="stable")
    ordered, ends = rows[order], np.cumsum(sizes)
    sums = np.zeros((count, rows.shape[1]))
    for label in np.flatnonzero(sizes):
        np.add.reduce(ordered[ends[label] - sizes[label] : ends[label]], axis=0, dtype=np.float64, out=sums[label])
    return sizes, sums
