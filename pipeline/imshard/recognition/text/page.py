"""Turn a picture into level ink: even the lighting, settle the polarity, undo the skew and erase ruled lines."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.recognition.text.regions import Boxes, regions_at, sliced, stable_regions
from imshard.recognition.text.ruled_lines import erase_dotted_rules, erase_solid_rules

Grey = NDArray[np.uint8]

SMALLEST = 6
"""Regions that are fewer pixels tall are dots or dirt."""

_LARGEST = 30
_LONGEST = 32_000
"""OpenCV cannot resample a picture with a longer side."""
_MOST_SKEW = 30.0
_FAINTEST = 40
_DARKEST_PAPER = 32
_LETTER_INK = 100
"""The level at which letters are found, to measure their height and skew."""
_LEAST_SKEW = 0.6
"""In degrees. Less is left to the phrases, each of which fits its own slope."""
_BANNER_AREA, _BANNER_FULLNESS, _BANNER_DARK = 1000, 0.93, (0.6, 0.995)
"""A banner has this many pixels, nearly fills its rectangle, and is mostly dark but for some print."""


class Page(NamedTuple):
    ink: Grey
    """0 on the paper and about 255 on the darkest print."""
    regions: Boxes
    """Whatever might be a character or part of one."""
    letter_height: float
    to_picture: NDArray[np.float64]
    """The (2, 3) affine map from places in `ink` to places in the picture."""


def prepare_page(grey: Grey) -> Page:
    """The page with its lines level, and reduced if its letters are larger than reading needs."""
    ink = _ink(np.invert(grey) if _is_light_on_dark(grey) else grey)
    boxes = regions_at(ink, _LETTER_INK)
    boxes = boxes[boxes[:, 3] - boxes[:, 1] >= SMALLEST]
    if not len(boxes):
        return Page(ink, boxes, SMALLEST, np.eye(2, 3))
    heights = boxes[:, 3] - boxes[:, 1]
    weights = np.minimum(boxes[:, 2] - boxes[:, 0], heights)
    height = float(np.quantile(heights, 0.5, weights=weights, method="inverted_cdf"))
    angle = _skew(boxes[(heights > 0.6 * height) & (heights < 2 * height)], height)
    shrink = max(1, min(int(height / _LARGEST * 1.5), *ink.shape), int(np.hypot(*ink.shape)) // _LONGEST + 1)
    if shrink > 1:
        ink = np.asarray(
            cv2.resize(ink, [-(-side // shrink) for side in ink.shape[::-1]], interpolation=cv2.INTER_AREA)
        )
    ink, back = _turn(ink, angle) if abs(angle) > _LEAST_SKEW else (ink, np.eye(2, 3))
    height /= shrink
    erase_solid_rules(ink, height)
    regions = erase_dotted_rules(ink, stable_regions(ink), height)
    return Page(ink, sliced(regions, ink, max(SMALLEST, 0.7 * height)), height, back * shrink)


def _is_light_on_dark(grey: Grey) -> bool:
    """Print is the minority that lies far from its surroundings' median."""
    step = max(1, min(grey.shape) // 150)
    sparse = np.ascontiguousarray(grey[::step, ::step])
    mirrored = cv2.copyMakeBorder(sparse, 30, 30, 30, 30, cv2.BORDER_REFLECT)
    contrast = sparse.astype(np.float32) - cv2.medianBlur(mirrored, 61)[30:-30, 30:-30]
    return bool(np.sum(contrast * np.abs(contrast)) > 0)


def _ink(grey: Grey) -> Grey:
    """How much darker each pixel is than the paper around it."""
    coarse = cv2.resize(grey, (-(-grey.shape[1] // 4), -(-grey.shape[0] // 4)), interpolation=cv2.INTER_AREA)
    side = max(13, min(coarse.shape) // 12) | 1
    paper = cv2.blur(cv2.morphologyEx(coarse, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8)), (3, 3))
    paper = cv2.resize(paper, grey.shape[::-1])
    ink = cv2.divide(cv2.subtract(paper, grey), np.maximum(paper, _DARKEST_PAPER), scale=255)
    sparse = ink[::2, ::2]
    printed = sparse[sparse > max(cv2.threshold(sparse, 0, 255, cv2.THRESH_OTSU)[0], _FAINTEST / 2)]
    darkest = max(np.quantile(printed, 0.8), _FAINTEST) if printed.size else 255
    ink = np.asarray(cv2.convertScaleAbs(ink, alpha=255 / darkest), np.uint8)
    _reverse_banners(grey, ink)
    return ink


def _reverse_banners(grey: Grey, ink: Grey) -> None:
    """In each dark rectangle with light print on it, make the print the ink."""
    dark = cv2.threshold(grey, cv2.threshold(grey[::3, ::3], 0, 1, cv2.THRESH_OTSU)[0], 1, cv2.THRESH_BINARY_INV)[1]
    outlines, _ = cv2.findContours(dark, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for outline in outlines:
        left, top, width, height = cv2.boundingRect(outline)
        if height < 2 * SMALLEST or width < 2 * height or width * height < _BANNER_AREA:
            continue
        place = np.s_[top : top + height, left : left + width]
        inside = cv2.drawContours(np.zeros((height, width), np.uint8), [outline], 0, 1, -1, offset=(-left, -top)) > 0
        boxlike = cv2.contourArea(outline) > _BANNER_FULLNESS * np.prod(cv2.minAreaRect(outline)[1])
        if boxlike and _BANNER_DARK[0] < dark[place][inside].mean() < _BANNER_DARK[1]:
            ground, lightest = np.quantile(grey[place][inside], (0.4, 1))
            ink[place][inside] = np.interp(grey[place][inside], (ground, lightest), (0, 255))
            cv2.drawContours(ink, [outline], 0, 0, 4)


def _skew(boxes: Boxes, height: float) -> float:
    """The angle, in degrees, at which the letters' feet fall into the sharpest rows."""
    if len(boxes) < 5:
        return 0.0
    across, feet = (boxes[:, 0] + boxes[:, 2]) / 2, boxes[:, 3]

    def sharpness(angle: float) -> float:
        rows = (feet * np.cos(np.radians(angle)) - across * np.sin(np.radians(angle))) * 12 / height
        counts = np.convolve(np.bincount((rows - rows.min()).astype(np.intp)), (1, 2, 3, 2, 1))
        return float(counts @ counts) * (1 - 0.002 * abs(angle))

    rough = max(np.arange(-_MOST_SKEW, _MOST_SKEW + 0.1, 0.5), key=sharpness)
    best = float(max(rough + np.arange(-4, 5) / 10, key=sharpness))
    # A few letters with descenders may line up along a slant by chance.
    return best if sharpness(best) > sharpness(0) * (1 + 3 / len(boxes)) else 0.0


def _turn(ink: Grey, angle: float) -> tuple[Grey, NDArray[np.float64]]:
    """The whole of the ink turned level, and the map back."""
    turn = cv2.getRotationMatrix2D((0, 0), angle, 1)
    corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * ink.shape[::-1] @ turn[:, :2].T
    turn[:, 2] = -corners.min(axis=0)
    size = np.ceil(np.ptp(corners, axis=0)).astype(int).tolist()
    turned = cv2.warpAffine(ink, turn, size, flags=cv2.INTER_CUBIC)
    return np.asarray(turned, np.uint8), np.asarray(cv2.invertAffineTransform(turn), np.float64)
