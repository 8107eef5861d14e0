"""Energies in rings and wedges of the two-dimensional Fourier spectrum."""

from functools import cache
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy import fft

from imshard.features.base import Descriptor, View

_SIDE = 128
_WINDOW = np.outer(np.hanning(_SIDE), np.hanning(_SIDE)).astype(np.float32)
_LOWEST = 2
"""In cycles a picture. Anything slower is lighting rather than texture."""


class RingsAndWedges(Descriptor):
    """Square roots of each ring's share of the amplitude spectrum, then of each wedge's. Contrast does not count.

    Rings tell coarse from fine whatever the direction, and grow by a constant ratio. Wedges tell the direction
    whatever the coarseness; the first is centred on changes across the picture.
    """

    standardise = True
    view: ClassVar[View] = View(_SIDE, colour=False)

    rings: int = Field(10, ge=1, le=16)
    wedges: int = Field(12, ge=1, le=36)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        centred = pixels - pixels.mean(axis=(1, 2), keepdims=True).astype(np.float32)
        # The window keeps the picture's own edges from showing as a cross in the spectrum.
        amplitudes = np.abs(fft.rfft2(centred * _WINDOW)).reshape(len(pixels), 1, -1)
        sums = (amplitudes @ _regions(self.rings, self.wedges))[:, 0]
        return np.sqrt(sums / np.maximum(sums[:, : self.rings].sum(axis=1, keepdims=True), 1e-3))


@cache
def _regions(rings: int, wedges: int) -> NDArray[np.float32]:
    """(frequencies, rings + wedges): how much each frequency of the half spectrum counts towards each region."""
    down, right = np.meshgrid(fft.fftfreq(_SIDE, 1 / _SIDE), fft.rfftfreq(_SIDE, 1 / _SIDE), indexing="ij")
    ring = np.digitize(np.hypot(down, right), np.geomspace(_LOWEST, _SIDE / 2, rings + 1) - 1e-6) - 1
    wedge = np.round(np.arctan2(down, right) / np.pi * wedges) % wedges
    members = np.dstack([ring[..., None] == np.arange(rings), wedge[..., None] == np.arange(wedges)])
    # Every column but the first also stands for its mirror image in the other half.
    weights = np.where(right > 0, 2, 1) * ((ring >= 0) & (ring < rings))
    return (members * weights[..., None]).reshape(-1, rings + wedges).astype(np.float32)
