"""Filters over a square of `side` pixels around each pixel."""

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.images.decode import Pixels

Mask = NDArray[np.bool_]


def softened(pixels: Pixels, side: int = 3) -> Pixels:
    return np.asarray(cv2.GaussianBlur(pixels, (side, side), 0))


def without_shading(grey: Pixels, side: int, depth: int = cv2.CV_16S) -> NDArray:
    """Each level less the mean around it, as OpenCV's signed type `depth`."""
    return np.asarray(cv2.subtract(grey, cv2.blur(grey, (side, side)), dtype=depth))


def edges(grey: Pixels, side: int = 3) -> Pixels:
    """The range of levels around each pixel."""
    return np.asarray(cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8)))


def grown(mask: Mask, side: int) -> Mask:
    return np.asarray(cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8))).view(np.bool_)
