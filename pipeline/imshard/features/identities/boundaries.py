"""Find the pupil and the outer edge of the iris, as two circles with centres of their own.

Dark round patches suggest where the pupil is. Daugman's integro-differential operator then finds each circle. It
works on the logarithm of the radius, so that no size is assumed.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.errors import ImageError
from imshard.images.decode import Pixels, shrink_to

Floats = NDArray[np.float32]

NO_IRIS = "no_iris"
"""The status of an image with no usable iris."""

_SEARCH_SIDE = 400
_LEAST_PUPIL = 4.5
_CANDIDATES = 4
_STEP = 0.015
"""Between samples along a ray, as a share of the radius."""
_ALL_ROUND = np.radians(np.arange(0, 360, 7.5))
_SIDES = np.radians(np.r_[-25:50:3, 133:208:3])
"""Where lids seldom cover the iris. Angles run clockwise from the right."""
_PUPIL_EDGE, _IRIS_EDGE = 0.08, 0.04
"""The least rise in log brightness across each boundary."""
_LEAST_AREA, _LEAST_FULLNESS, _SAME_DISC = 40, 0.45, 0.3
"""A dark patch needs this many pixels and this share of its circle. Within that many radii, two are one."""
_PUPIL_RADII, _IRIS_RADII = (0.65, 1.3), (1.3, 7)
"""Where each edge is sought: in radii of the dark patch, and of the pupil."""
_MOST_OFFSET, _MOST_REACH = 0.25, 0.9
"""In radii of the iris: how far the pupil's centre, and its edge, may lie from the middle."""
_PUPIL_ROUGHNESS, _IRIS_ROUGHNESS, _MOST_UNEVEN = 0.05, 0.06, 0.6
"""Beyond these an edge is not round, or the log brightness of the ring varies too much for an iris."""


class Circle(NamedTuple):
    """In pixels, from the centre of the top left one."""

    x: float
    y: float
    radius: float

    def points(self, angles: NDArray[np.float64]) -> NDArray[np.complex128]:
        """x + iy at each angle."""
        return complex(self.x, self.y) + self.radius * np.exp(1j * angles)

    def scaled(self, factor: float) -> "Circle":
        """The same circle in a picture that is `factor` times as large."""
        return Circle((self.x + 0.5) * factor - 0.5, (self.y + 0.5) * factor - 0.5, self.radius * factor)


class Boundaries(NamedTuple):
    pupil: Circle
    iris: Circle


def log_tones(grey: NDArray[Any]) -> Floats:
    """Log brightness, in which exposure is an added constant. The floor keeps noise in black areas small."""
    return np.log(grey.astype(np.float32) + 16)


def sample(image: NDArray[Any], points: NDArray[Any]) -> NDArray[Any]:
    """The values at a 2-D array of x + iy. The image's border stands for whatever lies outside it."""
    x, y = points.real.astype(np.float32), points.imag.astype(np.float32)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def find_boundaries(grey: Pixels) -> Boundaries:
    """The circles of the clearest eye in (height, width) pixels, or ImageError."""
    small = shrink_to(grey, _SEARCH_SIDE)
    plain = np.asarray(cv2.medianBlur(small, 5), np.uint8)
    tones = np.asarray(cv2.GaussianBlur(log_tones(plain), (0, 0), 0.8), np.float32)
    pupils = [_pupil_edge(tones, patch) for patch in _dark_discs(plain)]
    pupils = [(rise, pupil) for rise, pupil in pupils if rise > _PUPIL_EDGE and pupil.radius >= _LEAST_PUPIL]
    if not pupils:
        raise ImageError("no pupil was found", NO_IRIS)
    eyes = [(rise, pupil, *_iris_edge(tones, pupil)) for rise, pupil in pupils]
    eyes = [eye for eye in eyes if eye[2] > _IRIS_EDGE and _is_eye(tones, eye[1], eye[3])]
    if not eyes:
        raise ImageError("no iris was found round the pupil", NO_IRIS)
    _, pupil, _, iris = max(eyes, key=lambda eye: eye[0] * eye[2] * eye[3].radius)
    factor = max(grey.shape) / max(small.shape)
    return Boundaries(pupil.scaled(factor), iris.scaled(factor))


