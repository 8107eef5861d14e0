"""A joint histogram of hue, saturation and value."""

from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.features.base import Descriptor, View


class HsvHistogram(Descriptor):
    """Square roots of the share of pixels in each (hue, saturation, value) bin, wherever they are in the picture.

    The roots make Euclidean distance the Hellinger distance, so that one large background does not decide it.
    """

    hues: int = Field(12, ge=1, le=64)
    saturations: int = Field(4, ge=1, le=16)
    values: int = Field(4, ge=1, le=16)
    view: ClassVar[View] = View(128)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        side = pixels.shape[1]
        converted = cv2.cvtColor(pixels.reshape(-1, side, 3), cv2.COLOR_RGB2HSV_FULL).reshape(pixels.shape)
        bins = [self.hues, self.saturations, self.values]
        counts = [cv2.calcHist([image], [0, 1, 2], None, bins, [0, 256] * 3).ravel() for image in converted]
        return np.sqrt(np.stack(counts) / side**2, dtype=np.float32)
