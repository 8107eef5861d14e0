"""Confirm that one picture is an edit of another: align them, check that one holds the other, and compare pixels."""

import io
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import JpegImagePlugin

from imshard.duplicates import alignment
from imshard.duplicates.alignment import InterestPoints, Transform
from imshard.duplicates.best_copy import LOSSLESS
from imshard.duplicates.filters import edges, without_shading
from imshard.duplicates.motion_and_noise import separate_grain
from imshard.duplicates.pixel_comparison import BLANK_EDGE, NO_STAMPS, Stamps, find_stamps, same_colours, same_pixels
from imshard.duplicates.sketches import Sketches, best_window, sketch, turn_transform, whole_likeness, window_transform
from imshard.images.decode import MAX_PIXELS, Picture, Pixels, resize, shrink_to
from imshard.images.metadata import without_metadata

TINY_SIDE = 32  # Pixels. A picture whose shorter side is no more than this is a copy only of the same frame.

_SIDE, _FINE_SIDE = 320, 960  # Pixels. Pairs that pass at the first size are compared where print can be read.
_MIN_FINE_SIDE = 1.25 * _SIDE  # A smaller picture would show little more at the second look.
_SMALL_SIDE = 64  # Pixels. Colours and simple figures need no more.
_POINTS_SIDE, _POINTS, _POINT_LEVELS = 224, 250, 4  # Pixels, points and scales: few, since a guess need only be rough.

# Cosines of sketches.
_LIKELY_WINDOW, _LIKELY_TURN = 0.7, 0.8  # From here a crop, or a turn of the whole frame, is worth aligning.
_RIVAL_TURN = 0.1  # A second turn this close to the best may be the true one.
_SURE = 0.93  # Sketches this alike have shown how a copy would lie, so no dearer guess is tried.
_SAME_FRAME = 0.97  # The frames coincide, so the guess may be used unrefined.

_MIN_AREA = 0.2  # The least share of a picture that a crop of it keeps.
_MAX_BEYOND = 0.006  # Share of the inner picture's detail that may lie beyond the outer. More than that is a pan.
_FRAME_SLACK = 3  # Pixels beyond a frame that count as within, since alignment is not exact.
_FULL_EDGE = 10  # Levels at which an edge counts in full: faint texture is as much the scene as a bold outline.

_SHARP_SIDE, _SHARP_LEVELS, _MIN_SHARP = 7, 4, 0.01  # Pixels, levels, share: less relief leaves no corner to follow.
_RAMP_SIDE, _RAMP_LEVELS = 15, 3  # Pixels and levels. A ramp equals its local mean, but for rounding.
_FIGURE_OUTLINE, _FIGURE_CORNERS = 4, 12  # Sides of the frame, and corners: a simple figure has little of either.
_FIGURE_BLANK = 0.95  # Share of a simple figure that is blank or outline, since it has no texture.


class ComparedPicture:
    """What is needed of one picture to compare it with others. Each part is computed on first use."""

    def __init__(self, content: bytes, *, max_pixels: int = MAX_PIXELS) -> None:
        self._content = content
        self.picture = Picture(content, max_pixels=max_pixels)
        self.shape = self.picture.height, self.picture.width

    def full_size(self) -> Pixels:
        return self.picture.pixels(min(self.shape))

    @cached_property
    def jpeg_steps(self) -> NDArray[np.float32] | None:
        """The (64,) steps to which a JPEG rounded its brightness coefficients, row by row."""
        if self.picture.format != "jpeg":
            return None
        header = JpegImagePlugin.JpegImageFile(io.BytesIO(without_metadata(self._content) or self._content))
        return np.array(header.quantization[0], np.float32).clip(min=1) if 0 in header.quantization else None

    @cached_property
    def grey(self) -> Pixels:
        return alignment.grey_of(self.picture, _SIDE)

    @cached_property
    def fine(self) -> Pixels:
        return alignment.grey_of(self.picture, _FINE_SIDE)

    @cached_property
    def colours(self) -> Pixels:
        return shrink_to(self.picture.pixels(), _SMALL_SIDE)

    @cached_property
    def sketch(self) -> Sketches:
        return np.frombuffer(sketch(self.grey), np.uint8)[None]

    @cached_property
    def corners(self) -> NDArray[np.float32]:
        return alignment.trackable_corners(self.grey)

    @cached_property
    def points(self) -> InterestPoints:
        return InterestPoints.of(shrink_to(self.grey, _POINTS_SIDE), count=_POINTS, levels=_POINT_LEVELS)

    @cached_property
    def mirrored_points(self) -> InterestPoints:
        return InterestPoints.of(np.fliplr(shrink_to(self.grey, _POINTS_SIDE)), count=_POINTS, levels=_POINT_LEVELS)

    @cached_property
    def smooth(self) -> bool:
        """Whether it has hardly a sharp edge, like a sky or a shot out of focus."""
        return bool(np.mean(np.abs(without_shading(self.grey, _SHARP_SIDE)) > _SHARP_LEVELS) < _MIN_SHARP)

    @cached_property
    def symmetric(self) -> bool:
        """Whether it looks much the same mirrored or turned, so that a wrong alignment may hold."""
        return bool(whole_likeness(self.sketch, self.sketch[None])[0, 0, 1:].max() > _LIKELY_TURN)

    @cached_property
    def plain(self) -> bool:
        """Whether it is an icon, a flat colour, a ramp or a simple figure, which an edit could turn into another."""
        if min(self.grey.shape) <= TINY_SIDE:
            return True
        small, rim = resize(self.grey, _SMALL_SIDE, _SMALL_SIDE), _RAMP_SIDE // 2
        if np.abs(without_shading(small, _RAMP_SIDE)[rim:-rim, rim:-rim]).max() <= _RAMP_LEVELS:
            return True
        steps = edges(small)
        outline = np.count_nonzero(steps > steps.max() / 4) / (3 * _SMALL_SIDE)  # Bold edges are 3 pixels wide.
        blank = np.count_nonzero(steps <= BLANK_EDGE) + outline * 4 * _SMALL_SIDE
        if outline >= _FIGURE_OUTLINE or blank <= _FIGURE_BLANK * small.size:
            return False
        return alignment.count_corners(self.grey) <= _FIGURE_CORNERS


