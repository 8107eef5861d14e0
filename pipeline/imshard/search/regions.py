"""Search by part of a picture: cut the part out, and find where other pictures hold it."""

from math import ceil
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from imshard.duplicates import alignment
from imshard.duplicates.alignment import InterestPoints, Transform
from imshard.duplicates.pixel_comparison import correlation
from imshard.errors import UsageError
from imshard.images.decode import WORKING_SIDE, Picture, Pixels

REGION_CANDIDATES, SURROUNDING_CANDIDATES = 30, 10
"""How many images to check, of those nearest to the region's vector and to that of each of its surroundings."""

_REGION_SIDE, _CANDIDATE_SIDE = 256, 640  # Pixels. The region may be only a small part of a candidate.
_REGION_POINTS, _REGION_LEVELS = 400, 7  # Points and scales: many scales, since its size in a candidate is unknown.
_CANDIDATE_POINTS, _CANDIDATE_LEVELS = 600, 5  # Likewise, but more points, since few of them fall within the region.
_PIXELS_PER_POINT = 250  # A candidate gets one more point for this many pixels, to keep a large one covered.
_MIN_SHARED, _MIN_SCORE = 100, 0.7  # Pixels and correlation. Less of either could agree by chance.


class Region(NamedTuple):
    """A box in pixels of the upright picture at full size, from its top left corner."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `x,y,w,h`."""
        try:
            x, y, width, height = (int(part) for part in text.split(","))
        except ValueError:
            raise UsageError(f"Cannot read the region '{text}'. Give x,y,w,h in whole pixels.") from None
        return cls(x, y, width, height)

    def __str__(self) -> str:
        return ",".join(map(str, self))

    def surroundings(self, picture: Picture) -> list["Region"]:
        """Boxes around this one, from twice its size to the whole. A small part alone looks unlike what holds it."""
        boxes = []
        for factor in (2, 4, max(picture.width, picture.height)):
            width, height = min(factor * self.width, picture.width), min(factor * self.height, picture.height)
            x = min(max(self.x - (width - self.width) // 2, 0), picture.width - width)
            y = min(max(self.y - (height - self.height) // 2, 0), picture.height - height)
            boxes.append(Region(x, y, width, height))
        return list(dict.fromkeys(boxes))

    def cut(self, picture: Picture) -> Picture:
        """This part of a picture, with as much detail as a descriptor can use. Raises UsageError if it is outside."""
        if min(self.width, self.height) < 1:
            raise UsageError(
                f"The region {self} is empty. Its width and height, the last two numbers, must be positive."
            )
        if min(self.x, self.y) < 0 or self.x + self.width > picture.width or self.y + self.height > picture.height:
            raise UsageError(
                f"The region {self} reaches outside the picture, which is {picture.width} x {picture.height} pixels. "
                "Give x,y,w,h from its top left corner."
            )
        pixels = picture.pixels(ceil(WORKING_SIDE * min(picture.width, picture.height) / min(self.width, self.height)))
        rows, columns = pixels.shape[:2]
        top, bottom = self.y * rows // picture.height, ceil((self.y + self.height) * rows / picture.height)
        left, right = self.x * columns // picture.width, ceil((self.x + self.width) * columns / picture.width)
        return Picture(Image.fromarray(pixels[top:bottom, left:right]))


class Match(NamedTuple):
    """Where a candidate holds the region, and the correlation of their detail there, which is at most 1."""

    score: float
    box: Region


class RegionFinder:
    """Looks for one region of `picture` in other pictures, at any position, angle and size. Threads may share it."""

    def __init__(self, picture: Picture, region: Region) -> None:
        self.part = region.cut(picture)
        """The region as a picture, to be described."""
        self._grey = alignment.grey_of(self.part, _REGION_SIDE)
        self._points = InterestPoints.of(self._grey, count=_REGION_POINTS, levels=_REGION_LEVELS)
        self._corners = alignment.trackable_corners(self._grey)
        place = np.array([[region.width, 0, region.x], [0, region.height, region.y], [0, 0, 1]])
        self._place = place / np.array([[picture.width], [picture.height], [1]])

    def find(self, candidate: Picture) -> Match | None:
        """The best match in a candidate, or None if it does not hold the region."""
        grey = alignment.grey_of(candidate, _CANDIDATE_SIDE)
        # A region with no interest points can still be found where it was cut from.
        transforms = [self._place]
        points = InterestPoints.of(
            grey, count=grey.size // _PIXELS_PER_POINT + _CANDIDATE_POINTS, levels=_CANDIDATE_LEVELS
        )
        if (match := alignment.match_points(self._points, points)) is not None:
            refined = alignment.refine(self._grey, self._corners, grey, match)
            transforms.append(match if refined is None else refined)
        score, transform = max(((self._score(grey, each), each) for each in transforms), key=lambda pair: pair[0])
        return Match(score, _box(transform, candidate)) if score >= _MIN_SCORE else None

    def _score(self, grey: Pixels, transform: Transform) -> float:
        own, other, shared = alignment.laid_together(self._grey, grey, transform)
        if np.count_nonzero(shared) < max(_MIN_SHARED, own.size / 2):
            return 0.0
        return min(1.0, correlation(own, other, shared, noise=0))


def _box(transform: Transform, picture: Picture) -> Region:
    """The upright box around the matched outline, within the picture."""
    corners = (transform @ alignment.CORNERS)[:2].clip(0, 1) * [[picture.width], [picture.height]]
    (left, top), (right, bottom) = corners.min(axis=1).round(), corners.max(axis=1).round()
    return Region(int(left), int(top), int(right - left), int(bottom - top))
