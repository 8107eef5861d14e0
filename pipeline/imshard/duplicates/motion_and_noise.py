"""Tell two shots of one subject from two files of one shot, when they are aligned and look the same."""

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.duplicates.filters import Mask, edges
from imshard.images.decode import Pixels

Doubles = NDArray[np.float64]

_PATCH = 8  # Pixels: small, so that the parts of a subject can move apart.
_MIN_PATCHES, _MAX_PATCHES = 12, 400  # An affine map explains too much of fewer, and more only cost time.
_MIN_COVERED = 0.6  # Share of a patch that must lie within the mask.
_MIN_TEXTURE = 4  # The mean squared slope, in levels a pixel, below which a patch cannot show that it moved.
_BOLD_TEXTURE = 10  # Likewise. Past it patches count alike, so that a few bold edges do not outvote the rest.
_MIN_SLANT = 0.03  # Share of texture on the weaker axis. Resizing snaps level and upright lines to the grid of pixels.
_RIDGE_SHARE, _MIN_RIDGE = 0.05, 0.5  # Of the texture, and in its unit. They stop an edge from sliding along itself.
_MAX_MOTION = 0.21  # Share of the difference that motion may explain. Of noise or compression it explains about 0.1.
_MISFIT_FLOOR = 0.3  # Squared levels, so that a share of almost no difference is not taken for motion.

_EVEN_SIDE, _EVEN_SHARE = 5, 0.4  # Pixels, and share of the picture: noise is read where there is least texture.
_MIN_GRAIN = 2.5  # The least spread of the Laplacian, in levels, that is more than rounding.
_SHARED_GRAIN = 0.25  # The least correlation that a copy keeps of it.


def parts_moved(first: Pixels, second: Pixels, mask: Mask) -> bool:
    """Whether patches of two grey pictures of equal tone lie apart within `mask`, in a way that no affine map mends.

    It notices a fifth of a pixel, since compression leaves a difference that a shift does not explain.
    """
    moments, places = _patch_moments(first, second, mask)
    if len(places) < _MIN_PATCHES:
        return False
    slopes, pulls = moments[:, :2, :2], moments[:, :2, 2:]
    texture = slopes[:, 0, 0] + slopes[:, 1, 1]
    weights = 1 / (texture + _BOLD_TEXTURE)
    common = _affine_shifts(slopes * weights[:, None, None], pulls * weights[:, None, None], places)
    own_pulls = pulls - slopes @ common
    misfit = moments[:, 2, 2] - (common * (pulls + own_pulls)).sum(axis=(1, 2))
    shifts = np.linalg.solve(slopes + (_RIDGE_SHARE * texture + _MIN_RIDGE)[:, None, None] * np.eye(2), own_pulls)
    return bool(weights @ (shifts * own_pulls).sum(axis=(1, 2)) > _MAX_MOTION * weights @ (misfit + _MISFIT_FLOOR))


def separate_grain(first: Pixels, second: Pixels, mask: Mask) -> bool:
    """Whether each of two grey pictures has noise of its own. Lossy compression, too, would make it so."""
    if not mask.any():
        return False
    slope = edges(np.asarray(cv2.blur(cv2.max(first, second), (_EVEN_SIDE, _EVEN_SIDE))), _EVEN_SIDE)
    even = mask & (slope <= np.quantile(slope[mask], _EVEN_SHARE))
    one, other = (np.asarray(cv2.Laplacian(grey, cv2.CV_32F))[even] for grey in (first, second))
    spreads = one.std(), other.std()
    return bool(min(spreads) > _MIN_GRAIN and np.mean(one * other) < _SHARED_GRAIN * spreads[0] * spreads[1])


def _patch_moments(first: Pixels, second: Pixels, mask: Mask) -> tuple[Doubles, Doubles]:
    """For n textured patches, the (n, 3, 3) mean products of x slope, y slope and difference, and (n, 3) x, y and 1.

    What a change of tone or sharpness within the patch would explain is left out.
    """
    rows, columns = (side // _PATCH for side in mask.shape)
    if rows * columns < _MIN_PATCHES:
        return np.empty((0, 3, 3)), np.empty((0, 3))
    total = cv2.add(first, second, dtype=cv2.CV_16S)
    across, down = (cv2.Sobel(total, cv2.CV_16S, order, 1 - order) for order in (1, 0))

    def patches(plane: NDArray[np.generic]) -> NDArray[np.generic]:
        return plane[: rows * _PATCH, : columns * _PATCH].reshape(rows, _PATCH, columns, _PATCH).swapaxes(1, 2)

    def means(plane: NDArray[np.generic]) -> NDArray[np.float32]:
        whole = plane[: rows * _PATCH, : columns * _PATCH].astype(np.float32, copy=False)
        return np.asarray(cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA), np.float32)

    wide, tall = (means(np.square(slope, dtype=np.float32)) / 16**2 for slope in (across, down))
    textured = (wide + tall > _MIN_TEXTURE) & (np.minimum(wide, tall) > _MIN_SLANT * (wide + tall))
    found = np.flatnonzero(textured & (means(mask) > _MIN_COVERED))
    y, x = np.divmod(found[:: len(found) // _MAX_PATCHES + 1], columns)
    planes = (mask, total, total, cv2.Laplacian(total, cv2.CV_16S, ksize=3), across, down)
    terms = np.stack(
        [patches(plane)[y, x] for plane in (*planes, cv2.subtract(first, second, dtype=cv2.CV_16S))],
        axis=1,
        dtype=np.float64,
    ).reshape(len(y), 7, _PATCH**2)
    terms[:, 1] -= terms[:, 1].mean(axis=1, keepdims=True)
    terms[:, 2] = terms[:, 1] ** 2
    terms *= terms[:, :1].copy()
    scales = 1 / (_PATCH * np.array([1, 2, 128, 8, 16, 16, 1]))
    products = terms @ terms.swapaxes(1, 2) * np.outer(scales, scales)
    # The last rows of a Cholesky factor hold what the earlier terms leave unexplained.
    rest = np.linalg.cholesky(products + 0.01 * np.eye(7))[:, 4:, 4:]
    return rest @ rest.swapaxes(1, 2), np.column_stack([x / columns - 0.5, y / rows - 0.5, np.ones(len(x))])


def _affine_shifts(slopes: Doubles, pulls: Doubles, places: Doubles) -> Doubles:
    """The (n, 2, 1) shifts of the patches under the one affine map that fits them best."""
    spread = (places[:, :, None] * places[:, None]).reshape(-1, 9)
    normal = (slopes.reshape(-1, 4).T @ spread).reshape(2, 2, 3, 3).swapaxes(1, 2).reshape(6, 6)
    matrix = np.linalg.solve(normal + 1e-6 * np.eye(6), (pulls[..., 0].T @ places).ravel()).reshape(2, 3)
    return (places @ matrix.T)[..., None]