def _dark_discs(grey: Pixels) -> list[Circle]:
    """The patches that stay round over the most thresholds. Holes, which reflections make, are ignored."""
    darkest, bright = np.percentile(grey[::2, ::2], [0.02, 75])
    found: list[tuple[float, Circle]] = []
    for level in darkest + (bright - darkest) * np.geomspace(0.04, 0.8, 12):
        dark = cv2.morphologyEx((grey <= level).view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
        for outline in cv2.findContours(dark, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
            area = -cv2.contourArea(outline, oriented=True)
            if area > _LEAST_AREA:
                (x, y), radius = cv2.minEnclosingCircle(outline)
                fullness = area / (np.pi * radius**2)
                if fullness > _LEAST_FULLNESS:
                    found.append((fullness**4, Circle(x, y, radius)))
    found.sort(reverse=True)
    votes: dict[Circle, float] = {}
    for roundness, disc in found[:200]:
        same = next((other for other in votes if _apart(disc, other) < _SAME_DISC * other.radius), disc)
        votes[same] = votes.get(same, 0) + roundness
    return sorted(votes, key=votes.__getitem__, reverse=True)[:_CANDIDATES]


def _apart(first: Circle, second: Circle) -> float:
    return abs(complex(first.x - second.x, first.y - second.y)) + abs(first.radius - second.radius)


def _pupil_edge(tones: Floats, patch: Circle) -> tuple[float, Circle]:
    """The rise that two thirds of the edge reach, and its circle."""
    circle = _strongest_circle(tones, patch, _ALL_ROUND, *_PUPIL_RADII, reach=14)
    circle = _fitted(tones, _fitted(tones, circle, _ALL_ROUND), _ALL_ROUND)
    return float(np.quantile(_rises(tones, circle, _ALL_ROUND), 1 / 3)), circle


def _iris_edge(tones: Floats, pupil: Circle) -> tuple[float, Circle]:
    """The rise that two thirds of the weaker side reach, and its circle."""
    circle = _strongest_circle(tones, pupil, _SIDES, *_IRIS_RADII, reach=8)
    circle = _fitted(tones, _fitted(tones, circle, _SIDES), _SIDES)
    return float(np.quantile(_rises(tones, circle, _SIDES).reshape(2, -1), 1 / 3, axis=1).min()), circle


def _is_eye(tones: Floats, pupil: Circle, iris: Circle) -> bool:
    """Whether both edges are round, and the pupil lies near the middle of the iris and is evenly darker than it."""
    offset = abs(complex(pupil.x - iris.x, pupil.y - iris.y))
    if offset > _MOST_OFFSET * iris.radius or offset + pupil.radius > _MOST_REACH * iris.radius:
        return False
    if _roughness(tones, pupil, _ALL_ROUND) > _PUPIL_ROUGHNESS or _roughness(tones, iris, _SIDES) > _IRIS_ROUGHNESS:
        return False
    depths = np.linspace(0.2, 0.8, 6)[:, None]
    edge, centre = pupil.points(_SIDES), complex(pupil.x, pupil.y)
    inside = np.quantile(sample(tones, centre + depths * (edge - centre)), [0.1, 0.4])  # Reflections may fill the rest.
    ring = np.quantile(sample(tones, edge + depths * (iris.points(_SIDES) - edge)), [0.2, 0.8])
    return bool(ring[0] - inside[1] > max(_PUPIL_EDGE, inside[1] - inside[0]) and ring[1] - ring[0] < _MOST_UNEVEN)


def _roughness(tones: Floats, circle: Circle, angles: NDArray[np.float64]) -> float:
    """How far the steepest edge on a typical ray lies from the circle, as a share of its radius."""
    steps = np.arange(-12, 13)
    return _STEP * float(np.median(np.abs(steps[_slopes(tones, circle, angles, steps).argmax(axis=1)])))


def _rises(tones: Floats, circle: Circle, angles: NDArray[np.float64]) -> Floats:
    margin = max(2, 0.08 * circle.radius) * np.array([[-1], [1]]) * np.exp(1j * angles)
    return np.diff(sample(tones, circle.points(angles) + margin), axis=0)[0]


def _slopes(tones: Floats, circle: Circle, angles: NDArray[np.float64], steps: NDArray[np.int64]) -> Floats:
    """(angles, steps) outward slopes of brightness, at radii of exp(step * _STEP) times the circle's."""
    rays = np.exp(1j * angles[:, None] + _STEP * np.arange(steps[0] - 1, steps[-1] + 2))
    values = cv2.GaussianBlur(sample(tones, complex(circle.x, circle.y) + circle.radius * rays), (7, 1), 1.2)
    return np.asarray(values[:, 2:] - values[:, :-2])


def _strongest_circle(
    tones: Floats, start: Circle, angles: NDArray[np.float64], least: float, most: float, *, reach: int
) -> Circle:
    """Try radii from `least` to `most` times the start's, and centres within `reach` steps of its centre."""
    steps = np.arange(round(np.log(least) / _STEP), round(np.log(most) / _STEP))
    margin = 2 * reach
    slopes = _slopes(tones, start, angles, np.arange(steps[0] - margin, steps[-1] + margin + 1))
    # The root favours an edge that goes all the way round over a short, strong one.
    votes = np.lib.stride_tricks.sliding_window_view(np.sign(slopes) * np.sqrt(np.abs(slopes)), len(steps), axis=1)
    grid = np.arange(-reach, reach + 1, 2)
    moves = (grid + 1j * grid[:, None]).ravel()
    shifts = np.rint((moves[:, None] * np.exp(-1j * angles)).real).astype(int)
    totals = votes[np.arange(len(angles)), margin + shifts].sum(axis=1)
    move, step = np.unravel_index(totals.argmax(), totals.shape)
    radius = start.radius * float(np.exp(_STEP * steps[step]))
    return Circle(start.x + radius * _STEP * moves[move].real, start.y + radius * _STEP * moves[move].imag, radius)


def _fitted(tones: Floats, circle: Circle, angles: NDArray[np.float64]) -> Circle:
    """Move a circle onto the edge beside it, by least squares that discount the rays that disagree."""
    steps = np.arange(-6, 7)
    weights = np.maximum(_slopes(tones, circle, angles, steps), 0).astype(np.float64) ** 3 + 1e-18
    errors = circle.radius * np.expm1(_STEP * (weights @ steps) / weights.sum(axis=1))
    strength = weights.max(axis=1) ** (1 / 3)
    trust = strength = np.minimum(strength / np.median(strength), 1)
    terms = np.stack([np.cos(angles), np.sin(angles), np.ones(len(angles))], axis=1)
    for _ in range(4):
        change = np.linalg.solve((terms.T * trust) @ terms + 1e-3 * np.eye(3), terms.T @ (trust * errors))
        trust = strength / (1 + ((errors - terms @ change) / (0.02 * circle.radius)) ** 2)
    return Circle(*map(float, np.add(circle, change)))
