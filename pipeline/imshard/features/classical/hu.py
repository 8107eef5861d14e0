"""Hu's seven moment invariants (1962)."""

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.features.classical.silhouette import ShapeDescriptor, Silhouette

_DEGREES = np.array([1, 2, 2, 2, 4, 3, 4])


class HuMoments(ShapeDescriptor):
    """Seven values that ignore position, size and rotation. The last changes sign in a mirror.

    Each invariant is a polynomial in the moments, and is given as arcsinh(x * 50 ** degree) / degree. That is
    the usual signed logarithm, but does not blow up the noise in those that are zero for a symmetric figure.
    """

    standardise = True

    def measure(self, shape: Silhouette) -> NDArray[np.float64]:
        invariants = cv2.HuMoments(shape.moments).ravel()
        return np.arcsinh(invariants * 50**_DEGREES) / _DEGREES
