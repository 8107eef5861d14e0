"""A bank of Gabor filters (Manjunath and Ma, 1996), applied in the frequency domain."""

from functools import cache
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy import fft

from imshard.features.base import Descriptor, View

_SIDE = 128
_FREQUENCY = 0.25
_SPREAD = _FREQUENCY / (3 * np.sqrt(2 * np.log(2)))
"""The standard deviation, in cycles a pixel, of a filter that is one octave wide at half its height."""


class GaborBank(Descriptor):
    """log(1 + x) of the mean and standard deviation of each filter's magnitude, in the order (scale, those two, angle).

    Wavelengths are 4, 8, 16... pixels. The picture wraps round at its edges, and its mean tone is ignored.
    """

    standardise = True
    view: ClassVar[View] = View(_SIDE, colour=False)

    scales: int = Field(4, ge=1, le=5)
    orientations: int = Field(6, ge=1, le=16)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.log1p(np.stack([self._responses(image) for image in pixels]))

    def _responses(self, image: NDArray[np.uint8]) -> NDArray[np.float32]:
        spectrum = fft.fft2(image.astype(np.float32), norm="forward")
        spectrum[0, 0] = 0
        statistics = []
        for scale in range(self.scales):
            # Each octave passes half the frequencies of the one before, so its transforms can be half the size.
            side = _SIDE >> scale
            kept = np.r_[: side // 2, -side // 2 : 0]
            filtered = spectrum[np.ix_(kept, kept)] * _filters(side, self.orientations)
            sizes = np.abs(fft.ifft2(filtered, norm="forward", overwrite_x=True))
            statistics += [sizes.mean(axis=(1, 2)), sizes.std(axis=(1, 2))]
        return np.concatenate(statistics)


@cache
def _filters(side: int, orientations: int) -> NDArray[np.float32]:
    angles = np.pi * np.arange(orientations)[:, None, None] / orientations
    frequencies = fft.fftfreq(side)
    down, right = frequencies[:, None] - _FREQUENCY * np.sin(angles), frequencies - _FREQUENCY * np.cos(angles)
    gains = np.exp(-(down**2 + right**2) / (2 * _SPREAD**2))
    return np.where(gains > 1e-6, gains, 0).astype(np.float32)  # Denormal numbers would slow the transforms.
