"""Separate the objects in a scene from a plain, perhaps unevenly lit, background and from each other."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.filters import threshold_otsu
from skimage.morphology import local_maxima, reconstruction
from skimage.segmentation import watershed

from imshard.images.decode import Picture, Pixels, shrink_to

_SIDE = 1280
"""Scenes are segmented at this size at most. Objects are cut out at full size."""
_FIT_SIDE = 96
_LEAST_CONTRAST, _NOISE_LEVELS = 14, 5
_CLEARLY = 1.25
_LEAST_AREA = 24
_NECK = 0.8
"""Two lumps are two objects if the neck between them is narrower than this share of the smaller."""
_SLIVER = 0.02
_MARGIN = 0.15


class Found(NamedTuple):
    """One object. The box and the lengths are in pixels of the upright scene; lightness runs from 0 to 1."""

    x: int
    y: int
    length: float
    breadth: float
    area: int
    lightness: float
    mask: NDArray[np.bool_]
    """Its pixels within the box."""

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.x, self.y, self.mask.shape[1], self.mask.shape[0]


class Scene:
    """A picture and its objects, from top to bottom."""

    def __init__(self, picture: Picture) -> None:
        pixels = picture.pixels(min(picture.width, picture.height))
        self._pixels = pixels.reshape(*pixels.shape[:2], -1)
        small = shrink_to(pixels, _SIDE)
        mask, ground = _foreground(small.reshape(*small.shape[:2], -1))
        self._ground = np.median(ground.reshape(-1, ground.shape[2]), axis=0).clip(0, 255)
        labels = cv2.resize(_parted(mask), pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        boxes = [(label, box) for label, box in enumerate(ndimage.find_objects(labels), start=1) if box]
        found = [self._measured(labels[box] == label, box) for label, box in boxes]
        self.objects = sorted({each.box: each for each in found}.values(), key=lambda each: (each.y, each.x))

    def cut(self, found: Found) -> Pixels:
        """The object alone on the background's colour, with a margin."""
        x, y, width, height = found.box
        margin = 2 + round(_MARGIN * max(width, height))
        canvas = np.empty((height + 2 * margin, width + 2 * margin, len(self._ground)), np.uint8)
        canvas[:] = self._ground
        canvas[margin:-margin, margin:-margin][found.mask] = self._pixels[y : y + height, x : x + width][found.mask]
        return canvas.squeeze(axis=2) if canvas.shape[2] == 1 else canvas

    def _measured(self, mask: NDArray[np.bool_], box: tuple[slice, ...]) -> Found:
        breadth, length = np.sort(cv2.minAreaRect(np.argwhere(mask).astype(np.int32))[1]) + 1
        lightness = float(self._pixels[box][mask].mean()) / 255
        return Found(box[1].start, box[0].start, float(length), float(breadth), int(mask.sum()), lightness, mask)


def _foreground(pixels: Pixels) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
    """What differs from the background by more than Otsu's threshold, and that background at a small size."""
    small = shrink_to(pixels, _FIT_SIDE)
    ground = _background(small.reshape(*small.shape[:2], -1).astype(np.float32))
    smooth = cv2.GaussianBlur(pixels, (0, 0), 1).reshape(pixels.shape)
    difference = np.abs(smooth - cv2.resize(ground, pixels.shape[1::-1]).reshape(pixels.shape)).max(axis=2)
    floor = max(_LEAST_CONTRAST, _NOISE_LEVELS * float(np.quantile(difference, 0.3)))
    # The square root keeps a few strong objects from putting the threshold above the faint ones.
    threshold = max(floor, threshold_otsu(np.sqrt(difference)) ** 2)
    mask = cv2.morphologyEx((difference > threshold).astype(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    # A patch that barely passes the threshold anywhere is a flaw in the background.
    clear = ndimage.binary_propagation(mask & (difference > _CLEARLY * threshold), mask=mask)
    return np.asarray(ndimage.binary_fill_holes(clear)), ground


def _background(pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    """A quadratic surface through the pixels that fit it, starting from those that look like the border."""
    height, width, channels = pixels.shape
    y, x = (np.mgrid[:height, :width] / max(height, width) - 0.5).reshape(2, -1)
    terms, values = np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y]), pixels.reshape(-1, channels)
    surface = np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)
    for _ in range(8):
        misfit = np.abs(values - surface).max(axis=1)
        fitting = misfit <= max(2, 2.5 * np.quantile(misfit, 0.3))
        surface = terms @ np.linalg.lstsq(terms[fitting], values[fitting])[0]
    return np.asarray(surface, np.float32).reshape(pixels.shape)


def _parted(mask: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Label each object. Lumps that touch are parted by a watershed of the distance from the background."""
    lumps, _ = ndimage.label(mask, np.ones((3, 3)))
    labels, count = np.zeros(mask.shape, np.int32), 0
    for number, box in enumerate(ndimage.find_objects(lumps), start=1):
        lump = np.pad(lumps[box] == number, 1)
        if lump.sum() < max(_LEAST_AREA, mask.size * 1e-4) or _lines_the_frame(box, mask.shape):
            continue
        depth = cv2.distanceTransform(lump.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        # Lowered by a share and a pixel, a peak stays apart from the others only if its neck is lower still.
        tops = local_maxima(reconstruction(np.maximum(_NECK * depth - 1, 0), depth)) & (depth >= 0.3 * depth.max())
        markers, found = ndimage.label(tops & lump, np.ones((3, 3)))
        markers = markers if found > 1 else lump.astype(np.int32)
        parts = watershed(-depth, markers, mask=lump, connectivity=2)[1:-1, 1:-1]
        labels[box][parts > 0] = parts[parts > 0] + count
        count += int(parts.max())
    return labels


def _lines_the_frame(box: tuple[slice, ...], shape: tuple[int, ...]) -> bool:
    """Whether a lump is a sliver along the picture's edge, as vignetting and a scanner's lid leave."""
    return any(
        span.stop <= _SLIVER * side or span.start >= (1 - _SLIVER) * side for span, side in zip(box, shape, strict=True)
    )
