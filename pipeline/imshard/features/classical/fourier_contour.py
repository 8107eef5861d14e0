"""Fourier descriptors of a closed contour (Granlund, 1972; Zhang and Lu, 2002)."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.features.classical.silhouette import ShapeDescriptor, Silhouette, resample

_POINTS = 256


class FourierContour(ShapeDescriptor):
    """Square roots of the magnitudes of harmonics 1, 2... of the outline x + iy, then of -1, -2..., then of those of
    its distance from its centre. They ignore position, size, rotation, mirroring and where the outline starts.
    """

    harmonics: int = Field(16, ge=1, le=_POINTS // 2 - 1)

    def measure(self, shape: Silhouette) -> NDArray[np.float64]:
        points = resample(shape.outline, _POINTS)
        points -= points.mean()
        radii = np.abs(points)
        position, distance = np.abs(np.fft.fft([points, radii])) / max(radii.sum(), 1)
        orders = np.arange(1, self.harmonics + 1)
        return np.sqrt(np.concatenate([position[-orders], position[orders], distance[orders]]))
