"""A picture's layout in 256 bytes, stored for every image so that few files are opened again to look for copies."""

import cv2
import numpy as np

from imshard.images.decode import Pixels, resize

SKETCH_SIDE = 16
SKETCH_BYTES = SKETCH_SIDE**2


def sketch(pixels: Pixels) -> bytes:
    """Reduce (height, width, 3) RGB or (height, width) grey pixels to a grey square of SKETCH_BYTES, row by row."""
    grey = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8) if pixels.ndim == 3 else pixels
    # Halving from a power of two drops no row, so a mirrored picture gets the mirrored sketch.
    double = resize(resize(grey, 128, 128), 2 * SKETCH_SIDE, 2 * SKETCH_SIDE)
    # Sketches are interpolated to compare crops, which aliasing would spoil.
    smooth = np.asarray(cv2.GaussianBlur(double, (3, 3), 0, borderType=cv2.BORDER_REPLICATE), np.uint8)
    return resize(smooth, SKETCH_SIDE, SKETCH_SIDE).tobytes()
