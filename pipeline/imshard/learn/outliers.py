"""How unusual rows are beside a reference sample, as plain functions. Higher scores are more unusual.

A row that is itself in the sample is not counted as its own neighbour, so sampled and other rows score alike.
"""

import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.learn.assign import distances_to, squared_distances, tiles
from imshard.learn.spans import checked_floats

NEIGHBOURS = 10


def neighbour_scores(rows: NDArray, reference: NDArray, *, neighbours: int = NEIGHBOURS) -> NDArray:
    """The mean distance from each row (n, width) to its nearest `neighbours` in `reference` (m, width)."""
    rows, count = _checked(rows, reference), min(neighbours, max(len(reference) - 1, 1))
    scores = np.empty(len(rows), rows.dtype)
    for tile in tiles(len(rows), len(reference)):
        nearest = np.partition(_distances_to_others(rows[tile], reference), count - 1, axis=1)[:, :count]
        scores[tile] = np.sqrt(nearest).mean(axis=1)
    return scores


def parzen_scores(rows: NDArray, reference: NDArray, *, bandwidth: float) -> NDArray:
    """Minus the log of the mean Gaussian window, of deviation `bandwidth` and peak 1, over the reference rows."""
    rows = _checked(rows, reference)
    scores = np.empty(len(rows), rows.dtype)
    for tile in tiles(len(rows), len(reference)):
        exponents = _distances_to_others(rows[tile], reference) / (2 * bandwidth**2)
        least = exponents.min(axis=1)
        windows = np.exp(np.maximum(least[:, None] - exponents, -50))
        scores[tile] = least - np.log(windows.sum(axis=1) / np.isfinite(exponents).sum(axis=1))
    return scores


def choose_bandwidth(reference: NDArray) -> float:
    """Half the typical distance to a row's neighbours: each window then takes in a few rows, in any dimension."""
    distances = neighbour_scores(reference[:: max(1, len(reference) // 512)], reference)
    return float(np.median(distances) or distances.max() or 2) / 2


def _checked(rows: NDArray, reference: NDArray) -> NDArray:
    if rows.ndim != 2 or rows.shape[1:] != reference.shape[1:] or not len(reference):
        raise UsageError(f"Rows of shape {rows.shape} cannot be compared with a reference of shape {reference.shape}.")
    return checked_floats(rows)


def _distances_to_others(rows: NDArray, reference: NDArray) -> NDArray:
    """Squared distances (n, m), with one exact match of each row set to infinity."""
    reference = reference.astype(rows.dtype, copy=False)
    distances = squared_distances(rows, reference)
    if len(reference) > 1:
        nearest = distances.argmin(axis=1)
        matched = np.flatnonzero(distances_to(rows, reference, nearest) == 0)
        distances[matched, nearest[matched]] = np.inf
    return distances
