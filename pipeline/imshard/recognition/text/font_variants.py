"""Common styles of type that the shipped fonts lack, made by reshaping their glyphs."""

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.recognition.text.fonts import FOOT, ROWS, TALL, Face

_ROUND = "0235689BCDGOPQRSUabcdegopqsu"


def variants(face: Face) -> list[Face]:
    """Two of a face without serifs, one of a light roman, and none of the rest. The stem of the H tells which it is."""
    stems = np.count_nonzero(face["H"].ink > 128, axis=0) > 0.8 * TALL
    if stems[1]:
        return [_till(face), _geometric(face)]
    return [_old_style(face)] if 6 <= stems.sum() <= 11 else []


def _old_style(face: Face) -> Face:
    """The face with the figures of a book: 0, 1 and 2 as low as an x, and 3, 4, 5, 7 and 9 hanging below the line."""
    drop = np.clip(np.flatnonzero(face["x"].ink.any(axis=1))[0] - (FOOT - TALL), 0, TALL // 2)
    changed = {name: np.roll(face[name].ink, drop, axis=0) for name in "34579" if name in face}
    for name in face.keys() & set("012"):
        ink = face[name].ink
        low = cv2.resize(ink, (ink.shape[1], round(ROWS * (1 - drop / TALL))), interpolation=cv2.INTER_AREA)
        above = round(FOOT * drop / TALL)
        changed[name] = np.pad(low, ((above, ROWS), (0, 0)))[:ROWS].astype(np.uint8)
    return face | {name: face[name]._replace(ink=ink) for name, ink in changed.items()}


def _geometric(face: Face) -> Face:
    """The face with a one-storey a, and a t without a tail."""
    waist = np.flatnonzero(face["x"].ink.any(axis=1))[0]
    bowl, cross = face["d"].ink.copy(), face["t"].ink.copy()
    bowl[: waist - 1] = 0
    cross[FOOT - TALL // 3 : FOOT] = cross[FOOT - TALL // 3]
    cross[FOOT:] = 0
    return face | {"a": face["d"]._replace(ink=bowl), "t": face["t"]._replace(ink=cross)}


def _till(face: Face) -> Face:
    """The face with the squared bowls and slashed zero of a till's printer."""
    squared = face | {name: face[name]._replace(ink=_square(face[name].ink)) for name in _ROUND if name in face}
    zero = squared.get("0", squared["O"])
    ink, width = zero.ink.copy(), zero.ink.shape[1]
    cv2.line(ink, (2, FOOT - TALL // 4), (width - 3, FOOT - 3 * TALL // 4), 255, 3, cv2.LINE_AA)
    return squared | {"0": zero._replace(ink=ink)}


def _square(ink: NDArray[np.uint8]) -> NDArray[np.uint8]:
    rows = np.flatnonzero(ink.any(axis=1))
    middle, half, half_width = (rows[0] + rows[-1]) / 2, (rows[-1] - rows[0] + 1) / 2, (ink.shape[1] - 1) / 2
    down, right = np.meshgrid((np.arange(ROWS) - middle) / half, np.linspace(-1, 1, ink.shape[1]), indexing="ij")
    from_x = half_width * (1 + right * (1 - 0.17 * np.minimum(down**2, 1) ** 1.5))
    from_y = middle + half * down * (1 - 0.1 * right**2 * (np.abs(down) <= 1))
    return np.asarray(cv2.remap(ink, from_x.astype(np.float32), from_y.astype(np.float32), cv2.INTER_LINEAR), np.uint8)
