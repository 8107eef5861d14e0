"""How large and how light a figure is, in the picture's own pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard.features.base import Descriptor, View
from imshard.features.classical.region import RegionMeasures
from imshard.images.decode import Picture

_UNIT = 64


class Size(Descriptor):
    """The logarithms of a figure's length and breadth, and its brightness from 0 to 1.

    Every other descriptor sees a picture resized, so this is the one that tells a large object from a small one.
    """

    standardise = True

    @property
    def view(self) -> View:
        return RegionMeasures().view

    def prepare(self, picture: Picture) -> NDArray[Any]:
        length, breadth, _, brightness = RegionMeasures().describe(picture.view(*self.view)[None])[0, :4]
        diagonal = np.sqrt(2) * max(picture.width, picture.height) / _UNIT
        return np.array([np.log(length * diagonal), np.log(breadth * diagonal), brightness], np.float32)

    def blank(self) -> NDArray[Any]:
        return np.zeros(3, np.float32)

    def describe(self, pixels: NDArray[Any]) -> NDArray[Any]:
        return pixels
