"""Unwrap an iris to polar form (Daugman's rubber sheet), and mask whatever is not iris."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.errors import ImageError
from imshard.features.identities.boundaries import NO_IRIS, Boundaries, Floats, find_boundaries, log_tones, sample
from imshard.images.decode import Pixels, shrink_to

RINGS, ANGLES = 32, 256
LEAST_RADIUS = 24
"""Pixels. A smaller iris has too few of them round it to hold a code."""
LEAST_VISIBLE = 0.35
_LEAST_CONTRAST = 0.004
_SHARP_RADIUS = 128
"""A larger iris is reduced to this, since sampling would alias it."""
_LID_GRID = np.linspace(-1, 1, 81)
_LID_EDGE = 0.035
_LID_MARGIN = 0.07
_CLEAR_DEPTHS = (0.06, 0.9)
"""The part of the way from pupil to outer edge that is clear of both circles' blur."""
_ROUGH_SIGMAS, _FINE_SIGMAS, _LEAST_OUTLIER = 4, 3.5, 0.12
"""How far from the usual tone a point is no iris, in each guess; and the least such change in log brightness."""
_SIGMAS_A_MEDIAN = 1.48
"""A normal distribution's deviation over its median distance from the mean."""
_LID_OVER_TEXTURE = 2.2
"""A lid's edge must be this much stronger than the iris's own texture, which is best seen in its lower half."""


class Lid(NamedTuple):
    """The curve y = height + slope * x + bend * x ** 2, in iris radii from its centre. y grows towards the lid."""

    height: float
    slope: float
    bend: float

    def covers(self, x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.bool_]:
        return y > self.height + self.slope * x + self.bend * x**2 - _LID_MARGIN


def unwrap(grey: Pixels) -> Floats:
    """(2, RINGS, ANGLES): the iris's texture with unit variance, and the share of each cell that is iris.

    Rows run from the pupil outwards, and columns clockwise from the right. An unusable iris raises ImageError.
    """
    eye = find_boundaries(grey)
    if eye.iris.radius < LEAST_RADIUS:
        raise ImageError(f"the iris is {2 * eye.iris.radius:.0f} pixels across; it needs {2 * LEAST_RADIUS}", NO_IRIS)
    reduced = shrink_to(grey, round(max(grey.shape) * _SHARP_RADIUS / eye.iris.radius))
    eye = Boundaries(*(circle.scaled(max(reduced.shape) / max(grey.shape)) for circle in eye))
    points = sheet_points(eye)
    tones = log_tones(sample(reduced, points))
    visible = visible_points(reduced, eye, points, tones)
    if visible.mean() < LEAST_VISIBLE:
        raise ImageError(f"only {visible.mean():.0%} of the iris is visible; it needs {LEAST_VISIBLE:.0%}", NO_IRIS)
    detail = (tones - _local_mean(tones, visible, (9, 65))) * visible
    texture, share = (cv2.resize(each, (ANGLES, RINGS), interpolation=cv2.INTER_AREA) for each in (detail, visible))
    contrast = np.sqrt(np.square(texture).sum() / share.sum())
    if contrast < _LEAST_CONTRAST:
        raise ImageError("the iris shows no texture", NO_IRIS)
    return np.stack([texture / contrast, share])


def sheet_points(eye: Boundaries) -> NDArray[np.complex128]:
    """(2 * RINGS, 2 * ANGLES) places, x + iy, evenly spaced between the circles."""
    angles = np.linspace(0, 2 * np.pi, 2 * ANGLES, endpoint=False)
    inner, outer = eye.pupil.points(angles), eye.iris.points(angles)
    return inner + np.linspace(*_CLEAR_DEPTHS, 2 * RINGS)[:, None] * (outer - inner)


