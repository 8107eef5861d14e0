"""Group character candidates into phrases by single-link clustering, and cut each phrase out as a strip."""

from dataclasses import dataclass
from statistics import median

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from imshard.recognition.text.linking import Pairs, pairs_within, single_link
from imshard.recognition.text.page import SMALLEST, Grey
from imshard.recognition.text.regions import Boxes
from imshard.recognition.text.segments import BASELINE, CAPITAL, HEIGHT, MARGIN, Ink, even_out

_REACH = 1.6
"""The widest gap within a phrase, in heights."""
_WIDEST_REMAP = 32_000
_SLOPES = np.linspace(-0.04, 0.04, 33)
"""What a warped page may leave after the skew is undone."""
_LEAST_LETTER, _LEAST_PHRASE = 0.4, 0.55
"""Of the page's letter height. Lower boxes are dots and punctuation, and lower phrases are not read."""
_ALIKE, _LEVEL = 0.58, 0.3
"""Of the taller neighbour's height: the other's least, and how far their tops or their feet may differ."""
_FOOT_SCATTER, _TALL_LETTER = 0.12, 0.86
"""In heights: how far feet stray from a straight baseline, and how high a letter must rise to give the height."""
_LEAST_MARK, _SURE_MARK, _SPECK_REACH = 0.008, 0.018, 0.7
"""Areas in squared heights. A mark between the two may be dirt, so it joins a phrase only from near by."""


@dataclass
class Phrase:
    """Words that follow each other closely on one baseline, in a page's pixels."""

    left: float
    right: float
    intercept: float
    slope: float
    height: float
    """Of the capitals."""
    sag: tuple[NDArray, NDArray] | None = None
    """On a curled page: places along the phrase, and how far below the straight baseline the letters stand there."""

    def baseline(self, across: float) -> float:
        return self.intercept + self.slope * across

    @property
    def foot(self) -> float:
        return self.baseline((self.left + self.right) / 2)

    def strip(self, ink: Grey) -> Ink:
        step = self.height / CAPITAL
        width = int((self.right - self.left) / step) + 2 * MARGIN
        fine = int(step + 0.6) or 1  # Large letters are sampled finely and averaged, or thin strokes would be missed.
        across = self.left + ((np.arange(fine * width) + 0.5) / fine - MARGIN) * step
        feet = self.intercept + self.slope * across + (np.interp(across, *self.sag) if self.sag else 0)
        down = ((np.arange(fine * HEIGHT) + 0.5) / fine - BASELINE) * step
        # Places here are pixels' edges, and OpenCV's are their centres.
        from_y = (down - 0.5).astype(np.float32)[:, None] + feet.astype(np.float32)
        from_x = np.tile((across - 0.5).astype(np.float32), (len(down), 1))
        parts = [np.s_[:, start : start + _WIDEST_REMAP] for start in range(0, len(across), _WIDEST_REMAP)]
        cut = np.hstack([cv2.remap(ink, from_x[part], from_y[part], cv2.INTER_CUBIC) for part in parts])
        strip = cv2.resize(cut, (width, HEIGHT), interpolation=cv2.INTER_AREA).astype(np.float32) / np.float32(255)
        strip[:, : MARGIN - 3] = strip[:, 3 - MARGIN :] = 0
        return even_out(strip)


def find_phrases(boxes: Boxes, letter_height: float) -> list[Phrase]:
    """Dots, accents and punctuation are too small to link. They join the phrase whose band they lie in."""
    tall = boxes[:, 3] - boxes[:, 1] >= max(SMALLEST - 1, _LEAST_LETTER * letter_height)
    letters = boxes[tall]
    groups = single_link(len(letters), *_neighbours(letters))
    order = np.argsort(groups, kind="stable")
    clusters = np.split(letters[order], np.flatnonzero(np.diff(groups[order])) + 1) if len(letters) else []
    phrases: list[Phrase] = []
    for cluster in sorted(clusters, key=lambda each: (-len(each), each[0, 0] - each[0, 2])):
        box = (*cluster[:, :2].min(axis=0).tolist(), *cluster[:, 2:].max(axis=0).tolist())
        if not any(_absorb(phrase, *box) for phrase in phrases):
            phrases.append(_measure(cluster))
    phrases = [phrase for phrase in phrases if phrase.height >= max(SMALLEST, _LEAST_PHRASE * letter_height)]
    marks = boxes[~tall]
    for phrase in phrases:
        _add_marks(phrase, marks)
    return _joined(phrases)


