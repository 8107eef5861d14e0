"""Magnitudes of Zernike moments (Khotanzad and Hong, 1990)."""

from functools import cache
from math import comb

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.features.classical.silhouette import CANVAS, ShapeDescriptor, Silhouette


class ZernikeMoments(ShapeDescriptor):
    """Square roots of the magnitudes for each order n and repetition m = n % 2, n % 2 + 2... n, over the figure's area.

    They ignore position, size, rotation and mirroring. The unit disc reaches two radii of gyration.
    """

    degree: int = Field(12, ge=2, le=24)

    def measure(self, shape: Silhouette) -> NDArray[np.float32]:
        canvas = shape.canvas().ravel()
        real, imaginary = (_basis(self.degree) @ canvas).reshape(2, -1)
        return np.sqrt(np.hypot(real, imaginary) / max(canvas.sum(), 1))


@cache
def _basis(degree: int) -> NDArray[np.float32]:
    """(2 * moments, CANVAS ** 2): the real parts of the orthonormal polynomials, then their imaginary parts."""
    steps = (2 * np.arange(CANVAS) + 1) / CANVAS - 1
    points = (steps + 1j * steps[:, None]).ravel()
    radius, angle = np.abs(points), np.angle(points)
    rows = []
    for n in range(degree + 1):
        for m in range(n % 2, n + 1, 2):
            half = (n - m) // 2
            terms = [(-1) ** k * comb(n - k, k) * comb(n - 2 * k, half - k) for k in range(half + 1)]
            radial = np.polyval(terms, radius**2) * radius**m
            rows.append(np.sqrt(n + 1) * radial * np.exp(-1j * m * angle) * (radius <= 1))
    return np.vstack([np.real(rows), np.imag(rows)], dtype=np.float32)