class Overlay(NamedTuple):
    """How the first of two copies lies on the second."""

    transform: Transform
    stamped: Stamps


def overlay_copies(first: ComparedPicture, second: ComparedPicture) -> Overlay | None:
    """None unless one picture is the other, resized, compressed, cropped, turned, mirrored, toned or stamped."""
    if first.plain or second.plain:
        return Overlay(np.eye(3), NO_STAMPS) if _same_frame(first, second) else None
    for guess, whole in _guesses(first, second):
        inner, outer = first, second
        if alignment.area(guess) > 1:
            inner, outer, guess = second, first, np.linalg.inv(guess)
        if inner.smooth:
            transform = alignment.refine_shading(inner.grey, outer.grey, guess)
        else:
            transform = alignment.refine(inner.grey, inner.corners, outer.grey, guess)
        # A picture may have too few corners to follow, and a whole frame needs none.
        if (transform is not None or whole) and (
            found := _confirm(inner, outer, guess if transform is None else transform)
        ):
            return found if inner is first else Overlay(np.linalg.inv(found.transform), found.stamped[::-1])
        if transform is not None and not inner.symmetric:
            break  # They lie together in no other way.
    return None


def detail_beyond(grey: Pixels, transform: Transform) -> float:
    """The share of a picture's detail that the other lacks. Borders and the corners left by a tilt hold none."""
    outside = ~alignment.covered(transform, grey.shape, margin=_FRAME_SLACK)
    if not outside.any():
        return 0
    detail = np.minimum(edges(grey), _FULL_EDGE)
    return cv2.norm(detail, cv2.NORM_L2SQR, outside.view(np.uint8)) / (cv2.norm(detail, cv2.NORM_L2SQR) + 1)


def _guesses(first: ComparedPicture, second: ComparedPicture) -> Iterator[tuple[Transform, bool]]:
    """Rough transforms from `first` to `second`, the cheapest first, and whether each fits one frame on the other."""
    turns = whole_likeness(second.sketch, first.sketch[None])[0, 0]
    for turn in np.argsort(-turns)[:2]:
        if turns[turn] > max(_LIKELY_TURN, turns.max() - _RIVAL_TURN):
            yield turn_transform(turn), turns[turn] > _SAME_FRAME
    if turns.max() > _SURE:
        return
    sketches = np.concatenate([first.sketch, second.sketch])
    likeness, windows = best_window(sketches[::-1], sketches)
    best = int(likeness.argmax())
    if likeness[best] > _LIKELY_WINDOW and (windows[best] > 0 or turns.max() <= _LIKELY_TURN):
        window = window_transform(int(windows[best]))
        yield (np.linalg.inv(window) if best else window), False
    if likeness[best] > _SURE:
        return
    if (match := alignment.match_points(first.points, second.points)) is not None:
        yield match, False
    if (match := alignment.match_points(first.mirrored_points, second.points)) is not None:
        yield match @ alignment.MIRROR, False


def _confirm(inner: ComparedPicture, outer: ComparedPicture, transform: Transform) -> Overlay | None:
    if alignment.area(transform) < _MIN_AREA:
        return None
    sides = (inner.grey, transform), (outer.grey, np.linalg.inv(transform))
    if all(detail_beyond(*side) > _MAX_BEYOND for side in sides):
        return None
    together = alignment.laid_together(inner.grey, outer.grey, transform)
    if (stamped := find_stamps(*together)) is None:
        return None
    if all(each.picture.format in LOSSLESS for each in (inner, outer)) and separate_grain(*together):
        return None
    if not same_colours(*alignment.laid_together(inner.colours, outer.colours, transform)):
        return None
    if min(max(inner.shape), max(outer.shape)) >= _MIN_FINE_SIDE:
        closer = alignment.refine(inner.fine, alignment.trackable_corners(inner.fine), outer.fine, transform)
        transform = transform if closer is None else closer
        stamped = find_stamps(*alignment.laid_together(inner.fine, outer.fine, transform))
    return None if stamped is None else Overlay(transform, stamped)


def _same_frame(first: ComparedPicture, second: ComparedPicture) -> bool:
    """Whether two pictures are the same but for size and compression."""
    small, large = sorted((first.picture, second.picture), key=lambda picture: picture.width * picture.height)
    if abs(small.width * large.height - small.height * large.width) > large.width + large.height:
        return False
    height, width = shrink_to(small.pixels(), _SIDE).shape[:2]
    one, other = (cv2.resize(each.pixels(), (width, height), interpolation=cv2.INTER_AREA) for each in (small, large))
    return same_pixels(np.asarray(one), np.asarray(other))
