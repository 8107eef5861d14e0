"""Statistics of grey-level co-occurrence matrices (Haralick, Shanmugam and Dinstein, 1973)."""

from typing import Annotated, ClassVar

import numba
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.features.base import Descriptor, View

LEVELS = 32
_DIRECTIONS = np.array([(0, 1), (1, 1), (1, 0), (1, -1)])

_ROW, _COLUMN = np.indices((LEVELS, LEVELS), np.float64).reshape(2, -1)
_GAP = np.abs(_ROW - _COLUMN)
_EXPECTED = np.stack([_GAP**2, _GAP, 1 / (1 + _GAP**2), (_ROW + _COLUMN) / 2, (_ROW**2 + _COLUMN**2) / 2], axis=1)


class Cooccurrence(Descriptor):
    """Five statistics of the symmetric matrix of 32 grey levels, for each distance and each of four directions.

    They are log(1 + contrast), log(1 + dissimilarity), homogeneity, the root of energy, and correlation.
    A diagonal step is `distance` pixels along both axes.
    """

    standardise = True
    view: ClassVar[View] = View(128, colour=False)

    distances: tuple[Annotated[int, Field(ge=1, le=32)], ...] = Field((1, 4), min_length=1)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        steps = np.concatenate([_DIRECTIONS * distance for distance in self.distances])
        counts = np.zeros((len(pixels), len(steps), LEVELS**2), np.int32)
        _count_pairs(np.ascontiguousarray(pixels // (256 // LEVELS)), steps, counts)
        pairs = np.prod(pixels.shape[1] - np.abs(steps), axis=1)
        contrast, dissimilarity, homogeneity, mean, square = np.moveaxis(counts @ _EXPECTED / pairs[:, None], 2, 0)
        square_counts = counts.reshape(*counts.shape[:2], LEVELS, LEVELS)
        symmetric = square_counts + square_counts.swapaxes(2, 3)
        energy = np.sqrt(np.einsum("nsij,nsij->ns", symmetric, symmetric)) / (2 * pairs)
        correlation = 1 - contrast / (2 * np.maximum(square - mean**2, 1e-12))
        statistics = [np.log1p(contrast), np.log1p(dissimilarity), homogeneity, np.sqrt(energy), correlation]
        return np.hstack(statistics, dtype=np.float32)


@numba.njit(cache=True, nogil=True)
def _count_pairs(levels: NDArray[np.uint8], steps: NDArray[np.int64], counts: NDArray[np.int32]) -> None:
    side = levels.shape[1]
    for index in range(len(levels)):
        for step in range(len(steps)):
            down, right = steps[step, 0], steps[step, 1]
            found = counts[index, step]
            for row in range(side - down):
                first, second = levels[index, row, max(0, -right) :], levels[index, row + down, max(0, right) :]
                for column in range(side - abs(right)):
                    found[np.uint16(first[column] * LEVELS + second[column])] += 1