def visible_points(grey: Pixels, eye: Boundaries, points: NDArray[np.complex128], tones: Floats) -> Floats:
    """1 where a point shows iris, and 0 outside the picture, on a lid, on a lash or in a reflection."""
    height, width = grey.shape
    clear = (points.real >= 0) & (points.real <= width - 1) & (points.imag >= 0) & (points.imag <= height - 1)
    relative = (points - complex(eye.iris.x, eye.iris.y)) / eye.iris.radius
    for direction, lid in _find_lids(grey, eye).items():
        clear &= ~lid.covers(relative.real, direction * relative.imag)
    lower = clear & (relative.imag > 0)
    if not lower.any():
        return np.zeros_like(tones)
    # Lashes, reflections and skin are far darker or brighter than iris, of which the lower half is the surest sample.
    # They would pull a local mean towards themselves, so a rough guess comes first.
    usual = clear & ~_outliers(tones - np.median(tones[lower]), lower, _ROUGH_SIGMAS)
    odd = _outliers(tones - _local_mean(tones, usual.astype(np.float32), (13, 97)), lower, _FINE_SIGMAS)
    return (clear & (cv2.dilate(odd.view(np.uint8), np.ones((5, 5), np.uint8)) == 0)).astype(np.float32)


def _outliers(deviations: Floats, among: NDArray[np.bool_], sigmas: float) -> NDArray[np.bool_]:
    sizes = np.abs(deviations)
    return sizes > max(sigmas * _SIGMAS_A_MEDIAN * float(np.median(sizes[among][::5])), _LEAST_OUTLIER)


def _local_mean(tones: Floats, weights: Floats, size: tuple[int, int]) -> Floats:
    """The weighted mean over (rings, angles) cells about each one. Angles wrap round."""
    margin = size[1] // 2
    padded = np.pad(np.dstack([tones * weights, weights]), ((0, 0), (margin, margin), (0, 0)), mode="wrap")
    sums = cv2.blur(padded, size[::-1])[:, margin:-margin]
    overall = (tones * weights).sum() / max(weights.sum(), 1)
    return np.asarray((sums[..., 0] + 1e-3 * overall) / (sums[..., 1] + 1e-3), np.float32)


def _find_lids(grey: Pixels, eye: Boundaries) -> dict[int, Lid]:
    """The lids that cross the top (-1) and the bottom (1) of the iris, where any does."""
    pupil, iris = eye
    grid = _LID_GRID + 1j * _LID_GRID[:, None]
    points = complex(iris.x, iris.y) + iris.radius * grid
    tones = cv2.GaussianBlur(cv2.medianBlur(log_tones(sample(grey, points)), 3), (0, 0), 2, sigmaY=0.7)
    on_iris = (np.abs(grid) < 0.9) & (np.abs(points - complex(pupil.x, pupil.y)) > pupil.radius + 0.08 * iris.radius)
    rises, middle = np.gradient(tones, axis=0), len(grid) // 2
    own = np.abs(rises[middle:][on_iris[middle:]])
    needed = max(_LID_EDGE, _LID_OVER_TEXTURE * float(np.median(own))) if own.size else _LID_EDGE
    edges = np.dstack([rises * on_iris, on_iris])
    found = {direction: _strongest_lid(edges[middle::direction]) for direction in (-1, 1)}
    return {direction: lid for direction, (strength, lid) in found.items() if strength > needed}


def _strongest_lid(edges: Floats) -> tuple[float, Lid]:
    """Given half the iris, from its centre outwards, as (rows, columns, 2): vertical slopes, and where they count."""
    x, heights = _LID_GRID, _LID_GRID[-len(edges) :]
    slopes, bends = (each.reshape(-1, 1) for each in np.meshgrid(np.linspace(-0.3, 0.3, 7), np.linspace(-0.5, 0, 6)))
    shifts = len(edges) + np.rint((slopes * x + bends * x**2) / (x[1] - x[0])).astype(int)
    padded = np.pad(edges, ((len(edges), len(edges)), (0, 0), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, len(edges), axis=0)
    rise, length = windows[shifts, np.arange(len(x))].sum(axis=1).transpose(1, 0, 2)
    # A short curve is weak evidence. So is one near the middle, where the iris's own spokes lie level.
    strength = np.abs(rise) / (length + 12) * np.clip(heights / 0.4, 0.4, 1)
    shape, row = np.unravel_index(strength.argmax(), strength.shape)
    return float(strength[shape, row]), Lid(float(heights[row]), slopes[shape, 0], bends[shape, 0])
