"""Bezdek's fuzzy c-means, as plain functions."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from imshard.learn.assign import distance_terms, squared_distances, squared_norms, tiles
from imshard.learn.blocks import RowBlocks, map_reduce
from imshard.learn.spans import Block

logger = logging.getLogger(__name__)

# Smaller weights add nothing to a sum, and their products would be subnormal, which processors handle slowly.
NEGLIGIBLE = 1e-20
AUTOMATIC = (2.0, 1.5, 1.25, 1.12, 1.06, 1.03)
"""The values of m to try in turn. The textbook's 2 suits only a few dimensions."""
SHAPELESS_BELOW, MOST_GAP_SHRINKAGE = 1.01, 10
"""A fit has failed if its memberships are this near to equal, or if its closest centres come this much closer."""


@dataclass(frozen=True)
class FuzzyFit:
    """`centres` (k, width), and the objective and the partition coefficient (1/k to 1) at the last iteration."""

    centres: NDArray
    objective: float
    partition_coefficient: float
    iterations: int
    m: float

    @property
    def shapeless(self) -> bool:
        """Whether every row belongs equally to all clusters."""
        return len(self.centres) > 1 and self.partition_coefficient * len(self.centres) < SHAPELESS_BELOW


def memberships(rows: NDArray, centres: NDArray, m: float) -> NDArray:
    """How much each floating-point row belongs to each centre, (n, k). A row's memberships add up to 1."""
    shares = _closeness(squared_distances(rows, centres).T, m)[1] ** (1 / (m - 1))
    return (shares / shares.sum(axis=0)).T


def _closeness(distances: NDArray, m: float) -> tuple[NDArray, NDArray]:
    """Each row's least squared distance, and its ratio to all of them (k, n), written over `distances`.

    Powers of these ratios cannot overflow, however near m is to 1.
    """
    tiny = np.finfo(distances.dtype).tiny
    least = np.maximum(distances, tiny, out=distances).min(axis=0)
    ratios = np.divide(least, distances, out=distances)
    return least, np.maximum(ratios, max(NEGLIGIBLE ** ((m - 1) / m), tiny), out=ratios)


def fit_fuzzy_centres(rows: RowBlocks, centres: NDArray, *, m: float | str, max_iter: int, tol: float) -> FuzzyFit:
    """Improve `centres` until their squared moves add up to at most `tol` times the objective of a row and column.

    With m="auto", it is the first of AUTOMATIC that draws no two centres together.
    """
    for tried in AUTOMATIC if m == "auto" else [float(m)]:
        fit = _fit(rows, centres, tried, max_iter, tol)
        if not fit.shapeless and _least_gap(fit.centres) >= _least_gap(centres) / MOST_GAP_SHRINKAGE:
            break
    if fit.shapeless:
        logger.warning("With m=%g every row belongs equally to all clusters. Many dimensions need m nearer 1.", fit.m)
    return fit


def _least_gap(centres: NDArray) -> float:
    gaps = squared_distances(centres, centres)
    return float(np.sqrt(gaps.min(where=~np.eye(len(gaps), dtype=bool), initial=np.inf)))


def _fit(rows: RowBlocks, centres: NDArray, m: float, max_iter: int, tol: float) -> FuzzyFit:
    iterations, moved, objective, crispness = 0, np.inf, 0.0, 0.0
    origin = centres.mean(axis=0, dtype=np.float64)
    while iterations < max_iter and moved > tol * objective / (len(rows) * rows.width):
        weights, sums, objective, crispness = map_reduce(rows, _weighted_sums, centres, origin, m)
        means = np.where(weights[:, None] > 0, sums / np.maximum(weights, 1e-300)[:, None], centres)
        iterations, moved = iterations + 1, np.square(means - centres).sum()
        centres = means.astype(centres.dtype)
    return FuzzyFit(centres, float(objective), float(crispness / len(rows)), iterations, m)


def _norms_about(block: Block, origin: NDArray) -> NDArray:
    known, norms = block.memo.get("fuzzy", (None, None))
    if known is None or not np.array_equal(known, origin):
        norms = squared_norms(block.rows - origin.astype(block.rows.dtype))
        block.memo["fuzzy"] = origin, norms
    return norms


def _weighted_sums(block: Block, centres: NDArray, origin: NDArray, m: float) -> tuple[NDArray, NDArray, float, float]:
    """The sums of membership^m, and of that times the row; the objective; and the sum of squared memberships."""
    norms = _norms_about(block, origin)
    factors, offsets = distance_terms(centres, origin, block.rows.dtype)
    totals, sums, objective, crispness = np.zeros(len(centres)), np.zeros(centres.shape), 0.0, 0.0
    for tile in tiles(len(block.rows), 2 * sum(centres.shape)):
        rows = block.rows[tile]
        # With a line for each centre, sums and minima over the centres are quick however few they are.
        distances = factors.T @ rows.T
        distances += offsets[:, None]
        distances += norms[tile]
        least, weights = _closeness(distances, m)
        shares = weights ** (1 / (m - 1))
        whole = shares.sum(axis=0)
        shares /= whole
        # membership^m = membership x ratio x whole^(1 - m), which spares a second power of the matrix.
        scales = whole ** (1 - m)
        weights *= shares
        weights *= scales
        crispness += float(np.vdot(shares, shares))
        objective += float(least @ scales)
        totals += weights.sum(axis=1)
        sums += weights @ rows
    return totals, sums, objective, crispness
