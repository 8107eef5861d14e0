"""Cheap measures of what may be wrong with a picture. They run on every image, so they read a sample of its rows."""

from math import sqrt

import cv2
import numpy as np
from numpy.typing import NDArray

_ROWS = 32
_REACH = 4
"""Pixels over which a sharp edge has finished changing and a blurred one has not."""
_ROUNDING = 1 / 6
"""The mean squared difference that rounding to whole tones puts between two pixels."""
_CLIPPED = 250
_ONE_TONE = 12
_BRIGHT_QUANTILE = 0.95
"""Darkness is judged by this tone, which a few highlights do not move."""


def measure_quality(pixels: NDArray[np.uint8]) -> tuple[float, float, float, float]:
    """Measure (h, w) grey or (h, w, 3) RGB pixels. Each result is in 0..1, and higher means more of the fault.

    blur: how gradually tones change, along the worse of the two axes. It does not depend on contrast.
    darkness: how far the brightest twentieth of the picture stays below white.
    glare: the share of pixels that are clipped to white.
    emptiness: the share of pixels within the commonest narrow band of tones.
    """
    step = max(1, len(pixels) // _ROWS)
    rows = pixels[step // 2 :: step]
    grey = np.asarray(cv2.cvtColor(rows, cv2.COLOR_RGB2GRAY), np.uint8) if rows.ndim == 3 else rows
    up_to = cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel().cumsum(dtype=np.float64) / grey.size
    darkness = 1 - int(up_to.searchsorted(_BRIGHT_QUANTILE)) / 255
    emptiness = max(up_to[_ONE_TONE - 1], (up_to[_ONE_TONE:] - up_to[:-_ONE_TONE]).max())
    across = _softness(grey[:, :-_REACH], grey[:, 1 : 1 - _REACH], grey[:, _REACH:])
    down = _softness(pixels[:-_REACH:step], pixels[1 : 1 - _REACH : step], pixels[_REACH::step])
    return max(across, down), darkness, float(1 - up_to[_CLIPPED - 1]), float(emptiness)


def _softness(here: NDArray[np.uint8], near: NDArray[np.uint8], far: NDArray[np.uint8]) -> float:
    """0 where tones change as much in one pixel as in `_REACH` (noise), and 1 where they change evenly (a ramp)."""
    if not here.size:
        return 0.0
    short = cv2.norm(here, near, cv2.NORM_L2SQR) / here.size - _ROUNDING
    long = cv2.norm(here, far, cv2.NORM_L2SQR) / here.size - _ROUNDING
    if long <= 0:  # Nothing changes along this axis, so there is nothing to be blurred.
        return 0.0
    growth = sqrt(long / max(short, long / _REACH**2))
    return max(0.0, (growth - 1) / (_REACH - 1))
