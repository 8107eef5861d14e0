"""A perceptron that redraws a glyph in other styles, and a recognition tree that it teaches from few samples."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.learn.glyph_tree import GlyphTree
from imshard.recognition.text.cache import cached_arrays
from imshard.recognition.text.fonts import Face, shipped_faces
from imshard.recognition.text.own_glyphs import inked_part
from imshard.recognition.text.perceptron import Layers, fit_layers, network_of

SIDE = 16

_STYLES = 6
_CHARACTERS = string.digits + string.ascii_letters + "#$%&?@+<=*"
_TURNS = 8
_INKED = 110


@dataclass(frozen=True)
class Styles:
    """Maps a glyph to its likeness in several typefaces."""

    layers: Layers

    @classmethod
    def default(cls) -> Self:
        """The styles of the shipped fonts, which are learned on first use."""
        saved = cached_arrays("styles", lambda: dict(zip("ab", cls.learn(shipped_faces()).layers, strict=True)))
        return cls([saved["a"], saved["b"]])

    @classmethod
    def learn(cls, faces: Sequence[Face], *, characters: str = _CHARACTERS, examples: int = 40_000) -> Self:
        """Learn from distorted glyphs of any face. Half are turned or mirrored, to stand for unknown alphabets."""
        random = np.random.default_rng(0)
        known = [each for each in characters if all(each in face for face in faces)]
        inks = [[inked_part(255 - np.pad(face[each].ink, 1)) for each in known] for face in faces]
        boxed = np.array([[_boxed(ink) for ink in row] for row in inks])
        targets = boxed[_varied(boxed.reshape(len(faces), -1).astype(np.float32))] > _INKED
        which, turns = random.integers(len(known), size=examples), random.integers(-_TURNS, _TURNS, examples).clip(0)
        inputs = np.array([_boxed(_distorted(inks[random.integers(len(faces))][each], random)) for each in which])
        outputs = targets.swapaxes(0, 1)[which]
        for turn in range(1, _TURNS):
            inputs[turns == turn], outputs[turns == turn] = (
                _turned(each[turns == turn], turn) for each in (inputs, outputs)
            )
        inputs, outputs = inputs.reshape(examples, -1), outputs.reshape(examples, -1)
        return cls(fit_layers(inputs, outputs, outputs=outputs.shape[1], hidden=(384,), epochs=4))

    def restyle(self, glyphs: Any) -> NDArray[np.bool_]:
        """(n, styles, SIDE, SIDE) ink for n grey pictures of glyphs, of any size and either polarity."""
        return self.canonical(glyphs)[:, 1:]

    def canonical(self, glyphs: Any) -> NDArray[np.bool_]:
        """(n, 1 + styles, SIDE, SIDE) ink: each glyph fitted to the square, and then redrawn in each style.

        The redrawings of one character differ little with its slant, weight or typeface.
        """
        boxed = np.array([_boxed(ink) for ink in _inks(glyphs)], np.float32).reshape(-1, SIDE * SIDE)
        redrawn = network_of(self.layers)(boxed / np.float32(255)) > 0
        return np.hstack([boxed > _INKED, redrawn]).reshape(len(boxed), -1, SIDE, SIDE)


class StyledTree:
    """A recognition tree that learns each glyph in several styles, and looks glyphs up by their canonical form."""

    def __init__(self, styles: Styles | None = None) -> None:
        self.styles = styles or Styles.default()
        self.tree = GlyphTree()

    def teach(self, glyphs: Any, labels: Any) -> Self:
        """Add grey pictures of glyphs to what is known."""
        styled = self.styles.restyle(glyphs)
        if len(labels) != len(styled):
            raise UsageError(f"There are {len(styled)} glyphs but {len(labels)} labels.")
        drawn = np.pad(styled.reshape(-1, SIDE, SIDE), ((0, 0), (1, 1), (1, 1))) * np.uint8(255)
        self.tree.partial_fit(self._patterns([*glyphs, *drawn]), np.append(labels, np.repeat(labels, styled.shape[1])))
        return self

    def predict(self, glyphs: Any) -> NDArray:
        """The label of each picture."""
        return np.asarray(self.tree.predict(self._patterns(glyphs)))

    def _patterns(self, glyphs: Any) -> NDArray[np.bool_]:
        return self.styles.canonical(glyphs).reshape(len(glyphs), -1)


def _inks(glyphs: Any) -> list[NDArray[np.uint8]]:
    pictures = [np.asarray(glyph) for glyph in glyphs]
    if not pictures or any(each.ndim != 2 or each.dtype != np.uint8 or not each.size for each in pictures):
        raise UsageError("Give a list of glyphs, each a uint8 array of shape (height, width).")
    return [inked_part(each) for each in pictures]


def _boxed(ink: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Ink stretched to fill the square, though never by so much that a stroke becomes a block."""
    square = np.zeros((SIDE, SIDE), np.uint8)
    if ink.size:
        height, width = (max(1, min(SIDE, round(2 * SIDE * side / max(ink.shape)))) for side in ink.shape)
        top, left = (SIDE - height) // 2, (SIDE - width) // 2
        square[top : top + height, left : left + width] = cv2.resize(ink, (width, height), interpolation=cv2.INTER_AREA)
    return square


def _varied(faces: NDArray[np.float32]) -> list[int]:
    """The numbers of the most typical face, and then of each that is farthest from those before it."""
    distances = np.linalg.norm(faces[:, None] - faces, axis=2)
    chosen = [int(distances.sum(axis=1).argmin())]
    while len(chosen) < _STYLES:
        chosen.append(int(distances[chosen].min(axis=0).argmax()))
    return chosen


def _distorted(ink: NDArray[np.uint8], random: np.random.Generator) -> NDArray[np.uint8]:
    """The ink slanted, bent, and made bolder or lighter."""
    padded = np.pad(ink, 10).astype(np.float32)
    rows, columns = np.indices(padded.shape, np.float32)
    bends = cv2.resize(
        random.standard_normal((4, 4, 2), np.float32) * 1.3, padded.shape[::-1], interpolation=cv2.INTER_CUBIC
    )
    slant = random.normal(0.04, 0.14) * (rows - len(padded) / 2)
    bent = cv2.remap(padded, columns + slant + bends[..., 0], rows + bends[..., 1], cv2.INTER_LINEAR)
    soft = cv2.GaussianBlur(bent, (9, 9), random.uniform(0.5, 2), sigmaY=random.uniform(0.5, 1.5))
    return inked_part(np.clip((soft / soft.max() - random.uniform(0.12, 0.6)) * 1000 + 128, 0, 255).astype(np.uint8))


def _turned(pictures: NDArray, turn: int) -> NDArray:
    return np.rot90(pictures.swapaxes(-1, -2) if turn >= 4 else pictures, turn, axes=(-2, -1))
