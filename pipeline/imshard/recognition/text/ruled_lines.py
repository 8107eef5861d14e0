"""Erase underlines and the borders of tables, which would join the letters that they touch, or be read as dots."""

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.recognition.text.linking import pairs_within, single_link
from imshard.recognition.text.regions import Boxes

_FAINTEST = 40
_MOST_MARKS = 20_000
"""More marks than this are a halftone or noise, and pairing them would take much memory."""
_SOLID_ACROSS, _SOLID_DOWN = 5, 6
"""The shortest solid rules, in letter heights: longer than any stroke of a letter."""
_DOT, _ROW_GAP, _ROW_LENGTH, _COLUMN_GAP, _COLUMN_LENGTH = 0.45, 0.7, 5, 0.4, 3
"""In letter heights: a dotted rule's largest mark, and its widest gap and least length in each direction."""


def erase_solid_rules(ink: NDArray[np.uint8], letter_height: float) -> None:
    across, down = int(_SOLID_ACROSS * letter_height) | 1, int(_SOLID_DOWN * letter_height) | 1
    # Both are found before either is erased, or the sides of a box would lose their ends and seem too short.
    found = [
        (cv2.erode(ink, np.ones(length, np.uint8), borderValue=0), np.maximum(length, spread))
        for length, spread in (((1, across), (3, 1)), ((down, 1), (1, 3)))
    ]
    for rules, reach in found:
        if rules.max() > _FAINTEST:
            ink[cv2.dilate(rules, np.ones(reach, np.uint8)) > _FAINTEST] = 0


def erase_dotted_rules(ink: NDArray[np.uint8], boxes: Boxes, letter_height: float) -> Boxes:
    """Blank the long rows and columns of small marks, and return the other boxes."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    flat = sizes[:, 1] < _DOT * letter_height
    rows, columns = np.flatnonzero(flat), np.flatnonzero(flat & (sizes[:, 0] < _DOT * letter_height))
    if len(rows) > _MOST_MARKS:
        return boxes[~flat]
    in_rows = rows[_chained(boxes[rows], _ROW_GAP * letter_height, _ROW_LENGTH * letter_height)]
    turned = boxes[columns][:, [1, 0, 3, 2]]
    in_columns = columns[_chained(turned, _COLUMN_GAP * letter_height, _COLUMN_LENGTH * letter_height)]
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
