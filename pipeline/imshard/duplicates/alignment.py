"""Find how one picture lies on another, from interest points, and make that exact by tracking corners.

A transform is a 3 x 3 affine matrix between frames that run from 0 to 1 on both axes, so it holds at any resolution.
"""

from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.duplicates.filters import Mask, softened, without_shading
from imshard.images.decode import Picture, Pixels, resize

Transform = NDArray[np.floating]
Shape = tuple[int, ...]

MIRROR: Transform = np.array([[-1.0, 0, 1], [0, 1, 0], [0, 0, 1]])
CORNERS = np.array([[0, 1, 1, 0], [0, 0, 1, 1], [1, 1, 1, 1]])

_PATCH, _LEVEL_STEP = 21, 1.25  # Pixels that an ORB code describes, and the ratio from one scale to the next.
_POINT_CONTRAST = 12  # Levels. It is under OpenCV's default, so that faint pictures have points too.
_MIN_POINTS_SIDE = 8  # Pixels. A thinner picture would be described mostly by its padding.
_MAX_CODE_DISTANCE, _RUNNER_UP = 64, 0.9  # Bits of 256, and share of the next best distance: more is ambiguous.
_MIN_MATCHES = 6  # Points, twice the three that any affine map can fit.
_MATCH_SLACK, _MATCH_TRIALS = 3, 300  # Pixels and RANSAC rounds. Points are placed roughly, and many match wrongly.
_MIN_AREA_RATIO, _MAX_AREA_RATIO = 0.01, 100  # A fit that scales a side more than tenfold is taken for chance.

_TRACKED, _TRACKED_STRENGTH = 60, 0.005  # Corners, and share of the strongest: faint ones help to cover the frame.
_TRACKED_ACROSS = 14  # Corners along a side at most, which keeps them apart.
_TRACKING_PASSES = (2, 2.5), (0, 1.0)  # Pyramid depth and pixels of slack: first far and rough, then near and exact.
_WINDOW, _TRACKING_TRIALS = (16, 16), 50  # Pixels and RANSAC rounds: few, as half of the corners must agree.
_STOP = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03  # Steps, or a step of this many pixels.
_MAX_CORRECTION = 2  # Ratio of areas. A larger change is no refinement of the guess.
_DETAIL_SIDE, _DETAIL_LEVELS = 25, 20  # Pixels of shading removed, and mean contrast: tracking assumes equal tones.
_SMOOTH_SIDE, _MIN_SMOOTH_FIT = 48, 0.9  # Pixels and correlation. A smooth picture loses nothing when small.
_SMOOTH_STOP = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-5  # Steps, or this gain in correlation.

_NEARLY_FULL = 0.9  # Share of a resolution that is close enough not to decode or resample again.
_ALIASING_ZOOM, _ALIASING_BLUR = 1.2, 0.4  # A larger reduction would alias, so it is blurred by this share of a pixel.
_TARGET_RIM, _SOURCE_RIM = 3, 2  # Pixels left out along each frame, where resampling makes up levels.
_CORNER_SIDE, _CORNER_GAP = 5, 7  # Pixels that make a corner, and within which peaks are the same corner.
_MIN_CORNER = 0.008  # Strength at full contrast that tells the corner of a box from the curve of a disc.


