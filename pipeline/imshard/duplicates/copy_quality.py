"""Find the flaws of two confirmed copies: what each has lost, or had added, beside the other."""

import cv2
import numpy as np

from imshard.duplicates import alignment
from imshard.duplicates.alignment import Transform
from imshard.duplicates.comparison import ComparedPicture, Overlay, detail_beyond
from imshard.duplicates.edit_traces import is_enlarged, saved_again
from imshard.duplicates.filters import Mask
from imshard.duplicates.verdicts import Flaw
from imshard.images.decode import Pixels

_SMALLER, _MUCH_SMALLER = 0.97, 0.6  # Shares of the other's resolution, along a side. The second outweighs a crop.
_MIN_LOST = 0.002  # The share of a picture's detail that a crop must have cut off.

_SEAM_SLACK, _FILL_LEVELS = 2, 8.0  # Pixels and levels by which resampling and compression blur a border.
_RIM_SIDE, _NEAR_SIDE, _FAR_SIDE = 5, 9, 15  # Pixels. They pick a strip on each side of the frame, clear of the blur.
_MIN_FILL, _MIN_RIM_FILL, _BARE_FILL = 0.7, 0.9, 0.98  # Shares of a border at one level. The rest may be a caption.
_MIN_BARE_SEAM, _MIN_SEAM = 0.1, 0.2  # Shares of the frame at which it ends. A bare border needs less proof.

_GREY_CHROMA, _COLOUR_CHROMA = 0.5, 2  # Mean levels between channels. The gap keeps near-greys from counting as either.
_BLACK, _WHITE = 5, 250  # Levels that count as the ends of the range, since compression shifts them.
_MIN_CLIPPED, _MIN_SHADES = 0.02, 16  # Share of the picture, and levels that the other spans there: less may be noise.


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
    outside = (~alignment.covered(transform, grey.shape, margin=_SEAM_SLACK)).view(np.uint8)
    if not outside.any():
        return 0
    level = cv2.calcHist([grey], [0], outside, [256], [0, 256]).argmax()
    filled = cv2.inRange(grey, np.array(level - _FILL_LEVELS), np.array(level + _FILL_LEVELS))
    near, far = (cv2.dilate(outside, np.ones((side, side), np.uint8)) for side in (_NEAR_SIDE, _FAR_SIDE))
    rim = cv2.subtract(outside, cv2.erode(outside, np.ones((_RIM_SIDE, _RIM_SIDE), np.uint8)))
    whole, outer, inner = (cv2.mean(filled, mask)[0] / 255 for mask in (outside, rim, cv2.subtract(far, near)))
    least = _MIN_BARE_SEAM if whole > _BARE_FILL else _MIN_SEAM
    return outer - inner if whole > _MIN_FILL and outer > _MIN_RIM_FILL and outer - inner > least else 0


def _tones(first: ComparedPicture, second: ComparedPicture, overlay: Overlay) -> list[int]:
    *pair, shared = alignment.laid_together(first.colours, second.colours, overlay.transform)
    if not shared.any():
        return [Flaw.NONE, Flaw.NONE]
    vivid = [np.ptp(np.atleast_3d(pixels)[shared].T.copy(), axis=0).mean() for pixels in pair]
    grey = [bool(vivid[own] < _GREY_CHROMA and vivid[1 - own] > _COLOUR_CHROMA) for own in (0, 1)]
    if any(overlay.stamped) or any(grey) or pair[0].shape != pair[1].shape:
        return [Flaw.GREY * each for each in grey]
    return [Flaw.CLIPPED * _is_clipped(pair[own], pair[1 - own], shared) for own in (0, 1)]


def _is_clipped(own: Pixels, other: Pixels, shared: Mask) -> bool:
    """Whether one picture is at either end of its range over an area in which the other still has shades."""
    for end in (own >= _WHITE, own <= _BLACK):
        # An outline may be out by a pixel.
        inside = np.asarray(cv2.erode(end.view(np.uint8), np.ones((3, 3), np.uint8)))[shared] > 0
        shades = np.sort(other[shared][inside])
        count = len(shades)
        if count > _MIN_CLIPPED * inside.size and shades[count * 9 // 10] - shades[count // 10] > _MIN_SHADES:
            return True
    return False


def _resolution(
    small: ComparedPicture, large: ComparedPicture, transform: Transform, share: float
) -> tuple[Flaw, Flaw]:
    if is_enlarged(small, large, transform):
        return Flaw.NONE, Flaw.ENLARGED
    return Flaw.SMALLER | Flaw.MUCH_SMALLER if share < _MUCH_SMALLER else Flaw.SMALLER, Flaw.NONE
