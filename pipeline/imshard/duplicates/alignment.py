"""Find how one picture lies on another, from interest points, and make that exact by tracking corners.

A transform is a 3 x 3 affine matrix between frames that run from 0 to 1 on both axes, so it holds at any resolution.
"""

from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.images.decode import Picture, Pixels, resize

Transform = NDArray[np.floating]
Shape = tuple[int, ...]

MIRROR: Transform = np.array([[-1.0, 0, 1], [0, 1, 0], [0, 0, 1]])
CORNERS = np.array([[0, 1, 1, 0], [0, 0, 1, 1], [1, 1, 1, 1]])
_PATCH = 21
_MIN_MATCHES = 6


class InterestPoints(NamedTuple):
    """ORB points of a picture of `shape`: (n, 2) positions in pixels and (n, 32) binary codes."""

    positions: NDArray[np.float32]
    codes: NDArray[np.uint8]
    shape: Shape

    @classmethod
    def of(cls, grey: Pixels, *, count: int, levels: int) -> Self:
        """Up to `count` points, over `levels` scales that are each 1.25 times the last."""
        # ORB ignores a margin, which would be most of a small picture.
        margin = _PATCH // 2
        padded = cv2.copyMakeBorder(grey, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
        detector = cv2.ORB.create(count, 1.25, levels, edgeThreshold=margin + 3, patchSize=_PATCH, fastThreshold=12)
        points, codes = detector.detectAndCompute(padded, None) if min(grey.shape) >= 8 else ((), None)
        if codes is None:
            return cls(np.empty((0, 2), np.float32), np.empty((0, 32), np.uint8), grey.shape)
        return cls(np.asarray(cv2.KeyPoint.convert(points)) - margin, np.asarray(codes), grey.shape)


def match_points(source: InterestPoints, target: InterestPoints) -> Transform | None:
    """The shift, turn and scale from `source` to `target` on which most matched points agree."""
    if min(len(source.codes), len(target.codes)) < _MIN_MATCHES:
        return None
    distances, nearest = cv2.batchDistance(source.codes, target.codes, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2)
    distinct = np.flatnonzero((distances[:, 0] < 0.9 * distances[:, 1]) & (distances[:, 0] < 64))
    # Many points that match one would agree on a transform that shrinks the picture to nothing.
    distinct = distinct[np.argsort(distances[distinct, 0], kind="stable")]
    matched, first = np.unique(nearest[distinct, 0], return_index=True)
    if len(matched) < _MIN_MATCHES:
        return None
    matrix, agreeing = cv2.estimateAffinePartial2D(
        source.positions[distinct[first]], target.positions[matched], ransacReprojThreshold=3, maxIters=300
    )
    if matrix is None or agreeing.sum() < _MIN_MATCHES or not 0.01 < np.linalg.det(matrix[:, :2]) < 100:
        return None
    return _from_pixels(matrix, source.shape, target.shape)


def to_grey(pixels: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)) if pixels.ndim == 3 else pixels


def grey_of(picture: Picture, side: int) -> Pixels:
    """A picture in grey, with a longer side of at most `side`. An area filter makes thin lines alike from any size."""
    short, long = sorted((picture.width, picture.height))
    pixels = picture.pixels() if max(picture.pixels().shape[:2]) >= 0.9 * side else picture.pixels(side * short // long)
    grey = to_grey(pixels)
    scale = min(1, side / max(grey.shape))
    height, width = (max(1, round(length * scale)) for length in grey.shape)
    return np.asarray(cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA))


def area(transform: Transform) -> float:
    """The area of the source's frame, as a share of the target's."""
    return abs(float(transform[0, 0] * transform[1, 1] - transform[0, 1] * transform[1, 0]))


def magnification(transform: Transform, source: Shape, target: Shape) -> float:
    """How many of the target's pixels lie along one of the source's."""
    return float(np.sqrt(area(transform) * target[0] * target[1] / (source[0] * source[1])))


def to_pixels(transform: Transform, source: Shape, target: Shape) -> NDArray[np.floating]:
    """The 2 x 3 matrix from the source's pixels to the target's."""
    return (_pixel_frame(target) @ transform @ np.linalg.inv(_pixel_frame(source)))[:2]


