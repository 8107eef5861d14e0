"""What the shape descriptors share: the figure in a picture, told from its ground once for all of them."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.features.base import Descriptor, View

SIDE = 224
CANVAS = 64


@dataclass(frozen=True)
class Silhouette:
    """A figure of at least one pixel. Several descriptors read the same arrays, so none may write to them."""

    grey: NDArray[np.uint8]
    """(SIDE, SIDE): the picture."""
    mask: NDArray[np.uint8]
    """(SIDE, SIDE): 1 on every piece of the figure, 0 on the ground."""
    moments: dict[str, float]
    """The mask's moments, under OpenCV's names."""

    @cached_property
    def outline(self) -> NDArray[np.int32]:
        """(points, 2): x and y of each pixel round the outside of the largest piece."""
        outlines = cv2.findContours(self.mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        largest = max(outlines, key=lambda points: cv2.contourArea(points) + len(points) / 2)
        return np.asarray(largest, np.int32).reshape(-1, 2)

    def canvas(self) -> NDArray[np.float32]:
        """(CANVAS, CANVAS) coverage in 0..1, centred on the centroid and reaching two radii of gyration each way."""
        area = self.moments["m00"]
        x, y = self.moments["m10"] / area, self.moments["m01"] / area
        gyration = np.sqrt((self.moments["mu20"] + self.moments["mu02"]) / area + 1 / 6)
        # Drawing at twice the size and halving keeps thin strokes that plain sampling would miss.
        scale, middle = CANVAS / (2 * gyration), CANVAS - 0.5
        placing = np.array([[scale, 0, middle - scale * x], [0, scale, middle - scale * y]])
        large = cv2.warpAffine(self.mask * 255, placing, (2 * CANVAS, 2 * CANVAS))
        return np.divide(cv2.resize(large, (CANVAS, CANVAS), interpolation=cv2.INTER_AREA), 255, dtype=np.float32)


class ShapeDescriptor(Descriptor):
    """A descriptor of the figure on a plain ground, be it dark on light or light on dark."""

    view: ClassVar[View] = View(SIDE, colour=False, fit="pad")

    @abstractmethod
    def measure(self, shape: Silhouette) -> NDArray[Any]:
        """The (width,) features of one figure."""

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.array([self.measure(_silhouette(image.tobytes())) for image in pixels], np.float32)


def resample(outline: NDArray[Any], count: int) -> NDArray[np.complex128]:
    """`count` points x + iy at equal distances along a closed (points, 2) outline."""
    points = outline[:, 0] + 1j * outline[:, 1]
    closed = np.append(points, points[0])
    travelled = np.append(0, np.abs(np.diff(closed)).cumsum())
    return np.interp(np.arange(count) * (travelled[-1] / count), travelled, closed)


@lru_cache(maxsize=256)  # Room for a batch on each of 16 threads, in 26 MB.
def _silhouette(content: bytes) -> Silhouette:
    grey = np.frombuffer(content, np.uint8).reshape(SIDE, SIDE)
    mask = np.asarray(cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)[1], np.uint8)
    border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    if 2 * np.count_nonzero(border) > len(border):
        mask ^= 1
    if not cv2.countNonZero(mask):  # A flat picture is all figure, which spares every descriptor a special case.
        mask[:] = 1
    return Silhouette(grey, mask, cv2.moments(mask))
