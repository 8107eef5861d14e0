"""Sketches: a picture's layout in 256 bytes, stored for every image so that few files are opened to look for copies.

They are compared in bulk, allowing for mirroring, quarter turns, crops, borders and slight tilts.
A sketch, or a window of one, is reduced to its lowest cosine frequencies, weighted so that edges count
for more than shading. Two of these are compared by their cosine, which ignores brightness and contrast.
"""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.duplicates.alignment import to_grey
from imshard.images.decode import Pixels, resize
from imshard.neighbours.rows import unit_rows

Sketches = NDArray[np.uint8]
"""(..., SKETCH_BYTES)"""
Floats = NDArray[np.float32]

SKETCH_SIDE = 16
SKETCH_BYTES = SKETCH_SIDE**2

_FINE, _COARSE = 10, 6  # Frequencies along each axis: for scoring, and fewer for the search among windows.
_EDGE_EMPHASIS = 1.5  # Power of the frequency that weights it, so that edges count for more than shading.
_RIDGE = 2.0  # Of the sketch's own power. It keeps a change small enough for the linear approximation to hold.
_SAMPLES = 64  # Points along a window, several to each pixel of the sketch.
_STEP, _CUTS = 0.08, 5  # Share of a side between windows, and how many sizes. A small affine change bridges them.
_SPANS = np.array([(start * _STEP, 1 - cut * _STEP) for cut in range(_CUTS) for start in range(cut + 1)])
"""The start and length of each window along one axis. The first is the whole."""
_TURNS = [(swap, x, y) for swap in (False, True) for x in (1, -1) for y in (1, -1)]


def sketch(pixels: Pixels) -> bytes:
    """Reduce (height, width, 3) RGB or (height, width) grey pixels to a grey square of SKETCH_BYTES, row by row."""
    grey = to_grey(pixels)
    # Halving from a power of two drops no row, so a mirrored picture gets the mirrored sketch.
    double = resize(resize(grey, 128, 128), 2 * SKETCH_SIDE, 2 * SKETCH_SIDE)
    # Sketches are interpolated to compare crops, which aliasing would spoil.
    smooth = np.asarray(cv2.GaussianBlur(double, (3, 3), 0, borderType=cv2.BORDER_REPLICATE), np.uint8)
    return resize(smooth, SKETCH_SIDE, SKETCH_SIDE).tobytes()


def whole_likeness(first: Sketches, second: Sketches) -> Floats:
    """The (n, k, 8) cosines of n sketches with k others each, for every way to mirror and turn the frame."""
    own = _spectrum(first).reshape(-1, _FINE, _FINE)
    order = np.arange(_FINE)
    signs = np.array([np.outer(y**order, x**order) for _, x, y in _TURNS], np.float32)
    turned = np.stack([own.transpose(0, 2, 1) if swap else own for swap, _, _ in _TURNS], axis=1) * signs
    return _spectrum(second) @ turned.reshape(len(own), len(_TURNS), _FINE**2).transpose(0, 2, 1)


def turn_transform(turn: int) -> NDArray[np.float64]:
    """The transform from the second picture to the first, for an index on the last axis of `whole_likeness`."""
    swap, x, y = _TURNS[turn]
    flip = np.array([[x, 0, (1 - x) / 2], [0, y, (1 - y) / 2], [0, 0, 1]])
    return flip[[1, 0, 2]] if swap else flip


def best_window(outer: Sketches, inner: Sketches) -> tuple[Floats, NDArray[np.intp]]:
    """For n pairs, the rough cosine of `inner` with the most alike window of `outer`, and that window's number."""
    count, spans = len(outer), len(_SPANS)
    reduce = _operators()[0, :, :_COARSE].reshape(-1, SKETCH_SIDE)
    weights = _weights()[:_COARSE, :_COARSE]
    target = unit_rows(_spectrum(inner).reshape(count, _FINE, _FINE)[:, :_COARSE, :_COARSE].reshape(count, _COARSE**2))
    # Pairs go on the last axis, so that every step is a long product, never many small ones.
    rows = (reduce @ _centred(outer).T.reshape(SKETCH_SIDE, SKETCH_SIDE * count)).reshape(
        spans, _COARSE, SKETCH_SIDE, count
    )
    weighted = target.T.reshape(_COARSE, _COARSE, count) * weights[..., None]
    cosines = np.empty((spans, spans, count), np.float32)
    for span, row in enumerate(rows):
        windows = (reduce @ row).reshape(_COARSE, spans, _COARSE, count)
        lengths = np.einsum("vsun,vsun,vu->sn", windows, windows, weights**2)
        cosines[span] = np.einsum("vsun,vun->sn", windows, weighted) / np.sqrt(lengths + 1e-6)
    flat = cosines.reshape(spans**2, count)
    return flat.max(axis=0), flat.argmax(axis=0)


