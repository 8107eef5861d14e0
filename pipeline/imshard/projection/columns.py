"""Choices about single columns, made before the axes are found: which to keep, and how noisy each is."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard import learn
from imshard.learn.blocks import RowBlocks
from imshard.projection.scaling import ColumnGroup, Doubles

_FACTOR_ITERATIONS = 30
_LEAST_NOISE = 0.01
"""Of a column's variance. Without a floor, a column that the factors explain wholly would drown the rest."""


def best_columns(scores: Doubles, blocks: Sequence[ColumnGroup], share: float) -> NDArray[np.bool_]:
    """Mark the highest-scoring `share` of each descriptor's columns."""
    kept, start = np.zeros(len(scores), bool), 0
    for block in blocks:
        order = np.argsort(-scores[start : start + block.width], kind="stable")
        kept[start + order[: math.ceil(share * block.width)]] = True
        start += block.width
    return kept


def inverse_noise(rows: RowBlocks | NDArray[Any], variances: Doubles, factors: int) -> Doubles:
    """One over each column's own noise under factor analysis. In those units, the principal axes span the factors."""
    count, width = rows.shape
    if min(count, width) <= factors + 1:  # The factors would explain everything, and say nothing of noise.
        return np.ones(width)
    model = learn.FactorAnalysis(factors, max_iter=_FACTOR_ITERATIONS, tol=1e-3 * count * width).fit(rows)
    noise = np.maximum(model.noise_variance_, _LEAST_NOISE * np.maximum(variances, _LEAST_NOISE * variances.mean()))
    return np.asarray(1 / np.sqrt(noise))
