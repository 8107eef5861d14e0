"""The phase code of Daugman (1993)."""

import numpy as np
from numpy.typing import NDArray

from imshard.features.identities.boundaries import Floats
from imshard.features.identities.iris import BANDS, IrisCode, angular_gains, radial_windows

_WINDOWS = radial_windows(BANDS, 0.45)
_WAVELETS = np.stack([angular_gains(cycles, 0.35) for cycles in (20, 40)])


class PhaseCode(IrisCode):
    """The quadrant of the response to quadrature Gabor wavelets of 20 and 40 cycles a turn: 8,192 bits and a mask."""

    def planes(self, texture: Floats) -> NDArray[np.floating]:
        responses = np.fft.ifft(np.fft.fft(_WINDOWS @ texture) * _WAVELETS[:, None])
        return np.concatenate([responses.real, responses.imag])
