"""Statistics of a figure's skeleton."""

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.morphology import skeletonize

from imshard.features.classical.silhouette import ShapeDescriptor, Silhouette


class SkeletonStatistics(ShapeDescriptor):
    """Seven values: log(1 + x) of the numbers of ends, forks and holes; then the logarithms of the skeleton's length
    and of the mean and greatest thickness along it; then the thickness's standard deviation over its mean.

    Lengths are in units of the root of the figure's area, so position, size and rotation hardly count.
    """

    standardise = True

    def measure(self, shape: Silhouette) -> NDArray[np.float64]:
        left, top, width, height = cv2.boundingRect(shape.mask)
        mask = np.pad(shape.mask[top : top + height, left : left + width], 1)
        skeleton = skeletonize(mask).astype(np.uint8)
        crowding = cv2.boxFilter(skeleton, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT) * skeleton
        ends = int(np.count_nonzero(crowding == 2))
        forks = cv2.connectedComponents((crowding > 3).astype(np.uint8))[0] - 1
        holes = cv2.connectedComponents(1 - mask, connectivity=4)[0] - 2
        thickness = 2 * cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_5)[skeleton > 0]
        lengths = np.array([len(thickness), thickness.mean(), thickness.max()]) / np.sqrt(shape.moments["m00"])
        return np.hstack([np.log1p([ends, forks, holes]), np.log(lengths), thickness.std() / thickness.mean()])