def _neighbours(boxes: Boxes) -> Pairs:
    """The pairs of boxes that are close, of like height, and level at the top or the foot."""
    left, top, right, bottom = boxes.T
    heights = bottom - top
    upper, lower = pairs_within(top, 0.5 * heights)
    taller = np.maximum(heights[upper], heights[lower])
    close = np.maximum(left[upper], left[lower]) - np.minimum(right[upper], right[lower]) < _REACH * taller
    alike = np.minimum(heights[upper], heights[lower]) > _ALIKE * taller
    level = np.minimum(top[lower] - top[upper], np.abs(bottom[lower] - bottom[upper])) < _LEVEL * taller
    return upper[close & alike & level], lower[close & alike & level]


def _measure(boxes: Boxes) -> Phrase:
    """Fit the baseline to the feet that do not descend, and take the height from the tall letters."""
    left, top, right, bottom = boxes.T
    across, size = (left + right) / 2, median((bottom - top).tolist())
    # Each foot at each slope proposes a baseline, and the feet near it vote. Level lines and higher feet win ties.
    slopes = _SLOPES if len(boxes) >= 6 and np.ptp(across) > 6 * size else np.zeros(1)
    feet = bottom - slopes[:, None] * across
    proposed = feet[:, :: len(boxes) // 16 + 1]
    votes = np.maximum(1 - ((proposed[..., None] - feet[:, None]) / (_FOOT_SCATTER * size + 0.6)) ** 2, 0)
    lowness = (proposed - feet.mean(axis=1, keepdims=True)) / size
    merit = votes.sum(axis=2) * (1 - 5 * np.abs(slopes[:, None])) - 0.5 * lowness
    row, column = np.unravel_index(merit.argmax(), merit.shape)
    slope, intercept = slopes[row], votes[row, column] @ feet[row] / votes[row, column].sum()
    straight = intercept + slope * across
    sag = _sag(across, bottom - straight, size)
    rises = np.sort(straight - top + (np.interp(across, *sag) if sag else 0))
    tall = rises >= _TALL_LETTER * rises[-1 - len(rises) // 10]
    tallest = rises[tall] if rises[len(rises) // 2] > 0 else np.array([size])
    return Phrase(float(left.min()), float(right.max()), float(intercept), float(slope), float(np.mean(tallest)), sag)


def _sag(across: NDArray, drops: NDArray, size: float) -> tuple[NDArray, NDArray] | None:
    """A smooth curve through the feet, if they leave the straight line. Medians pass over descenders and hyphens."""
    if len(across) < 24:
        return None
    order = np.argsort(across)
    places = sliding_window_view(across[order], 9).mean(axis=1)
    usual = np.sort(sliding_window_view(drops[order], 9), axis=1)[:, 3]
    if np.abs(usual).max() < _FOOT_SCATTER * size + 0.5:
        return None
    curve = np.polynomial.Polynomial.fit(places, usual, 2 if len(across) < 36 else 3)
    return across[order], curve(across[order])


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
    sizes = (right - left) * (bottom - top) / phrase.height**2
    within &= sizes > _LEAST_MARK
    left, right = left[within], right[within]
    reach = np.where(sizes[within] > _SURE_MARK, _REACH, _SPECK_REACH) * phrase.height
    for _ in range(2):  # A mark may follow another, as a quotation mark follows a full stop.
        near = (left < phrase.right + reach) & (right > phrase.left - reach)
        phrase.left, phrase.right = min([phrase.left, *left[near].tolist()]), max([phrase.right, *right[near].tolist()])


def _joined(phrases: list[Phrase]) -> list[Phrase]:
    """Merge the phrases that punctuation has brought together, so that no ink is read twice."""
    kept: list[Phrase] = []
    for phrase in phrases:
        box = (phrase.left, phrase.foot - phrase.height, phrase.right, phrase.foot)
        start, end = phrase.left - 0.8 * phrase.height, phrase.right + 0.8 * phrase.height
        crossed = (each for each in kept if each.left < end and start < each.right)
        if not any(_absorb(each, *box) for each in crossed):
            kept.append(phrase)
    return kept if len(kept) == len(phrases) else _joined(kept)  # A phrase that has grown may now meet another.
