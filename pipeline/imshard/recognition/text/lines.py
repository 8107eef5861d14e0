"""Read the lines of one page."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imshard.recognition.text.decoding import Reading, decode
from imshard.recognition.text.model import TextModel
from imshard.recognition.text.page import Grey, Page, prepare_page
from imshard.recognition.text.phrases import Phrase, find_phrases

_SURE, _DOUBTFUL = -0.15, -1.3
_CAPITALS_TO_SMALL = 1.38
_ALL_LOW = re.compile("(?=.*[aemnr])[aegmnqrcCoOpPsSuUvVwWxXyYzZ .,:-]+")
"""Small letters without ascenders, among capitals that may be small letters measured wrongly."""
_LOW_HEIGHT = 0.87
"""Of the sure phrases' height. A lower phrase may have been measured by its small letters."""
_SAME_ROW = 0.4
"""Phrases that share this much of the lower height are on one line."""
_BOX_RISES = (-1.1, 0.3)
"""From the baseline, in heights: room for ascenders and for descenders."""


class Line(NamedTuple):
    text: str
    box: tuple[int, int, int, int]
    """x, y, width and height, in the picture's pixels."""


def read_lines(grey: Grey, model: TextModel) -> list[Line]:
    """The lines of a (height, width) picture, from the top. All phrases on one baseline make one line."""
    page = prepare_page(grey)
    read = _read(find_phrases(page.regions, page.letter_height), page, model)
    rows: list[list[tuple[Phrase, Reading]]] = []
    for phrase, reading in sorted(read, key=lambda each: each[0].foot):
        if _is_text(reading):
            if not (rows and _is_beside(phrase, [other for other, _ in rows[-1]])):
                rows.append([])
            rows[-1].append((phrase, reading))
    return [
        Line(
            " ".join(reading.text for _, reading in sorted(row, key=lambda each: each[0].left)),
            _box([phrase for phrase, _ in row], page, grey.shape),
        )
        for row in rows
    ]


def _read(phrases: list[Phrase], page: Page, model: TextModel) -> list[tuple[Phrase, Reading]]:
    """A phrase may have no tall letter to measure. One that seems so is also tried as small letters."""
    read = list(zip(phrases, decode([phrase.strip(page.ink) for phrase in phrases], model), strict=True))
    sure = sorted(phrase.height for phrase, reading in read if reading.confidence > _SURE and len(reading.text) > 3)
    low = _LOW_HEIGHT * sure[len(sure) // 2] if sure else np.inf
    taller = {
        number: replace(phrase, height=phrase.height * _CAPITALS_TO_SMALL)
        for number, (phrase, reading) in enumerate(read)
        if (reading.confidence <= _SURE and phrase.height < low) or _ALL_LOW.fullmatch(reading.text)
    }
    for number, second in zip(taller, decode([each.strip(page.ink) for each in taller.values()], model), strict=True):
        first = read[number][1]
        if second.confidence > first.confidence * (1 if _ALL_LOW.fullmatch(first.text) else 0.5):
            read[number] = taller[number], second
    return read


def _is_text(reading: Reading) -> bool:
    """Stamps, handwriting and dirt are read with little confidence. The fewer the letters, the more is asked."""
    letters = sum(character.isalnum() or not character.isascii() for character in reading.text)
    return letters > 0 and reading.confidence > _DOUBTFUL * min(1.5, 0.5 + letters / 6)


def _is_beside(phrase: Phrase, row: list[Phrase]) -> bool:
    nearest = min(row, key=lambda other: abs(other.left + other.right - phrase.left - phrase.right))
    shared = nearest.foot - max(phrase.foot - phrase.height, nearest.foot - nearest.height)
    return shared > _SAME_ROW * min(phrase.height, nearest.height)


def _box(phrases: list[Phrase], page: Page, shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    corners = [
        (across, phrase.baseline(across) + rise * phrase.height, 1)
        for phrase in phrases
        for across in (phrase.left, phrase.right)
        for rise in _BOX_RISES
    ]
    places = np.clip(np.array(corners) @ page.to_picture.T, 0, shape[::-1])
    (left, top), (right, bottom) = np.floor(places.min(axis=0)), np.ceil(places.max(axis=0))
    return int(left), int(top), int(right - left), int(bottom - top)
