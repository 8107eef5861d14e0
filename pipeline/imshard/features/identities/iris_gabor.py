"""An iris as a vector of Gabor energies, after Ma, Wang and Tan (2002)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard.features.identities.boundaries import Floats
from imshard.features.identities.iris import IrisDescriptor, angular_gains, radial_windows
from imshard.features.identities.unwrapping import ANGLES, RINGS

_BANDS, _SECTORS = 4, 16
_RADIAL = radial_windows(_BANDS, 0.5) * np.exp(
    2j * np.pi * np.arange(RINGS) * np.array([-3, 0, 3])[:, None, None] / RINGS
)
"""(orientations, _BANDS, RINGS)"""
_ANGULAR = np.stack([angular_gains(cycles, 0.3) for cycles in (12, 24, 48)])
_POOLS = np.exp(24 * (np.cos(2 * np.pi * (np.arange(ANGLES)[:, None] / ANGLES - np.arange(_SECTORS) / _SECTORS)) - 1))
"""(ANGLES, _SECTORS) soft sectors, wide enough that a tilted head changes them little."""


class IrisGaborBank(IrisDescriptor):
    """The magnitudes of 9 filters (3 scales at 3 orientations): in each of 4 x 16 patches, then over the whole iris.

    A patch's value is relative to the whole, so that focus cancels, and is 0 where the patch is hidden. The projection
    divides each column by its deviation, which makes the distance a weighted Euclidean one.
    """

    standardise = True

    def describe(self, pixels: NDArray[Any]) -> Floats:
        return np.stack([_energies(texture, share) for texture, share in pixels])


def _energies(texture: Floats, share: Floats) -> Floats:
    sizes = np.abs(np.fft.ifft(np.fft.fft(_RADIAL @ texture) * _ANGULAR[:, None, None]))
    windows = np.abs(_RADIAL[0])
    seen = (windows @ share / windows.sum(axis=1, keepdims=True)) ** 2
    overall = (sizes * seen).sum(axis=(2, 3), keepdims=True) / (seen.sum() + 1e-6) + 1e-6
    local = ((sizes / overall - 1) * seen) @ _POOLS / _POOLS[:, 0].sum()
    return np.concatenate([local.ravel(), np.log(overall).ravel()], dtype=np.float32)
