"""Lines of random text to learn from, bent into styles that no font at hand has, then badly printed and scanned."""

import string
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.recognition.text.fonts import FOOT, ROWS, SCALE, TALL, Face, Glyph
from imshard.recognition.text.segments import HEIGHT, MARGIN, Ink, even_out

_WORDS = 11
_ALPHABETS = (
    string.ascii_lowercase + "aaeeeiilnnorrsttfh",
    string.ascii_uppercase + "AEINRST",
    string.digits * 2 + "001..,:-/",
    string.punctuation + string.digits + string.ascii_letters[::3],
)


class Sample(NamedTuple):
    strip: Ink
    characters: list[str]
    owners: NDArray[np.uint8]
    """(SCALE * HEIGHT, SCALE * width): 1 + the number of the character that inked each pixel, or 0."""


def print_line(face: Face, random: np.random.Generator, *, others: Sequence[tuple[str, Glyph]] = ()) -> Sample:
    """A line in one face, with some of the `others` mixed in."""
    characters, glyphs, spaces = _compose(face, others, random)
    ink, owners = _bend(*_set(glyphs, spaces, random), random)
    return Sample(even_out(_scan(_press(ink, random), random)), characters, owners)


def print_texture(random: np.random.Generator) -> Ink:
    """A strip of grain or blotches, such as a photograph gives."""
    shape = (HEIGHT, 20 * HEIGHT)
    grain = _waves(shape, int(random.integers(2, 8)), random) + _waves(shape, 2, random) * random.uniform(0, 1)
    return even_out(np.clip(grain * random.uniform(0.15, 0.6) + random.uniform(-0.1, 0.5), 0, 1).astype(np.float32))


def _compose(
    face: Face, others: Sequence[tuple[str, Glyph]], random: np.random.Generator
) -> tuple[list[str], list[Glyph], list[bool]]:
    """Characters, their glyphs, and whether a space comes before each."""
    chosen: list[tuple[str, Glyph]] = []
    starts = set()
    for kind in random.choice(len(_ALPHABETS), _WORDS, p=(0.42, 0.28, 0.16, 0.14)):
        starts.add(len(chosen))
        word = [_ALPHABETS[kind][at] for at in random.integers(len(_ALPHABETS[kind]), size=random.integers(1, 9))]
        if random.random() < 0.25:
            word[0] = word[0].upper()
        if random.random() < 0.25:
            word.append("...,,,::;)("[random.integers(11)])
        for character in word:
            if others and random.random() < 0.15:
                chosen.append(others[int(random.integers(len(others)))])
            elif character in face:
                chosen.append((character, face[character]))
    return [name for name, _ in chosen], [glyph for _, glyph in chosen], [at in starts for at in range(len(chosen))]


def _set(glyphs: list[Glyph], spaces: list[bool], random: np.random.Generator) -> tuple[Ink, NDArray[np.uint8]]:
    """Set the glyphs side by side, tightly or loosely, between parts of the lines above and below."""
    tracking, room = random.normal(0, 2), random.uniform(0.4, 1.2)
    lefts, pen = [], 3.0 * SCALE * MARGIN
    for glyph, space, slip in zip(glyphs, spaces, random.normal(0, 0.7, len(glyphs)), strict=True):
        lefts.append(round(pen + room * glyph.before + slip + space * random.uniform(0.3, 1) * TALL))
        pen = lefts[-1] + glyph.ink.shape[1] + max(-3, room * glyph.after + tracking)
    ink = np.zeros((ROWS, round(pen) + 3 * SCALE * MARGIN), np.uint8)
    owners = np.zeros_like(ink)
    for number, (glyph, left) in enumerate(zip(glyphs, lefts, strict=True), 1):
        place = np.s_[:, left : left + glyph.ink.shape[1]]
        np.maximum(ink[place], glyph.ink, out=ink[place])
        owners[place][glyph.ink > 64] = number
    if random.random() < 0.5:
        step, beside = int(TALL * random.uniform(1.3, 1.7)), np.roll(ink, random.integers(50, 500), axis=1)
        ink[: ROWS - step] |= beside[step:]
        ink[step:] |= beside[: ROWS - step]
    if random.random() < 0.1:
        ink[FOOT + random.integers(2, 10) :][:2, np.sin(np.arange(ink.shape[1]) / random.uniform(1, 40)) > 0] = 255
    return ink * np.float32(1 / 255), owners


