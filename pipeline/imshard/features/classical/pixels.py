"""Raw pixels."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.features.base import Descriptor, View


class Pixels(Descriptor):
    """The picture itself, reduced to a small square: side * side values in 0..1, or three times that in colour."""

    side: int = Field(16, ge=1, le=256)
    colour: bool = True

    @property
    def view(self) -> View:
        return View(self.side, self.colour)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.divide(pixels.reshape(len(pixels), -1), 255, dtype=np.float32)
