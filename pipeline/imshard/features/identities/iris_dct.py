"""The DCT code of Monro, Rakshit and Zhang (2007)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from imshard.features.identities.boundaries import Floats
from imshard.features.identities.iris import BANDS, PLANES, IrisCode, radial_windows

_LENGTH = 12
_WINDOWS = radial_windows(BANDS, 0.45)
_PHASES = np.pi * (np.arange(_LENGTH)[:, None] + 0.5) / _LENGTH
_BASIS = np.sin(_PHASES) ** 2 * np.cos(_PHASES * np.arange(1, PLANES + 1))
"""(_LENGTH, PLANES) the first cosines after the constant, under a Hann window."""


class DctCode(IrisCode):
    """Signs of the differences between the DCT coefficients of angular patches that overlap by half.

    Each patch is averaged across its band. Unlike the paper's, patches are not slanted, and one starts at every angle.
    """

    def planes(self, texture: Floats) -> NDArray[np.floating]:
        bands = np.pad(_WINDOWS @ texture, ((0, 0), (_LENGTH // 2, _LENGTH // 2 - 1)), mode="wrap")
        coefficients = (sliding_window_view(bands, _LENGTH, axis=1) @ _BASIS).transpose(2, 0, 1)
        return np.roll(coefficients, -_LENGTH // 4, axis=2) - np.roll(coefficients, _LENGTH // 4, axis=2)
