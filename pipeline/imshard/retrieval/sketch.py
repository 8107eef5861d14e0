"""A picture's layout in 256 bytes, stored for every image so that few files are opened again to look for copies."""

import cv2
import numpy as np

from imshard.images.decode import Pixels, resize
from imshard.retrieval.geometry import to_grey

SKETCH_SIDE = 16
SKETCH_BYTES = SKETCH_SIDE**2


def sketch(pixels: Pixels) -> bytes:
    """Reduce (height, width, 3) RGB or (height, width) grey pixels to a grey square of SKETCH_BYTES, row by row."""
    grey = to_grey(pixels)
    # Halving from a power of two drops no row, so a mirrored picture gets the mirrored sketch.
    double = resize(resize(grey, 128, 128), 2 * SKETCH_SIDE, 2 * SKETCH_SIDE)
    # Sketches are interpolated to compare crops, which aliasing would spoil.
    smooth = np.asarray(cv2.GaussianBlur(double, (3, 3), 0, borderType=cv2.BORDER_REPLICATE), np.uint8)
    return resize(smooth, SKETCH_SIDE, SKETCH_SIDE).tobytes()
