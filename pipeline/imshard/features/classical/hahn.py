"""Discrete orthogonal Hahn moments (Yap, Paramesran and Ong, 2007)."""

from functools import cache
from math import comb

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.features.classical.silhouette import CANVAS, ShapeDescriptor, Silhouette

FOCUS = 2
"""Both parameters of the polynomials. 0 would weigh the whole canvas alike; more favours its middle."""


class HahnMoments(ShapeDescriptor):
    """The moments of orders p down and q across with p + q <= degree, by p and then q.

    They ignore position and size, and unlike Hu's and Zernike's they tell a 6 from a 9.
    """

    degree: int = Field(12, ge=1, le=24)

    def measure(self, shape: Silhouette) -> NDArray[np.float64]:
        basis, orders = _polynomials(self.degree), np.arange(self.degree + 1)
        return (basis.T @ shape.canvas() @ basis)[orders[:, None] + orders <= self.degree] / CANVAS


@cache
def _polynomials(degree: int) -> NDArray[np.float64]:
    """(CANVAS, degree + 1) orthonormal weighted polynomials, each positive at the first pixel.

    Orthogonalising under Hahn's weight gives the same functions as his series, which cancels badly at high orders.
    """
    weight = [comb(FOCUS + x, x) * comb(FOCUS + CANVAS - 1 - x, FOCUS) for x in range(CANVAS)]
    plain = np.polynomial.legendre.legvander(np.linspace(-1, 1, CANVAS), degree)
    basis = np.linalg.qr(np.sqrt(weight)[:, None] * plain).Q
    return basis * np.sign(basis[0])
