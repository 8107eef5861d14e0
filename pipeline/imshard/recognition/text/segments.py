"""Candidate characters in a strip: where it might be cut, and what the ink between two cuts looks like.

A strip is one line of text as (HEIGHT, width) float32 ink from 0 to 1, whose capitals are CAPITAL pixels tall
and stand on BASELINE.
"""

from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

HEIGHT, BASELINE, CAPITAL = 32, 24, 18
MARGIN = 8
"""Blank columns at each end of a strip."""

Ink = NDArray[np.float32]

_BANDS, _DIRECTIONS, _SLICES = 10, 8, 5
_WIDTHS = np.geomspace(2, 32, 8).astype(np.float32)
FEATURES = _BANDS * _DIRECTIONS * (_SLICES + 2) + len(_WIDTHS)

_WIDEST, _WIDEST_PIECE, _WIDEST_BREAK, _MOST_PIECES = 32, 11, 5, 7
_CONTEXT = 5
_INKED, _LEAST_DIP = 0.33, 0.6
"""A column with ink above the first is no gap. It may still be cut if it has this much less than one near by."""
_FAINTEST_PEAK = 0.45
"""Of the strip's darkest ink. Fainter ink is not brought up to 1, or blank paper would be."""


class Segments(NamedTuple):
    """The pieces between neighbouring cuts, and the runs of pieces that might each be one character."""

    lefts: NDArray[np.intp]
    rights: NDArray[np.intp]
    """The columns of piece i are lefts[i] to rights[i] - 1."""
    firsts: NDArray[np.intp]
    lasts: NDArray[np.intp]
    """Each run's first and last piece, in order of the last."""

    def spans(self, runs: Any = slice(None)) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The left and right columns of the chosen runs."""
        return self.lefts[self.firsts[runs]], self.rights[self.lasts[runs]]


def even_out(strip: Ink) -> Ink:
    """Bring the darkest ink near each column to 1, so that faded letters read like the rest."""
    peaks = strip[BASELINE - CAPITAL : BASELINE + 1].max(axis=0, keepdims=True)
    near = cv2.blur(cv2.dilate(peaks, np.ones((1, 17), np.uint8)), (9, 1))
    return np.clip(strip / np.maximum(near, _FAINTEST_PEAK * peaks.max() + 1e-3), 0, 1).astype(np.float32, copy=False)


def find_segments(strip: Ink) -> Segments:
    """Cut at both sides of each gap, and wherever the ink is thinner than on either side."""
    body = strip[BASELINE - CAPITAL : BASELINE + 5]
    mass = np.convolve(body.sum(axis=0), (0.2, 0.6, 0.2), "same")
    inked = body.max(axis=0) > _INKED
    inked[[0, -1]] = False
    thin = np.zeros_like(inked)
    thin[2:-2] = (mass[2:-2] <= mass[1:-3]) & (mass[2:-2] < mass[3:-1])
    thin &= cv2.dilate(mass[None], np.ones((1, 7), np.uint8))[0] > mass + _LEAST_DIP
    cuts = np.flatnonzero((inked != np.roll(inked, 1)) | (thin & inked & np.roll(inked, 1)))
    # Letters that meet along a bar leave no thin place.
    wide = np.flatnonzero(inked[cuts[:-1]] & (np.diff(cuts) > _WIDEST_PIECE))
    extra = [np.linspace(cuts[at], cuts[at + 1], (cuts[at + 1] - cuts[at]) // 6 + 1).astype(np.intp) for at in wide]
    cuts = np.sort(np.concatenate([cuts, *(each[1:-1] for each in extra)]))
    lefts, rights = cuts[:-1][inked[cuts[:-1]]], cuts[1:][inked[cuts[:-1]]]

    lasts = np.repeat(np.arange(len(lefts)), _MOST_PIECES)
    firsts = lasts - np.tile(np.arange(_MOST_PIECES), len(lefts))
    firsts, lasts = firsts[firsts >= 0], lasts[firsts >= 0]
    breaks = np.cumsum(lefts - np.roll(rights, 1) > _WIDEST_BREAK)
    possible = (rights[lasts] - lefts[firsts] <= _WIDEST) & (breaks[firsts] == breaks[lasts])
    return Segments(lefts, rights, firsts[possible], lasts[possible])


class Edges:
    """Running totals of a strip's edges, from which any span of its columns is described at little cost."""

    def __init__(self, strip: Ink) -> None:
        self._edges = _edges(strip)
        self._before = np.cumsum(self._edges, axis=0) - self._edges

    def describe(self, lefts: NDArray[np.intp], rights: NDArray[np.intp]) -> NDArray[np.float32]:
        """(n, FEATURES) values for n spans: how much edge faces each way in each cell of a grid, and the width.

        The grid stretches with the span, so condensed and wide type look alike. It has a cell of context at each side.
        """
        widths = (rights - lefts).astype(np.float32)[:, None]
        inner = lefts[:, None] - 1 + (widths + 2) * np.linspace(0, 1, _SLICES + 1)
        borders = np.hstack([inner[:, :1] - _CONTEXT, inner, inner[:, -1:] + _CONTEXT]).clip(0, len(self._edges) - 1)
        columns = borders.astype(np.intp)
        totals = self._edges[columns]
        totals *= (borders - columns).astype(np.float32)[..., None]
        totals += self._before[columns]
        cells = np.diff(totals, axis=1).reshape(len(lefts), FEATURES - len(_WIDTHS))
        np.sqrt(np.abs(cells, out=cells), out=cells)
        return np.hstack([cells, 2 * np.exp(-np.minimum(4 * np.log(widths / _WIDTHS) ** 2, 20))])


def _edges(strip: Ink) -> NDArray[np.float32]:
    """(width, directions * bands) amounts of edge, each gradient shared between the two nearest of eight directions."""
    right, down = cv2.Sobel(strip, -1, 1, 0, scale=0.25), cv2.Sobel(strip, -1, 0, 1, scale=0.25)
    sideways, upright = np.abs(right), np.abs(down)
    straight = [right - upright, -right - upright, down - sideways, -down - sideways]
    oblique = [np.minimum(across, along) * 1.414 for across in (right, -right) for along in (down, -down)]
    banded = _band_weights() @ np.maximum(np.stack(straight + oblique), 0)
    return np.asarray(
        cv2.GaussianBlur(np.ascontiguousarray(banded.reshape(-1, strip.shape[1]).T), (1, 3), 0), np.float32
    )


@cache
def _band_weights() -> NDArray[np.float32]:
    away = np.arange(HEIGHT) - np.linspace(3, HEIGHT - 3, _BANDS)[:, None]
    weights = np.exp(-0.5 * (away / 1.5) ** 2) * (np.abs(away) < 5)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
