"""Colour moments (Stricker and Orengo, 1995), in luma and chroma because hue has no meaningful mean."""

from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.features.base import Descriptor, View


class ColourMoments(Descriptor):
    """The means, standard deviations and cube roots of the third central moments of Y, Cr and Cb: 9 values in -1..1."""

    standardise = True
    view: ClassVar[View] = View(32)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        converted = cv2.cvtColor(pixels.reshape(len(pixels), -1, 3), cv2.COLOR_RGB2YCrCb)
        channels = np.ascontiguousarray(converted.transpose(0, 2, 1), np.float64)
        mean = channels.mean(axis=2)
        centred = channels - mean[..., None]
        squares = centred * centred
        moments = [mean, np.sqrt(squares.mean(axis=2)), np.cbrt((squares * centred).mean(axis=2))]
        return (np.hstack(moments) / 255).astype(np.float32)
