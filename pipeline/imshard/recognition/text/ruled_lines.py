"""Erase underlines and the borders of tables, which would join the letters that they touch, or be read as dots."""

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.recognition.text.linking import pairs_within, single_link
from imshard.recognition.text.regions import Boxes

_FAINTEST = 40
_MOST_MARKS = 20_000
"""More marks than this are a halftone or noise, and pairing them would take much memory."""


def erase_solid_rules(ink: NDArray[np.uint8], letter_height: float) -> None:
    for length, spread in (((1, int(5 * letter_height) | 1), (3, 1)), ((int(6 * letter_height) | 1, 1), (1, 3))):
        rules = cv2.erode(ink, np.ones(length, np.uint8), borderValue=0)
        if rules.max() > _FAINTEST:
            ink[cv2.dilate(rules, np.ones(np.maximum(length, spread), np.uint8)) > _FAINTEST] = 0


def erase_dotted_rules(ink: NDArray[np.uint8], boxes: Boxes, letter_height: float) -> Boxes:
    """Blank the long rows and columns of small marks, and return the other boxes."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    flat = sizes[:, 1] < 0.45 * letter_height
    rows, columns = np.flatnonzero(flat), np.flatnonzero(flat & (sizes[:, 0] < 0.45 * letter_height))
    if len(rows) > _MOST_MARKS:
        return boxes[~flat]
    in_rows = rows[_chained(boxes[rows], 0.7 * letter_height, 5 * letter_height)]
    in_columns = columns[_chained(boxes[columns][:, [1, 0, 3, 2]], 0.4 * letter_height, 3 * letter_height)]
    dots = np.concatenate([in_rows, in_columns])
    for left, top, right, bottom in boxes[dots].astype(np.intp).tolist():
        ink[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = 0
    return np.delete(boxes, dots, axis=0)


def _chained(marks: Boxes, gap: float, length: float) -> NDArray[np.bool_]:
    """Whether each mark is in a level chain of at least `length`, with no break as wide as `gap`."""
    left, top, right, bottom = marks.T
    one, other = pairs_within((top + bottom) / 2, 1 + gap / 8)
    close = np.maximum(left[one], left[other]) - np.minimum(right[one], right[other]) < gap
    chains = single_link(len(marks), one[close], other[close])
    starts, ends = left.copy(), right.copy()
    np.minimum.at(starts, chains, left)
    np.maximum.at(ends, chains, right)
    return np.asarray((ends - starts)[chains] > length)
