"""Scale the descriptors' blocks of features so that each has its share of the distance between images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
SAMPLING_FLOOR, COPIES_FLOOR, SMALL_UNITS_FLOOR = 0.5, 0.01, 1e-4
"""The least variance, in squared means: one part that falls with the count, and either of two that stay."""


class ColumnGroup(NamedTuple):
    """One descriptor's columns: how many, their share of the variance, and whether each has a unit of its own."""

    width: int
    weight: float = 1.0
    standardise: bool = False


def column_scales(mean: Doubles, variance: Doubles, count: int, blocks: Sequence[ColumnGroup]) -> Doubles:
    """The (width,) factors that bring the total variance to 1, or to less where the rows hardly differ."""
    edges = np.cumsum([block.width for block in blocks])[:-1]
    total = sum(block.weight for block in blocks)
    scales = []
    for block, means, variances in zip(blocks, np.split(mean, edges), np.split(variance, edges), strict=True):
        # A few images, or copies of one, do not show how far images differ. The features' own size then stands in.
        floor = means**2 * (SAMPLING_FLOOR / count + COPIES_FLOOR)
        if block.standardise:
            if (variances > floor).any():  # The rows do differ, so a column that varies little is just in small units.
                floor = means**2 * (SAMPLING_FLOOR / count + SMALL_UNITS_FLOOR)
            spread = np.maximum(variances, floor)
            spread = np.where(spread > 0, spread, spread.mean()) * block.width
        else:
            spread = np.full(block.width, max(variances.sum(), floor.sum()))
        scales.append(np.sqrt(block.weight / total / np.where(spread > 1e-24, spread, 1)))
    return np.concatenate(scales)
