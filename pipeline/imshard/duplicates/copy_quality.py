"""Find the flaws of two confirmed copies: what each has lost, or had added, beside the other."""

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.duplicates import alignment
from imshard.duplicates.alignment import Transform
from imshard.duplicates.comparison import ComparedPicture, Overlay, detail_beyond
from imshard.duplicates.edit_traces import is_enlarged, saved_again
from imshard.duplicates.verdicts import Flaw
from imshard.images.decode import Pixels

_SMALLER, _MUCH_SMALLER = 0.97, 0.6
"""Shares of the other's resolution, along a side."""
_MIN_LOST = 0.002
"""The share of a picture's detail that a crop must have cut off."""
_MIN_CLIPPED = 0.02


def find_flaws(first: ComparedPicture, second: ComparedPicture, overlay: Overlay) -> tuple[Flaw, Flaw]:
    """The flaws of each picture."""
    forth, back = overlay.transform, np.linalg.inv(overlay.transform)
    flaws = np.array(overlay.stamped) * Flaw.STAMPED
    flaws |= _framing(first, second, forth)
    flaws |= _tones(first, second, overlay)
    zoom = alignment.magnification(forth, first.shape, second.shape)
    if zoom < _SMALLER:
        flaws |= _resolution(second, first, back, zoom)[::-1]
    elif 1 / zoom < _SMALLER:
        flaws |= _resolution(first, second, forth, 1 / zoom)
    elif not flaws.any():  # Only now is it worth decoding both at full size.
        flaws |= np.array(saved_again(first, second, forth)) * Flaw.SAVED_AGAIN
    return Flaw(int(flaws[0])), Flaw(int(flaws[1]))


def _framing(first: ComparedPicture, second: ComparedPicture, transform: Transform) -> list[int]:
    """What follows from the part of each picture that lies beyond the other's frame."""
    sides = (first.grey, transform), (second.grey, np.linalg.inv(transform))
    seams = [_seam(*side) for side in sides]
    # A tilt leaves a part of both beyond the other, but only one was filled in.
    bordered = [seams[own] > seams[1 - own] for own in (0, 1)]
    wider = [not bordered[own] and detail_beyond(*sides[own]) > _MIN_LOST for own in (0, 1)]
    return [Flaw.BORDERED * bordered[own] | Flaw.CROPPED * wider[1 - own] for own in (0, 1)]


def _seam(grey: Pixels, transform: Transform) -> float:
    """The share of the other's frame at which a border ends: one level, but for a caption. 0 if there is no border.

    A plain background runs on across the frame, so it shows neither a border nor a crop.
    """
    outside = (~alignment.covered(transform, grey.shape, margin=2)).view(np.uint8)
    if not outside.any():
        return 0
    level = cv2.calcHist([grey], [0], outside, [256], [0, 256]).argmax()
    filled = cv2.inRange(grey, np.array(level - 8.0), np.array(level + 8.0))
    near, far = (cv2.dilate(outside, np.ones((side, side), np.uint8)) for side in (9, 15))
    rim = cv2.subtract(outside, cv2.erode(outside, np.ones((5, 5), np.uint8)))
    whole, outer, inner = (cv2.mean(filled, mask)[0] / 255 for mask in (outside, rim, cv2.subtract(far, near)))
    return outer - inner if whole > 0.7 and outer > 0.9 and outer - inner > (0.1 if whole > 0.98 else 0.2) else 0


def _tones(first: ComparedPicture, second: ComparedPicture, overlay: Overlay) -> list[int]:
    *pair, shared = alignment.laid_together(first.colours, second.colours, overlay.transform)
    if not shared.any():
        return [Flaw.NONE, Flaw.NONE]
    vivid = [np.ptp(np.atleast_3d(pixels)[shared].T.copy(), axis=0).mean() for pixels in pair]
    grey = [bool(vivid[own] < 0.5 and vivid[1 - own] > 2) for own in (0, 1)]
    if any(overlay.stamped) or any(grey) or pair[0].shape != pair[1].shape:
        return [Flaw.GREY * each for each in grey]
    return [Flaw.CLIPPED * _is_clipped(pair[own], pair[1 - own], shared) for own in (0, 1)]


def _is_clipped(own: Pixels, other: Pixels, shared: NDArray[np.bool_]) -> bool:
    """Whether one picture is at either end of its range over an area in which the other still has shades."""
    for end in (own >= 250, own <= 5):
        # An outline may be out by a pixel.
        inside = np.asarray(cv2.erode(end.view(np.uint8), np.ones((3, 3), np.uint8)))[shared] > 0
        shades = np.sort(other[shared][inside])
        if len(shades) > _MIN_CLIPPED * inside.size and shades[len(shades) * 9 // 10] - shades[len(shades) // 10] > 16:
            return True
    return False


def _resolution(
    small: ComparedPicture, large: ComparedPicture, transform: Transform, share: float
) -> tuple[Flaw, Flaw]:
    if is_enlarged(small, large, transform):
        return Flaw.NONE, Flaw.ENLARGED
    return Flaw.SMALLER | Flaw.MUCH_SMALLER if share < _MUCH_SMALLER else Flaw.SMALLER, Flaw.NONE
