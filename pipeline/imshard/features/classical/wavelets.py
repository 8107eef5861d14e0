"""Multiresolution energies of the Haar wavelet transform."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.features.base import Descriptor, View


class WaveletEnergies(Descriptor):
    """log(1 + x) of the mean size and root mean square of each detail band, in the order (level, band, those two).

    Levels go from fine to coarse. The bands hold changes down, across and along the diagonals, in grey levels.
    """

    standardise = True
    view: ClassVar[View] = View(128, colour=False)

    levels: int = Field(5, ge=1, le=7)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        smooth = pixels.astype(np.float32)
        energies = []
        for _ in range(self.levels):
            sums, steps = smooth[:, ::2] + smooth[:, 1::2], smooth[:, ::2] - smooth[:, 1::2]
            smooth = (sums[..., ::2] + sums[..., 1::2]) * np.float32(0.25)
            bands = (
                steps[..., ::2] + steps[..., 1::2],
                sums[..., ::2] - sums[..., 1::2],
                steps[..., ::2] - steps[..., 1::2],
            )
            for band in bands:
                sizes = np.abs(band).reshape(len(pixels), -1)
                energies += [sizes.mean(axis=1), np.sqrt(np.square(sizes).mean(axis=1))]
        return np.log1p(np.stack(energies, axis=1) / 4)
