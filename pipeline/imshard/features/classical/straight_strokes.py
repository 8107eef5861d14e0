"""Stroke directions of a glyph after moment normalisation."""

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.features.classical.strokes import SIDE, Strokes

_SPREAD = 5.5
"""The standard deviation of a straightened glyph's ink along its longer axis, in pixels."""


class StraightStrokes(Strokes):
    """`Strokes` of the glyph once it is centred, rid of its slant and brought to a standard size."""

    def ink(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.stack([_straightened(image) for image in super().ink(pixels)])


def _straightened(ink: NDArray[np.float32]) -> NDArray[np.float32]:
    moments = cv2.moments(ink)
    mass = moments["m00"]
    if not mass:
        return ink
    # The quarters keep a glyph of one row or one column from having no size.
    tall = moments["mu02"] / mass + 0.25
    slant = moments["mu11"] / mass / tall
    wide = moments["mu20"] / mass + 0.25 - slant**2 * tall
    # The shorter axis is widened only part of the way, or a 1 would become a block.
    longer = max(wide, tall)
    across, down = (wide * longer) ** 0.25 / _SPREAD, (tall * longer) ** 0.25 / _SPREAD
    middle = (SIDE - 1) / 2
    source = [
        [across, slant * down, moments["m10"] / mass - middle * (across + slant * down)],
        [0, down, moments["m01"] / mass - middle * down],
    ]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(ink, np.array(source), (SIDE, SIDE), flags=flags))