def pull(target: Pixels, transform: Transform, shape: Shape) -> Pixels:
    """The target's pixels, resampled into the frame of a source of `shape`."""
    zoom = magnification(transform, shape, target.shape)
    if zoom > 1.2:
        target = np.asarray(cv2.GaussianBlur(target, (0, 0), 0.4 * np.sqrt(zoom**2 - 1)))
    matrix = to_pixels(transform, shape, target.shape)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(
        cv2.warpAffine(target, matrix, (shape[1], shape[0]), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    )


def covered(transform: Transform, shape: Shape, *, margin: int) -> NDArray[np.bool_]:
    """Which pixels of a source of `shape` lie within the target's frame, grown by `margin` pixels (or shrunk)."""
    corners = _pixel_frame(shape) @ np.linalg.inv(transform) @ CORNERS
    outline = np.round(corners[:2].T).astype(np.int32)
    mask = np.zeros(shape[:2], np.uint8)
    cv2.fillConvexPoly(mask, outline, 1)
    cv2.polylines(mask, [outline], True, int(margin > 0), 2 * abs(margin))
    return mask.view(np.bool_)


def laid_together(source: Pixels, target: Pixels, transform: Transform) -> tuple[Pixels, Pixels, NDArray[np.bool_]]:
    """Both pictures in the source's frame, at the coarser of their resolutions, and the mask of what they share."""
    zoom = magnification(transform, source.shape, target.shape)
    if zoom < 0.9:
        source = pull(source, np.eye(3), tuple(max(1, round(zoom * side)) for side in source.shape[:2]))
    shared = covered(transform, source.shape, margin=-3) & covered(np.eye(3), source.shape, margin=-2)
    return source, pull(target, transform, source.shape), shared


def count_corners(grey: Pixels) -> int:
    """How many corners are sharp for the picture's contrast: four for a box, none for a disc."""
    strength = cv2.cornerMinEigenVal(cv2.GaussianBlur(grey, (3, 3), 0), 5)
    peaks = strength == cv2.dilate(strength, np.ones((7, 7), np.uint8))
    return int(np.count_nonzero(peaks & (strength > 0.008 * (np.ptp(grey) / 255) ** 2)))


def trackable_corners(grey: Pixels) -> NDArray[np.float32]:
    """Up to 60 well spread (x, y) positions that `refine` can follow."""
    half = cv2.pyrDown(grey)
    corners = cv2.goodFeaturesToTrack(half, 60, 0.005, max(3, np.sqrt(half.size) / 14))
    return np.empty((0, 2), np.float32) if corners is None else np.asarray(2 * corners, np.float32).reshape(-1, 2)


def refine(source: Pixels, corners: NDArray[np.float32], target: Pixels, guess: Transform) -> Transform | None:
    """Correct a guess that is within about ten pixels; None unless half of the source's corners move as one."""
    fixed = _detail(source)
    for depth, slack in ((2, 2.5), (0, 1.0)):
        column, row = corners.astype(np.intp).T
        start = corners[covered(guess, source.shape, margin=-2)[row, column]]
        if len(start) < _MIN_MATCHES:
            return None
        moving = _detail(pull(target, guess, source.shape))
        stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)
        end, status, _ = cv2.calcOpticalFlowPyrLK(
            fixed, moving, start, start.copy(), winSize=(16, 16), maxLevel=depth, criteria=stop, minEigThreshold=1e-6
        )
        found = status.ravel() > 0
        if found.sum() < _MIN_MATCHES:
            return None
        matrix, agreeing = cv2.estimateAffine2D(start[found], end[found], ransacReprojThreshold=slack, maxIters=50)
        if matrix is None or agreeing.sum() < max(_MIN_MATCHES, len(start) / 2):
            return None
        if not 0.5 < np.linalg.det(matrix[:, :2]) < 2:
            return None
        guess = guess @ _from_pixels(matrix, source.shape, source.shape)
    return guess


def refine_shading(source: Pixels, target: Pixels, guess: Transform) -> Transform | None:
    """Like `refine`, for pictures too smooth to have corners: maximise the correlation of small versions."""
    one, other = (resize(grey, 48, 48) for grey in (source, target))
    start = to_pixels(guess, one.shape, other.shape).astype(np.float32)
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-5)
    try:
        correlation, matrix = cv2.findTransformECC(one, other, start, cv2.MOTION_AFFINE, stop)
    except cv2.error:  # This is how it reports that it did not converge.
        return None
    return _from_pixels(matrix, one.shape, other.shape) if correlation > 0.9 else None


def _detail(grey: Pixels) -> Pixels:
    """The picture less its shading, at a standard contrast, since tracking assumes equal brightness."""
    detail = cv2.subtract(grey, cv2.blur(grey, (25, 25)), dtype=cv2.CV_16S)
    gain = 20 * grey.size / (cv2.norm(detail, cv2.NORM_L1) + 1)
    return np.asarray(cv2.addWeighted(detail, gain, detail, 0, 128, dtype=cv2.CV_8U))


def _pixel_frame(shape: Shape) -> Transform:
    return np.array([[shape[1], 0, -0.5], [0, shape[0], -0.5], [0, 0, 1]])


def _from_pixels(matrix: NDArray[np.generic], source: Shape, target: Shape) -> Transform:
    return np.linalg.inv(_pixel_frame(target)) @ np.vstack([matrix, [0, 0, 1]]) @ _pixel_frame(source)
