"""Where the colours are in a picture."""

from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.features.base import Descriptor, View

# Chroma varies far less than luma between photographs, and would otherwise hardly count.
_GAINS = np.array([1, 3, 3], np.float32) / 255
_NEUTRAL = np.float32(128)


class ColourLayout(Descriptor):
    """The mean Y, Cr and Cb of each cell of a grid, measured from mid-grey: grid * grid * 3 values, row by row."""

    grid: int = Field(4, ge=1, le=32)
    view: ClassVar[View] = View(32)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        cells = np.stack([cv2.resize(image, (self.grid, self.grid), interpolation=cv2.INTER_AREA) for image in pixels])
        converted = cv2.cvtColor(cells.reshape(len(pixels), -1, 3), cv2.COLOR_RGB2YCrCb)
        return ((converted - _NEUTRAL) * _GAINS).reshape(len(pixels), -1).astype(np.float32)
