"""Confirm that one picture is an edit of another: align them, check that one holds the other, and compare pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.images.decode import Picture, Pixels, resize, shrink_to
from imshard.retrieval import geometry, layouts
from imshard.retrieval.differences import edges, same_colours, same_content, same_pixels
from imshard.retrieval.geometry import InterestPoints, Transform
from imshard.retrieval.sketch import sketch

TINY_SIDE = 32
"""A picture whose shorter side is no more than this is a copy only of the same frame."""

_SIDE, _FINE_SIDE = 320, 960
"""Pictures are aligned and compared at the first size, and then, if they pass, at one where print can be read."""
_POINTS_SIDE = 224
_SURE = 0.93
"""Sketches this alike have shown how a copy would lie, so no dearer guess is tried."""
_MIN_AREA = 0.2
"""The least share of a picture that a crop of it keeps."""
_MAX_BEYOND = 0.01
"""The share of the inner picture's detail that may lie beyond the outer. More than that is a pan."""


@dataclass
class Evidence:
    """What is needed of one picture to compare it with others. Each part is computed on first use."""

    picture: Picture

    @classmethod
    def of(cls, picture: Picture) -> Self:
        return cls(picture)

    @cached_property
    def grey(self) -> Pixels:
        return _averaged_to(geometry.to_grey(self.picture.pixels()), _SIDE)

    @cached_property
    def fine(self) -> Pixels:
        short, long = sorted((self.picture.width, self.picture.height))
        return _averaged_to(geometry.to_grey(self.picture.pixels(_FINE_SIDE * short // long)), _FINE_SIDE)

    @cached_property
    def sketch(self) -> layouts.Sketches:
        return np.frombuffer(sketch(self.grey), np.uint8)[None]

    @cached_property
    def corners(self) -> NDArray[np.float32]:
        return geometry.trackable_corners(self.grey)

    @cached_property
    def points(self) -> InterestPoints:
        return InterestPoints.of(shrink_to(self.grey, _POINTS_SIDE), count=250, levels=4)

    @cached_property
    def mirrored_points(self) -> InterestPoints:
        return InterestPoints.of(np.asarray(cv2.flip(shrink_to(self.grey, _POINTS_SIDE), 1)), count=250, levels=4)

    @cached_property
    def smooth(self) -> bool:
        """Whether it has hardly a sharp edge, like a sky or a shot out of focus."""
        return np.count_nonzero(cv2.absdiff(self.grey, cv2.blur(self.grey, (7, 7))) > 4) < 0.01 * self.grey.size

    @cached_property
    def plain(self) -> bool:
        """Whether it is an icon, a flat colour, a ramp or a simple figure, which an edit could turn into another."""
        if min(self.grey.shape) <= TINY_SIDE:
            return True
        small = resize(self.grey, 64, 64)
        if cv2.norm(cv2.absdiff(small, cv2.blur(small, (15, 15)))[7:-7, 7:-7], cv2.NORM_INF) <= 3:
            return True
        steps = edges(small)
        outline = np.count_nonzero(steps > steps.max() / 4) / (3 * 64)
        return outline < 4 and np.count_nonzero(steps <= 2) + outline * 4 * 64 > 0.95 * small.size


def is_copy(first: Evidence, second: Evidence) -> bool:
    """Whether one picture is the other after resizing, compression, cropping, turning, mirroring, toning or stamping."""
    if first.plain or second.plain:
        return _same_frame(first, second)
    for guess, whole in _guesses(first, second):
        inner, outer = first, second
        if geometry.area(guess) > 1:
            inner, outer, guess = second, first, np.linalg.inv(guess)
        if inner.smooth:
            transform = geometry.refine_shading(inner.grey, outer.grey, guess)
        else:
            transform = geometry.refine(inner.grey, inner.corners, outer.grey, guess)
        if transform is not None:
            return _confirm(inner, outer, transform)
        # A picture may have too few corners to follow, and a whole frame needs none.
        if whole and _confirm(inner, outer, guess):
            return True
    return False


def _guesses(first: Evidence, second: Evidence) -> Iterator[tuple[Transform, bool]]:
    """Rough transforms from `first` to `second`, the cheapest first, and whether each fits one frame on the other."""
    turns = layouts.whole_likeness(second.sketch, first.sketch[None])[0, 0]
    if turns.max() > 0.8:
        yield layouts.turn_transform(int(turns.argmax())), turns.max() > 0.95
    if turns.max() > _SURE:
        return
    sketches = np.concatenate([first.sketch, second.sketch])
    likeness, windows = layouts.best_window(sketches[::-1], sketches)
    best = int(likeness.argmax())
    if likeness[best] > 0.7 and (windows[best] > 0 or turns.max() <= 0.8):
        window = layouts.window_transform(int(windows[best]))
        yield (np.linalg.inv(window) if best else window), False
    if likeness[best] > _SURE:
        return
    if match := geometry.match_points(first.points, second.points):
        yield match[0], False
    if match := geometry.match_points(first.mirrored_points, second.points):
        yield match[0] @ geometry.MIRROR, False


def _confirm(inner: Evidence, outer: Evidence, transform: Transform) -> bool:
    if geometry.area(transform) < _MIN_AREA:
        return False
    beyond = min(_beyond(inner.grey, transform), _beyond(outer.grey, np.linalg.inv(transform)))
    if beyond > _MAX_BEYOND or not same_content(*_laid_together(inner.grey, outer.grey, transform)):
        return False
    if not same_colours(*_laid_together(*(shrink_to(each.picture.pixels(), 64) for each in (inner, outer)), transform)):
        return False
    if min(max(each.picture.width, each.picture.height) for each in (inner, outer)) < 1.25 * _SIDE:
        return True
    closer = geometry.refine(inner.fine, geometry.trackable_corners(inner.fine), outer.fine, transform)
    return same_content(*_laid_together(inner.fine, outer.fine, transform if closer is None else closer))


def _beyond(grey: Pixels, transform: Transform) -> float:
    """The share of a picture's detail that the other lacks. Borders and the corners left by a tilt hold none."""
    detail = edges(grey)
    outside = ~geometry.covered(transform, grey.shape, margin=3)
    return cv2.norm(detail, cv2.NORM_L2SQR, outside.view(np.uint8)) / (cv2.norm(detail, cv2.NORM_L2SQR) + 1)


def _laid_together(source: Pixels, target: Pixels, transform: Transform) -> tuple[Pixels, Pixels, NDArray[np.bool_]]:
    """Both pictures in the source's frame, at the coarser of their resolutions, and the mask of what they share."""
    zoom = geometry.magnification(transform, source.shape, target.shape)
    if zoom < 0.9:
        source = geometry.pull(source, np.eye(3), tuple(max(1, round(zoom * side)) for side in source.shape[:2]))
    shared = geometry.covered(transform, source.shape, margin=-3) & geometry.covered(np.eye(3), source.shape, margin=-2)
    return source, geometry.pull(target, transform, source.shape), shared


def _same_frame(first: Evidence, second: Evidence) -> bool:
    """Whether two pictures are the same but for size and compression."""
    small, large = sorted((first.picture, second.picture), key=lambda picture: picture.width * picture.height)
    if abs(small.width * large.height - small.height * large.width) > large.width + large.height:
        return False
    height, width = shrink_to(small.pixels(), _SIDE).shape[:2]
    one, other = (cv2.resize(each.pixels(), (width, height), interpolation=cv2.INTER_AREA) for each in (small, large))
    return same_pixels(np.asarray(one), np.asarray(other))


def _averaged_to(pixels: Pixels, side: int) -> Pixels:
    """Like `shrink_to`, but exact: thin lines must come out alike from any size."""
    height, width = pixels.shape[:2]
    scale = min(1, side / max(height, width))
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
