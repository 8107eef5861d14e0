"""Group character candidates into phrases by single-link clustering, and cut each phrase out as a strip."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.recognition.text.page import SMALLEST, Grey
from imshard.recognition.text.regions import Boxes
from imshard.recognition.text.segments import BASELINE, CAPITAL, HEIGHT, MARGIN, Ink, even_out

_REACH = 1.6
"""The widest gap within a phrase, in heights."""


@dataclass
class Phrase:
    """Words that follow each other closely on one baseline, in a page's pixels."""

    left: float
    right: float
    intercept: float
    slope: float
    height: float
    """Of the capitals."""

    def baseline(self, across: float) -> float:
        return self.intercept + self.slope * across

    @property
    def foot(self) -> float:
        return self.baseline((self.left + self.right) / 2)

    def strip(self, ink: Grey) -> Ink:
        step = self.height / CAPITAL
        left = self.left - MARGIN * step
        # Coordinates here are pixels' edges, and OpenCV's are their centres.
        origin = np.array([left, self.baseline(left) - BASELINE * step]) + step / 2 - 0.5
        to_page = np.column_stack([(step, step * self.slope), (0, step), origin])
        width = int((self.right - self.left) / step) + 2 * MARGIN
        fine = int(step + 0.6) or 1  # Large letters are sampled finely and averaged, or thin strokes would be missed.
        to_page[:, 2] -= (step - step / fine) / 2
        to_page[:, :2] /= fine
        cut = cv2.warpAffine(ink, to_page, (fine * width, fine * HEIGHT), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
        strip = cv2.resize(cut, (width, HEIGHT), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
        strip[:, : MARGIN - 3] = strip[:, 3 - MARGIN :] = 0
        return even_out(strip)


def find_phrases(boxes: Boxes, letter_height: float) -> list[Phrase]:
    """Dots, accents and punctuation are too small to link. They join the phrase whose band they lie in."""
    tall = boxes[:, 3] - boxes[:, 1] >= max(SMALLEST - 1, 0.4 * letter_height)
    letters = boxes[tall]
    groups = _single_link(len(letters), *_neighbours(letters))
    order = np.argsort(groups, kind="stable")
    clusters = np.split(letters[order], np.flatnonzero(np.diff(groups[order])) + 1) if len(letters) else []
    phrases: list[Phrase] = []
    for cluster in sorted(clusters, key=lambda each: -np.sum(each[:, 2] - each[:, 0])):
        box = (*cluster[:, :2].min(axis=0).tolist(), *cluster[:, 2:].max(axis=0).tolist())
        if not any(_absorb(phrase, *box) for phrase in phrases):
            phrases.append(_measure(cluster))
    phrases = [phrase for phrase in phrases if phrase.height >= max(SMALLEST, 0.55 * letter_height)]
    for phrase in phrases:
        _add_marks(phrase, boxes[~tall])
    return _joined(phrases)


def _neighbours(boxes: Boxes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The pairs of boxes that are close, of like height, and level at the top or the foot."""
    left, top, right, bottom = boxes.T
    heights, order = bottom - top, np.argsort(top)
    counts = np.searchsorted(top[order], (top + 0.5 * heights)[order]) - np.arange(len(order)) - 1
    starts = np.repeat(np.arange(len(order)), counts)
    upper, lower = order[starts], order[starts + 1 + np.arange(len(starts)) - (np.cumsum(counts) - counts)[starts]]
    taller = np.maximum(heights[upper], heights[lower])
    close = np.maximum(left[upper], left[lower]) - np.minimum(right[upper], right[lower]) < _REACH * taller
    alike = np.minimum(heights[upper], heights[lower]) > 0.58 * taller
    level = np.minimum(top[lower] - top[upper], np.abs(bottom[lower] - bottom[upper])) < 0.3 * taller
    return upper[close & alike & level], lower[close & alike & level]


def _single_link(count: int, firsts: NDArray[np.intp], seconds: NDArray[np.intp]) -> NDArray[np.intp]:
    """The least member of each one's cluster. SciPy's routine takes longer to import than a page takes to read."""
    groups = np.arange(count)
    while np.any(groups[firsts] != groups[seconds]):
        ends = groups[firsts], groups[seconds]
        np.minimum.at(groups, np.maximum(*ends), np.minimum(*ends))
        while np.any(groups != groups[groups]):
            groups = groups[groups]
    return groups


def _measure(boxes: Boxes) -> Phrase:
    """Fit the baseline to the feet that do not descend, and take the height from the tall letters."""
    left, top, right, bottom = boxes.T
    across, size = (left + right) / 2, np.median(bottom - top)
    slope = 0.0
    if len(boxes) >= 6 and np.ptp(across) > 6 * size:
        slopes = np.array(sorted(np.linspace(-0.04, 0.04, 33), key=abs))
        feet = np.sort(bottom - slopes[:, None] * across, axis=1)
        most = len(boxes) * 3 // 5
        slope = slopes[np.argmin(np.mean(feet[:, most:] - feet[:, :-most], axis=1))]
    feet = bottom - slope * across
    standing = np.exp(-(((feet[:, None] - feet) / (0.1 * size + 0.3)) ** 2))
    standing = standing[np.argmax(standing.sum(axis=1) - 0.5 * feet / size)]  # A tie goes to the higher foot.
    intercept = standing @ feet / standing.sum()
    rises = np.sort(intercept + slope * across - top)
    tallest = rises[rises >= 0.86 * rises[-1 - len(rises) // 10]]
    return Phrase(left.min(), right.max(), float(intercept), float(slope), float(np.mean(tallest)))


def _absorb(phrase: Phrase, left: float, top: float, right: float, bottom: float) -> bool:
    """Widen the phrase over a box that lies within its band, and tell whether it does."""
    foot, height = phrase.baseline((left + right) / 2), phrase.height
    within = top > foot - 1.3 * height and bottom < foot + 0.5 * height and top < foot and bottom > foot - height
    if not (within and left < phrase.right + _REACH * height and right > phrase.left - _REACH * height):
        return False
    phrase.left, phrase.right = min(phrase.left, left), max(phrase.right, right)
    return True


def _add_marks(phrase: Phrase, marks: Boxes) -> None:
    left, top, right, bottom = marks.T
    rise = phrase.intercept + phrase.slope * left - (top + bottom) / 2
    within = (rise > -0.2 * phrase.height) & (rise < phrase.height) & (right - left < 1.5 * phrase.height)
    within &= (right - left) * (bottom - top) > 0.008 * phrase.height**2
    for _ in range(2):  # A mark may follow another, as a quotation mark follows a full stop.
        near = within & (left < phrase.right + phrase.height) & (right > phrase.left - phrase.height)
        phrase.left, phrase.right = left[near].min(initial=phrase.left), right[near].max(initial=phrase.right)


def _joined(phrases: list[Phrase]) -> list[Phrase]:
    """Merge the phrases that have grown into each other, so that no ink is read twice."""
    kept: list[Phrase] = []
    for phrase in phrases:
        box = (phrase.left, phrase.foot - phrase.height, phrase.right, phrase.foot)
        if not any(each.left < phrase.right and phrase.left < each.right and _absorb(each, *box) for each in kept):
            kept.append(phrase)
    return kept
