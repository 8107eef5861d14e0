"""Turn a user's pictures of glyphs into type that can be set among letters."""

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.recognition.text.fonts import FOOT, ROWS, SCALE, TALL, Glyph, wide_face
from imshard.recognition.text.segments import CAPITAL

_WIDEST = 1.4 * SCALE * CAPITAL
_BEARING = 3


def inked_part(grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A picture of one glyph, of either polarity, as ink up to 255 and cut to its box. Blank, it is empty."""
    border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    contrast = np.abs(grey - np.median(border))
    ink = (contrast * (255 / max(contrast.max(), 32))).astype(np.uint8)
    left, top, width, height = cv2.boundingRect((ink > 100).view(np.uint8))
    return ink[top : top + height, left : left + width]


def _as_glyph(ink: NDArray[np.uint8], model: Glyph | None) -> Glyph:
    """A picture does not say how a glyph sits in a line. It sits as `model` does, or else like a capital."""
    rows = np.flatnonzero(model.ink.max(axis=1) > 64) if model else np.arange(FOOT - TALL, FOOT)
    zoom = min((rows[-1] + 1 - rows[0]) / ink.shape[0], _WIDEST / ink.shape[1])
    height, width = (max(1, round(zoom * side)) for side in ink.shape)
    top = (rows[0] + rows[-1] + 1 - height) // 2
    cell = np.zeros((ROWS, width), np.uint8)
    cell[top : top + height] = cv2.resize(ink, (width, height), interpolation=cv2.INTER_AREA)
    return Glyph(cell, _BEARING, _BEARING)


def own_glyphs(pictures: list[tuple[str, NDArray[np.uint8]]]) -> list[tuple[str, Glyph]]:
    """A glyph for each labelled picture that is not blank."""
    places = wide_face({label for label, _ in pictures})
    inks = [(label, inked_part(grey)) for label, grey in pictures]
    return [(label, _as_glyph(ink, places.get(label))) for label, ink in inks if ink.size]