def _bend(ink: Ink, owners: NDArray[np.uint8], random: np.random.Generator) -> tuple[Ink, NDArray[np.uint8]]:
    """Change the width, slant, x-height and proportions, and misplace the line as a reader might."""
    stretch = np.exp(random.uniform(-0.6, 0.2))
    shape = (ROWS, int(ink.shape[1] * stretch) // SCALE * SCALE)
    heights = (FOOT + random.normal(0, 1) - np.arange(ROWS)) * np.exp(random.normal(0.01, 0.05))
    knots = np.array([-1, 0, 0.38, 0.7, 1, 2]) * TALL
    heights = np.interp(heights, knots + random.normal(0, (5, 0, 1.2, 1.5, 0, 0)), knots)
    slant = random.normal(0, 0.03) - 0.15 * (random.random() < 0.05)
    wobble = random.uniform(0.3, 1.3)
    from_x = _waves(shape, 13, random) * np.float32(wobble) + np.arange(shape[1], dtype=np.float32) / np.float32(
        stretch
    )
    from_x += (slant * (heights - TALL / 2)).astype(np.float32)[:, None]
    from_y = _waves(shape, 18, random) * np.float32(wobble) + (FOOT - heights).astype(np.float32)[:, None]
    bent = cv2.remap(ink, from_x, from_y, cv2.INTER_LINEAR)
    return np.asarray(bent, np.float32), np.asarray(cv2.remap(owners, from_x, from_y, cv2.INTER_NEAREST), np.uint8)


def _press(ink: Ink, random: np.random.Generator) -> Ink:
    """Thicken or thin the strokes; on some lines also roughen them, drop columns and spatter the paper."""
    soft: NDArray = cv2.GaussianBlur(ink, (7, 7), random.uniform(0.5, 1.6), sigmaY=random.uniform(0.5, 1.4))
    level = random.uniform(0.2, 0.62) * np.quantile(soft[:, ::7].max(axis=0), 0.8)
    if random.random() < 0.55:
        soft *= 1 + _waves(ink.shape, 3, random) * np.float32(random.uniform(0.05, 0.3))
        for column in random.integers(ink.shape[1], size=random.integers(ink.shape[1] // 40) * random.integers(2)):
            soft[:, column : column + 2] *= random.uniform(0, 0.6)
        for column in random.integers(ink.shape[1], size=random.integers(12)):
            soft[random.integers(ROWS) :, column:][: random.integers(1, 4), : random.integers(1, 4)] = 1
    sharp = np.clip((soft - np.float32(level)) * np.float32(random.uniform(1.5, 5)) + 0.5, 0, 1)
    return np.asarray(np.minimum(sharp, 5 * soft), np.float32)


def _scan(ink: Ink, random: np.random.Generator) -> Ink:
    """Sample at a resolution of 8 to 24 pixels a capital, with uneven darkness and noise, and bring to a strip's."""
    zoom = np.exp(random.uniform(np.log(8), np.log(24))) / TALL
    small: NDArray = cv2.resize(ink, (round(ink.shape[1] * zoom), round(ROWS * zoom)), interpolation=cv2.INTER_AREA)
    if random.random() < 0.6:
        small = np.clip((small - random.uniform(0, 0.25)) * random.uniform(1, 2), 0, 1)
        small *= np.clip(1 + _waves(small.shape, 8, random) * random.uniform(0, 0.3), 0.2, 1)
        small += _waves(small.shape, 1, random) * random.uniform(0, 0.05)
    return np.asarray(cv2.resize(small, (ink.shape[1] // SCALE, HEIGHT), interpolation=cv2.INTER_CUBIC), np.float32)


def _waves(shape: tuple[int, ...], length: int, random: np.random.Generator) -> Ink:
    """Smooth noise of about unit size, that changes over `length` pixels."""
    coarse = random.standard_normal((shape[0] // length + 1, shape[1] // length + 1), np.float32)
    return np.asarray(cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC), np.float32)