class InterestPoints(NamedTuple):
    """ORB points of a picture of `shape`: (n, 2) positions in pixels and (n, 32) binary codes."""

    positions: NDArray[np.float32]
    codes: NDArray[np.uint8]
    shape: Shape

    @classmethod
    def of(cls, grey: Pixels, *, count: int, levels: int) -> Self:
        """Up to `count` points, over `levels` scales that are each _LEVEL_STEP times the last."""
        # ORB ignores a margin, which would be most of a small picture.
        margin = _PATCH // 2
        padded = cv2.copyMakeBorder(grey, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
        detector = cv2.ORB.create(
            count, _LEVEL_STEP, levels, edgeThreshold=margin + 3, patchSize=_PATCH, fastThreshold=_POINT_CONTRAST
        )
        points, codes = detector.detectAndCompute(padded, None) if min(grey.shape) >= _MIN_POINTS_SIDE else ((), None)
        if codes is None:
            return cls(np.empty((0, 2), np.float32), np.empty((0, 32), np.uint8), grey.shape)
        return cls(np.asarray(cv2.KeyPoint.convert(points)) - margin, np.asarray(codes), grey.shape)


def match_points(source: InterestPoints, target: InterestPoints) -> Transform | None:
    """The shift, turn and scale from `source` to `target` on which most matched points agree."""
    if min(len(source.codes), len(target.codes)) < _MIN_MATCHES:
        return None
    distances, nearest = cv2.batchDistance(source.codes, target.codes, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2)
    distinct = np.flatnonzero((distances[:, 0] < _RUNNER_UP * distances[:, 1]) & (distances[:, 0] < _MAX_CODE_DISTANCE))
    # Many points that match one would agree on a transform that shrinks the picture to nothing.
    distinct = distinct[np.argsort(distances[distinct, 0], kind="stable")]
    matched, first = np.unique(nearest[distinct, 0], return_index=True)
    if len(matched) < _MIN_MATCHES:
        return None
    start, end = source.positions[distinct[first]], target.positions[matched]
    matrix, agree = cv2.estimateAffinePartial2D(start, end, ransacReprojThreshold=_MATCH_SLACK, maxIters=_MATCH_TRIALS)
    if (
        matrix is None
        or agree.sum() < _MIN_MATCHES
        or not _MIN_AREA_RATIO < np.linalg.det(matrix[:, :2]) < _MAX_AREA_RATIO
    ):
        return None
    return _from_pixels(matrix, source.shape, target.shape)


def to_grey(pixels: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)) if pixels.ndim == 3 else pixels


