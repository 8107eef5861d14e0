"""Character candidates, as maximally stable extremal regions (Matas, Chum, Urban and Pajdla, 2002).

Regions are taken at a few levels of ink instead of all 256, which finds print as well in a fraction of the time.
"""

from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.float64]
"""(n, 4): left, top, right and bottom, in pixels."""

_LEVELS = (176, 128, 88, 56)
"""From the darkest cores to the faintest outlines."""
_TWO_LINES, _UNSTEADY = 1.7, 0.5
"""A region this many times as tall as steady ones inside it is two lines run together. Steady ones grow less."""
_WIDEST_LETTER = 1.7
"""In its own heights. A wider region is taken for letters that touch."""


def stable_regions(ink: NDArray[np.uint8]) -> Boxes:
    """The boxes of regions that change least with the level. Of nested regions only the steadier stay."""
    pixels = np.flatnonzero(ink > _LEVELS[-1])
    levels = [_regions(ink, level, pixels) for level in _LEVELS]
    owners, boxes, areas = levels[0]
    kept, changes, holders = boxes[:0], np.empty(0), np.empty(0, np.intp)
    for number, (owners, boxes, areas) in enumerate(levels):
        outer_owners, _, outer_areas = levels[min(number + 1, len(levels) - 1)]
        parents = np.zeros(len(areas), np.intp)
        parents[owners] = outer_owners
        # The last level has none beyond it. Its regions count only where no darker level has any.
        change = outer_areas[parents] / areas - 1 if number + 1 < len(levels) else np.full(len(areas), 1e9)
        steadiest, tallest = np.full(len(areas), np.inf), np.zeros(len(areas))
        heights = kept[:, 3] - kept[:, 1]
        np.minimum.at(steadiest, holders, changes)
        np.maximum.at(tallest, holders, heights)
        wins = (change < steadiest) & ((boxes[:, 3] - boxes[:, 1] < _TWO_LINES * tallest) | (steadiest > _UNSTEADY))
        wins[0] = False
        stay = ~wins[holders]
        kept, changes = np.vstack([kept[stay], boxes[wins]]), np.concatenate([changes[stay], change[wins]])
        holders = parents[np.concatenate([holders[stay], np.flatnonzero(wins)])]
    return kept


def sliced(boxes: Boxes, ink: NDArray[np.uint8], least_height: float) -> Boxes:
    """The boxes, with long ones cut into tight slices: one box over touching letters hides their baseline."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    long = (sizes[:, 0] > _WIDEST_LETTER * sizes[:, 1]) & (sizes[:, 1] >= least_height)
    slices = []
    for left, top, right, bottom in boxes[long].astype(np.intp).tolist():
        inked = (ink[top:bottom, left:right] > _LEVELS[-2]).view(np.uint8)
        for start, end in pairwise(np.linspace(0, right - left, 2 * (right - left) // (bottom - top), dtype=int)):
            x, y, width, height = cv2.boundingRect(inked[:, start:end])
            if height:
                slices.append((left + start + x, top + y, left + start + x + width, top + y + height))
    return np.vstack([boxes[~long], np.reshape(slices, (-1, 4))])


def regions_at(ink: NDArray[np.uint8], level: int) -> Boxes:
    """The boxes of the connected regions of ink above one level."""
    return _regions(ink, level, np.flatnonzero(ink > level))[1][1:]


def _regions(ink: NDArray[np.uint8], level: int, pixels: NDArray[np.intp]) -> tuple[NDArray, Boxes, NDArray]:
    """The region of each of the flat `pixels`, and each region's box and area. Region 0 is the paper.

    Measuring only the inked pixels is several times quicker than OpenCV's statistics of the whole page.
    """
    count, labels = cv2.connectedComponents((ink > level).view(np.uint8))
    owners = labels.ravel()[pixels].astype(np.intp)
    rows, columns = np.divmod(pixels, ink.shape[1])
    sides = np.full((4, count), max(ink.shape))
    for side, values in zip(sides, (columns, rows, -columns - 1, -rows - 1), strict=True):
        np.minimum.at(side, owners, values)
    return owners, np.abs(sides.T).astype(np.float64), np.bincount(owners, minlength=count).clip(1)
