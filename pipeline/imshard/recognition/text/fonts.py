"""Typefaces to learn from: those that matplotlib and Pillow ship, and the machine's own."""

import os
import string
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from imshard.errors import ModelError
from imshard.recognition.text.segments import BASELINE, CAPITAL, HEIGHT

ASCII = string.digits + string.ascii_letters + string.punctuation
SCALE = 2
"""Glyphs are drawn at this many times a strip's size."""
ROWS, FOOT, TALL = SCALE * HEIGHT, SCALE * BASELINE, SCALE * CAPITAL
"""A glyph's rows, the row of its baseline, and the height of a capital."""

FONT_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "~/.fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "C:/Windows/Fonts",
)
_MOST_TRIED, _MOST_TAKEN = 200, 40
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# TeX's text fonts keep other signs at these codes.
_NOT_IN_TEX = "$<>\\_`{|}~^"
# Where the letters and the digits of STIX's mathematical sans, bold sans, italic sans and typewriter begin.
_STIX_ALPHABETS = ((0x1D5A0, 0x1D7E2), (0x1D5D4, 0x1D7EC), (0x1D608, 0x1D7E2), (0x1D670, 0x1D7F6))
_LEAST_RECOGNISED, _COPY_LIKENESS = 0.8, 0.999
"""A font with a smaller share of recognised letters holds symbols, and one this like a known face is a copy."""


class Glyph(NamedTuple):
    ink: NDArray[np.uint8]
    """(ROWS, width), placed as in a strip, with no blank column at either side."""
    before: float
    after: float
    """The room that the font leaves at each side, in pixels."""


Face = dict[str, Glyph]


def shipped_folder() -> Path:
    """Where matplotlib keeps its fonts, found without importing it."""
    package = find_spec("matplotlib")
    if package is None or package.origin is None:
        raise ModelError("Reading text needs the fonts of matplotlib. Install it with `pip install matplotlib`.")
    return Path(package.origin).parent / "mpl-data" / "fonts" / "ttf"


def wide_face(characters: Iterable[str]) -> Face:
    """Those of the characters that DejaVu Sans has, which covers most alphabets and signs."""
    font = ImageFont.truetype(shipped_folder() / "DejaVuSans.ttf", 100)
    return _draw_face(font, {each: each for each in ("H", *characters) if len(each) == 1})


def shipped_faces() -> list[Face]:
    """The faces that every installation has."""
    folder = shipped_folder()
    plain = {character: character for character in ASCII}
    files = [*sorted(folder.glob("DejaVu*")), *sorted(folder.glob("STIXGeneral*")), *folder.glob("cmtt10.ttf")]
    faces = [_draw_face(ImageFont.truetype(file, 100), plain) for file in files if "Display" not in file.name]
    in_tex = {character: character for character in ASCII if character not in _NOT_IN_TEX}
    faces += [_draw_face(ImageFont.truetype(folder / f"{name}10.ttf", 100), in_tex) for name in ("cmr", "cmb", "cmss")]
    for letters, digits in _STIX_ALPHABETS:
        codes = {character: chr(letters + at) for at, character in enumerate(_LETTERS)}
        codes |= {character: chr(digits + at) for at, character in enumerate(string.digits)}
        faces.append(_draw_face(ImageFont.truetype(folder / "STIXGeneral.ttf", 100), plain | codes))
    # Pillow's face is the only one like Helvetica, which is the commonest style on forms, so it counts several times.
    pillows = ImageFont.load_default(100)
    assert isinstance(pillows, ImageFont.FreeTypeFont)
    return faces + [_draw_face(pillows, plain)] * 4


def machine_faces(known: list[Face], folders: Iterable[str | os.PathLike[str]] = FONT_FOLDERS) -> list[Face]:
    """Text faces in the folders, from as many families as possible. Symbol fonts and copies of `known` are left out."""
    references = np.stack([_letter_shapes(face) for face in known])
    faces: list[Face] = []
    for font in islice(_by_turns(folders), _MOST_TRIED):
        with suppress(OSError):  # FreeType's report of a damaged glyph.
            face = _draw_face(font, {character: character for character in ASCII})
            if len(faces) < _MOST_TAKEN and _is_new_text_face(face, references):
                faces.append(face)
        if len(faces) == _MOST_TAKEN:
            break
    return faces


def _by_turns(folders: Iterable[str | os.PathLike[str]]) -> Iterator[ImageFont.FreeTypeFont]:
    """One font of each family, then a second of each, and so on. A file's name tells its family."""
    families: dict[str, list[Path]] = {}
    for file in sorted(
        chain.from_iterable(Path(folder).expanduser().rglob("*.[oOtT][tT][fFcC]") for folder in folders)
    ):
        families.setdefault(file.stem.partition("-")[0][:14], []).append(file)
    # Families with many styles are made for running text. Those with one are mostly for display or other scripts.
    ranked = sorted(families.values(), key=lambda files: -min(len(files), 4))
    plainest_first = [sorted(files, key=lambda file: ("Regular" not in file.name, len(file.name))) for files in ranked]
    for each in filter(None, chain.from_iterable(zip_longest(*plainest_first))):
        with suppress(OSError):
            yield ImageFont.truetype(each, 100)


def _is_new_text_face(face: Face, references: NDArray[np.float32]) -> bool:
    """Whether most letters look more like the same letter of a known face than like any other."""
    if not set(_LETTERS) <= face.keys():
        return False
    likeness = references @ _letter_shapes(face).T
    recognised = np.mean(likeness.max(axis=0).argmax(axis=0) == np.arange(len(_LETTERS)))
    return bool(recognised >= _LEAST_RECOGNISED and np.einsum("fii->fi", likeness).mean(axis=1).max() < _COPY_LIKENESS)


def _letter_shapes(face: Face) -> NDArray[np.float32]:
    small = [cv2.resize(face[letter].ink, (8, 16), interpolation=cv2.INTER_AREA).ravel() for letter in _LETTERS]
    shapes = np.array(small, np.float32)
    return np.asarray(shapes / np.linalg.norm(shapes, axis=1, keepdims=True).clip(1))


def _draw_face(font: ImageFont.FreeTypeFont, codes: Mapping[str, str]) -> Face:
    """A glyph for each character whose code the font has."""
    height = -font.getbbox(codes["H"], anchor="ls")[1]
    if not 40 <= height <= 100:
        return {}
    font = font.font_variant(size=100 * TALL / height, layout_engine=ImageFont.Layout.BASIC)
    absent = _draw_glyph(font, "\U0010fffd")
    drawn = {character: _draw_glyph(font, code) for character, code in codes.items()}
    return {
        name: each for name, each in drawn.items() if each and not (absent and np.array_equal(each.ink, absent.ink))
    }


def _draw_glyph(font: ImageFont.FreeTypeFont, code: str) -> Glyph | None:
    origin = TALL // 2
    canvas = Image.new("L", (6 * origin, ROWS))
    ImageDraw.Draw(canvas).text((origin, FOOT), code, 255, font, anchor="ls")
    ink = np.asarray(canvas)
    columns = np.flatnonzero(ink.max(axis=0) > 64)
    if not len(columns):
        return None
    left, right = int(columns[0]), int(columns[-1]) + 1
    return Glyph(ink[:, left:right].copy(), left - origin, origin + font.getlength(code) - right)
