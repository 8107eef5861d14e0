"""Histograms of Freeman's chain code (1961) round a figure."""

import numpy as np
from numpy.typing import NDArray

from imshard.features.classical.silhouette import ShapeDescriptor, Silhouette

_CODES = np.array([[3, 2, 1], [4, 0, 0], [5, 6, 7]])
"""The code of a step, at [down + 1, right + 1]: 0 is east, and the rest follow anticlockwise."""


class ChainCode(ShapeDescriptor):
    """Square roots of the shares of the eight directions of a step, then of the eight turns between two steps.

    Both ignore position and, roughly, size. The turns also ignore quarter turns of the figure.
    """

    def measure(self, shape: Silhouette) -> NDArray[np.float64]:
        right, down = np.diff(shape.outline, axis=0, append=shape.outline[:1]).T
        codes = _CODES[down + 1, right + 1]
        turns = np.diff(codes, append=codes[:1]) % 8
        return np.sqrt(np.bincount(np.append(codes, turns + 8), minlength=16) / len(codes))
