"""Plain measures of a figure."""

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.features.classical.silhouette import SIDE, ShapeDescriptor, Silhouette


class RegionMeasures(ShapeDescriptor):
    """Nine values in 0..1: length, width, area, brightness, its standard deviation, width over length, solidity,
    convexity and roundness.

    Length and width are those of the smallest rectangle round the largest piece, over the diagonal of the padded
    square, and area is a share of that square. They and the brightness make this the one shape descriptor that
    tells large from small and dark from light.
    """

    standardise = True

    def measure(self, shape: Silhouette) -> NDArray[np.float64]:
        # An outline joins pixel centres, and the figure reaches half a pixel further all round.
        width, length = np.sort(cv2.minAreaRect(shape.outline)[1]) + 1
        area, perimeter = _area_and_perimeter(shape.outline)
        hull_area, hull_perimeter = _area_and_perimeter(np.asarray(cv2.convexHull(shape.outline), np.int32))
        brightness, spread = np.ravel(cv2.meanStdDev(shape.grey, mask=shape.mask)) / 255
        diagonal = SIDE * np.sqrt(2)
        size = [length / diagonal, width / diagonal, shape.moments["m00"] / SIDE**2]
        form = [width / length, area / hull_area, hull_perimeter / perimeter, 4 * np.pi * area / perimeter**2]
        return np.minimum([*size, brightness, spread, *form], 1)


def _area_and_perimeter(outline: NDArray[np.int32]) -> tuple[float, float]:
    through_centres = cv2.arcLength(outline, closed=True)
    return cv2.contourArea(outline) + through_centres / 2 + 1, through_centres + 4