def grey_of(picture: Picture, side: int) -> Pixels:
    """A picture in grey, with a longer side of at most `side`. An area filter makes thin lines alike from any size."""
    short, long = sorted((picture.width, picture.height))
    enough = max(picture.pixels().shape[:2]) >= _NEARLY_FULL * side
    grey = to_grey(picture.pixels() if enough else picture.pixels(side * short // long))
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
    if zoom > _ALIASING_ZOOM:
        target = np.asarray(cv2.GaussianBlur(target, (0, 0), _ALIASING_BLUR * np.sqrt(zoom**2 - 1)))
    matrix, size = to_pixels(transform, shape, target.shape), (shape[1], shape[0])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(target, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE))


def covered(transform: Transform, shape: Shape, *, margin: int) -> Mask:
    """Which pixels of a source of `shape` lie within the target's frame, grown by `margin` pixels (or shrunk)."""
    corners = _pixel_frame(shape) @ np.linalg.inv(transform) @ CORNERS
    outline = np.round(corners[:2].T).astype(np.int32)
    mask = np.zeros(shape[:2], np.uint8)
    cv2.fillConvexPoly(mask, outline, 1)
    cv2.polylines(mask, [outline], True, int(margin > 0), 2 * abs(margin))
    return mask.view(np.bool_)


def laid_together(source: Pixels, target: Pixels, transform: Transform) -> tuple[Pixels, Pixels, Mask]:
    """Both pictures in the source's frame, at the coarser of their resolutions, and the mask of what they share."""
    zoom = magnification(transform, source.shape, target.shape)
    if zoom < _NEARLY_FULL:
        source = pull(source, np.eye(3), tuple(max(1, round(zoom * side)) for side in source.shape[:2]))
    shared = covered(transform, source.shape, margin=-_TARGET_RIM) & covered(
        np.eye(3), source.shape, margin=-_SOURCE_RIM
    )
    return source, pull(target, transform, source.shape), shared


def count_corners(grey: Pixels) -> int:
    """How many corners are sharp for the picture's contrast: four for a box, none for a disc."""
    strength = cv2.cornerMinEigenVal(softened(grey), _CORNER_SIDE)
    peaks = strength == cv2.dilate(strength, np.ones((_CORNER_GAP, _CORNER_GAP), np.uint8))
    return int(np.count_nonzero(peaks & (strength > _MIN_CORNER * (np.ptp(grey) / 255) ** 2)))


def trackable_corners(grey: Pixels) -> NDArray[np.float32]:
    """Well spread (x, y) positions that `refine` can follow."""
    half = cv2.pyrDown(grey)
    corners = cv2.goodFeaturesToTrack(half, _TRACKED, _TRACKED_STRENGTH, max(3, np.sqrt(half.size) / _TRACKED_ACROSS))
    return np.empty((0, 2), np.float32) if corners is None else np.asarray(2 * corners, np.float32).reshape(-1, 2)


def refine(source: Pixels, corners: NDArray[np.float32], target: Pixels, guess: Transform) -> Transform | None:
    """Correct a guess that is within about ten pixels; None unless half of the source's corners move as one."""
    fixed = _detail(source)
    for depth, slack in _TRACKING_PASSES:
        column, row = corners.astype(np.intp).T
        start = corners[covered(guess, source.shape, margin=-_SOURCE_RIM)[row, column]]
        if len(start) < _MIN_MATCHES:
            return None
        moving = _detail(pull(target, guess, source.shape))
        end, status, _ = cv2.calcOpticalFlowPyrLK(
            fixed, moving, start, start.copy(), winSize=_WINDOW, maxLevel=depth, criteria=_STOP, minEigThreshold=1e-6
        )
        found = status.ravel() > 0
        if found.sum() < _MIN_MATCHES:
            return None
        matrix, agreeing = cv2.estimateAffine2D(
            start[found], end[found], ransacReprojThreshold=slack, maxIters=_TRACKING_TRIALS
        )
        if matrix is None or agreeing.sum() < max(_MIN_MATCHES, len(start) / 2):
            return None
        if not 1 / _MAX_CORRECTION < np.linalg.det(matrix[:, :2]) < _MAX_CORRECTION:
            return None
        guess = guess @ _from_pixels(matrix, source.shape, source.shape)
    return guess


def refine_shading(source: Pixels, target: Pixels, guess: Transform) -> Transform | None:
    """Like `refine`, for pictures too smooth to have corners: maximise the correlation of small versions."""
    one, other = (resize(grey, _SMOOTH_SIDE, _SMOOTH_SIDE) for grey in (source, target))
    start = to_pixels(guess, one.shape, other.shape).astype(np.float32)
    try:
        correlation, matrix = cv2.findTransformECC(one, other, start, cv2.MOTION_AFFINE, _SMOOTH_STOP)
    except cv2.error:  # This is how it reports that it did not converge.
        return None
    return _from_pixels(matrix, one.shape, other.shape) if correlation > _MIN_SMOOTH_FIT else None


def _detail(grey: Pixels) -> Pixels:
    """The picture less its shading, at a standard contrast, since tracking assumes equal brightness."""
    detail = without_shading(grey, _DETAIL_SIDE)
    gain = _DETAIL_LEVELS * grey.size / (cv2.norm(detail, cv2.NORM_L1) + 1)
    return np.asarray(cv2.addWeighted(detail, gain, detail, 0, 128, dtype=cv2.CV_8U))


def _pixel_frame(shape: Shape) -> Transform:
    return np.array([[shape[1], 0, -0.5], [0, shape[0], -0.5], [0, 0, 1]])


def _from_pixels(matrix: NDArray[np.generic], source: Shape, target: Shape) -> Transform:
    return np.linalg.inv(_pixel_frame(target)) @ np.vstack([matrix, [0, 0, 1]]) @ _pixel_frame(source)
