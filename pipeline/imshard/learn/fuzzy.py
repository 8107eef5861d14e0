"""Bezdek's fuzzy c-means, as plain functions."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from imshard.learn.assign import squared_distances, tiles
from imshard.learn.blocks import RowBlocks, map_reduce
from imshard.learn.spans import Block

logger = logging.getLogger(__name__)

# Smaller weights add nothing to a sum, and their products would be subnormal, which processors handle slowly.
NEGLIGIBLE = 1e-20


@dataclass(frozen=True)
class FuzzyFit:
    """`centres` (k, width), and the objective and the partition coefficient (1/k to 1) at the last iteration."""

    centres: NDArray
    objective: float
    partition_coefficient: float
    iterations: int


def memberships(rows: NDArray, centres: NDArray, m: float) -> NDArray:
    """How much each floating-point row belongs to each centre, (n, k). A row's memberships add up to 1."""
    return _memberships(squared_distances(rows, centres), m)


def _memberships(distances: NDArray, m: float) -> NDArray:
    # Ratios to the nearest distance cannot overflow, however near m is to 1.
    shares = np.maximum(distances, np.finfo(distances.dtype).tiny)
    np.divide(shares.min(axis=1, keepdims=True), shares, out=shares)
    if m != 2:
        np.maximum(shares, max(NEGLIGIBLE ** ((m - 1) / m), np.finfo(shares.dtype).tiny), out=shares)
        shares **= 1 / (m - 1)
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def fit_fuzzy_centres(rows: RowBlocks, centres: NDArray, *, m: float, max_iter: int, tol: float) -> FuzzyFit:
    """Improve `centres` until their squared moves add up to at most `tol` times the objective of a row and column."""
    iterations, moved, objective, crispness = 0, np.inf, 0.0, 0.0
    while iterations < max_iter and moved > tol * objective / (len(rows) * rows.width):
        origin = centres.mean(axis=0)
        weights, sums, objective, crispness = map_reduce(rows, _weighted_sums, centres - origin, origin, m)
        means = np.where(weights[:, None] > 0, origin + sums / np.maximum(weights, 1e-300)[:, None], centres)
        iterations, moved = iterations + 1, np.square(means - centres).sum()
        centres = means.astype(centres.dtype)
    coefficient = crispness / len(rows)
    if len(centres) > 1 and coefficient * len(centres) < 1.01:
        logger.warning("With m=%g every row belongs equally to all clusters. Many dimensions need m near 1.1.", m)
    return FuzzyFit(centres, float(objective), float(coefficient), iterations)


def _weighted_sums(block: Block, centres: NDArray, origin: NDArray, m: float) -> tuple[NDArray, NDArray, float, float]:
    totals, sums, objective, crispness = np.zeros(len(centres)), np.zeros(centres.shape), 0.0, 0.0
    for tile in tiles(len(block.rows), sum(centres.shape)):
        rows = block.rows[tile] - origin.astype(block.rows.dtype)
        distances = squared_distances(rows, centres)
        weights = _memberships(distances, m)
        crispness += float(np.vdot(weights, weights))
        weights **= m
        objective += float(np.vdot(weights, distances))
        totals += weights.sum(axis=0, dtype=np.float64)
        sums += weights.T @ rows
    return totals, sums, objective, crispness