def window_likeness(outer: Sketches, inner: Sketches, windows: NDArray[np.intp]) -> Floats:
    """For n pairs, the cosine of `inner` with a window of `outer`, after the best small affine change to `inner`."""
    down, across = (_operators()[0, span] for span in np.divmod(windows, len(_SPANS)))
    square = _centred(outer).reshape(-1, SKETCH_SIDE, SKETCH_SIDE)
    seen = unit_rows((down @ square @ across.transpose(0, 2, 1) * _weights()).reshape(-1, _FINE**2))
    basis = (_centred(inner) @ _tangents()).reshape(-1, 7, _FINE**2)
    gram = basis @ basis.transpose(0, 2, 1)
    gram += (gram[:, :1, :1] + 1e-6) * np.diag(np.array([1e-4] + [_RIDGE] * 6, np.float32))
    overlap = basis @ seen[..., None]
    mixture = np.linalg.solve(gram, overlap)
    return np.sqrt((mixture * overlap).sum(axis=(1, 2)).clip(0, 1)) * np.sign(mixture[:, 0, 0])


def window_transform(window: int) -> NDArray[np.float64]:
    """The transform from the inner picture to the outer, for a window's number."""
    (top, height), (left, width) = _SPANS[list(divmod(window, len(_SPANS)))]
    return np.array([[width, 0, left], [0, height, top], [0, 0, 1]])


def _centred(sketches: Sketches) -> Floats:
    levels = sketches.astype(np.float32)
    levels -= levels.mean(axis=-1, keepdims=True)
    return levels


def _spectrum(sketches: Sketches) -> Floats:
    flat = sketches.reshape(-1, SKETCH_BYTES).astype(np.float32)
    flat -= flat[:, :1].copy()  # A flat sketch must give zeros, not rounding errors.
    return unit_rows(flat @ _tangents()[:, : _FINE**2]).reshape(*sketches.shape[:-1], _FINE**2)


@cache
def _weights() -> Floats:
    order = np.arange(_FINE, dtype=np.float32)
    return (np.hypot(order[:, None], order) ** _EDGE_EMPHASIS).astype(np.float32)


@cache
def _operators() -> Floats:
    """(4, spans, frequencies, SKETCH_SIDE) maps from a row of pixels to the frequencies of each span of it.

    The four give those of the row itself, of its slope, and of each of these times the distance from the centre.
    """
    along = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    # Tapering hides what edits most often change: the corners and the rim.
    taper = np.sin(np.pi * along) ** 0.5
    waves = np.cos(np.pi * np.arange(_FINE)[:, None] * along) * taper
    waves[1:] -= waves[1:].sum(axis=1, keepdims=True) / taper.sum() * taper
    order = np.pi * np.arange(SKETCH_SIDE)
    to_cosines = np.linalg.inv(np.cos((np.arange(SKETCH_SIDE)[:, None] + 0.5) / SKETCH_SIDE * order))
    phases = (_SPANS[:, :1] + _SPANS[:, 1:] * along)[..., None] * order
    level, slope = np.cos(phases) @ to_cosines, -order * np.sin(phases) @ to_cosines
    offset = along[:, None] - 0.5
    return (waves @ np.stack([level, slope, level * offset, slope * offset]) / len(along)).astype(np.float32)


@cache
def _tangents() -> Floats:
    """The map from a sketch to its spectrum, followed by that spectrum's change with each of six affine motions."""
    level, slope, far_level, far_slope = _operators()[:, 0]
    shifts = [(level, slope), (slope, level)]
    stretches = [(level, far_slope), (far_slope, level)]
    shears = [(far_level, slope), (slope, far_level)]
    maps = [
        np.kron(down, across).T * _weights().ravel() for down, across in [(level, level), *shifts, *stretches, *shears]
    ]
    return np.concatenate(maps, axis=1)
