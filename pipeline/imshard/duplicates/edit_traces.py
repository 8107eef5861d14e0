"""Tell which of two copies was made from the other, by the traces that resizing and JPEG leave in the finest detail."""

from math import prod

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.duplicates import alignment
from imshard.duplicates.alignment import Transform
from imshard.duplicates.comparison import ComparedPicture
from imshard.images.decode import Pixels

_WINDOW, _BLOCKS_WINDOW = 128, 256  # Sides examined for resizing and for compression, in the smaller picture's pixels.
_MAX_PIXELS = 64_000_000  # No picture is decoded at more than this.

_MAX_ZOOM = 4.1  # No larger enlargement is considered: to take an original for one is the worst mistake.
_SAME_GRAIN = 0.9  # The least `_agreement` of an enlargement with its source.
_DULLED, _MAX_FINER = 0.85, 0.3  # Shares of the source's finest power: an enlargement loses some and adds little.
_COARSE_SHORTEST, _COARSE_LONGEST = 6, 20  # Pixels a cycle. Resizing spares such detail, so it gives the contrast.
_FINEST_BAND = 0.35  # Cycles a pixel. From here to the limit of 0.5 lies the detail that resizing dulls.

_MAX_MISFIT, _CLEARLY = 0.3, 0.08  # A copy fits its source this well, and this much better than the other way round.
_MIN_TELLING = 80  # Coefficients. Fewer do not show how their errors are spread.
_MIN_STEP = 3  # Finer JPEG steps drown in the rounding of pixels.
_MAX_ROUNDING = 0.65  # Steps. Rounding errs by half of one, and the pixels' own rounding adds a little.
_STRONG_QUANTILE = 0.8  # Coefficients above it give the change of contrast, since rounding affects them least.
_MIN_GAIN, _GAIN_SLACK = 0.1, 0.05  # A ratio of contrasts that is this near 0 or 1 is not corrected for.
_MAX_RESAMPLING = 0.01  # Pixels a pixel. Past this, one picture's pixels do not fall on the other's.

_BLOCK = 8
_WAVES = np.asarray(cv2.dct(np.eye(_BLOCK, dtype=np.float32), flags=cv2.DCT_ROWS))
_COSINES = np.kron(_WAVES, _WAVES)[:, 1:]
"""From the 64 pixels of a block to its JPEG coefficients, but for the mean."""


def is_enlarged(small: ComparedPicture, large: ComparedPicture, transform: Transform) -> bool:
    """Whether `large` holds no more than `small`, which `transform` lays on it.

    Resizing dulls the finest detail in either direction, so the source is the one with more of it. That spares a soft
    original, whose reduced copy is softer still. A reduced copy may have been sharpened, so `large` must also have
    little that is finer than `small` can hold. And the detail of `small` must be in `large` too, or it is only noise.
    """
    zoom = alignment.magnification(transform, small.shape, large.shape)
    centre, room = _shared_square(transform, small.shape)
    side = min(_WINDOW, room)
    if zoom > _MAX_ZOOM or side < 2 * _BLOCK or prod(large.shape) > _MAX_PIXELS:
        return False
    matrix, corner = alignment.to_pixels(transform, small.shape, large.shape), (centre - side / 2 + 1).astype(int)
    own = alignment.to_grey(small.full_size()[corner[1] : corner[1] + side, corner[0] : corner[0] + side])
    placed = np.column_stack([matrix[:, :2], matrix @ [*corner, 1]])
    other = alignment.to_grey(_square(large.full_size(), placed, side, cv2.INTER_CUBIC))
    if _agreement(own, other) < _SAME_GRAIN:
        return False
    coarse, fine, _ = _bands(own, side)
    window = _window(large.full_size(), matrix @ [*centre, 1], np.linalg.norm(matrix[:, :2], axis=1) * side)
    large_coarse, large_fine, finer = _bands(window, side)
    expected = fine * large_coarse / (coarse + 1e-6)  # Their contrast may differ.
    return bool(large_fine + finer < _DULLED * expected and finer < _MAX_FINER * expected)


def saved_again(first: ComparedPicture, second: ComparedPicture, transform: Transform) -> tuple[bool, bool]:
    """For two JPEGs of one scale, whether each was saved from the other's pixels, perhaps turned, cut or toned."""
    pixels = max(prod(first.shape), prod(second.shape))
    if first.jpeg_steps is None or second.jpeg_steps is None or pixels > _MAX_PIXELS:
        return False, False
    one = _misfit(first, second, transform, first.jpeg_steps[1:])
    other = _misfit(second, first, np.linalg.inv(transform), second.jpeg_steps[1:])
    if one is None or other is None:
        return False, False
    return one < min(_MAX_MISFIT, other - _CLEARLY), other < min(_MAX_MISFIT, one - _CLEARLY)


def _misfit(
    copy: ComparedPicture, source: ComparedPicture, transform: Transform, steps: NDArray[np.float32]
) -> float | None:
    """How badly rounding to the JPEG `steps` of `copy` explains its difference from `source`. None if nothing tells.

    Rounding leaves errors spread evenly up to half a step. This is their Kolmogorov distance from that spread,
    and more for those that are past it.
    """
    if (squares := _same_blocks(copy, source, transform)) is None:
        return None
    rounded, exact = (_blocks(alignment.to_grey(square)) @ _COSINES / steps for square in squares)
    # A coefficient that became 0 was small to begin with.
    telling = (np.abs(rounded) > 0.5) & (steps >= _MIN_STEP)
    unclipped = telling & (_blocks(squares[0]).max(axis=1, keepdims=True) < 255)
    if np.count_nonzero(unclipped) >= _MIN_TELLING:
        telling = unclipped
    elif np.count_nonzero(telling) < _MIN_TELLING:
        return None
    rounded, exact = rounded[telling], exact[telling]
    strong = np.abs(rounded) >= np.quantile(np.abs(rounded), _STRONG_QUANTILE)
    gain = np.median(exact[strong] / rounded[strong])
    errors = np.sort(np.abs(rounded - exact / (gain if gain > _MIN_GAIN and abs(gain - 1) > _GAIN_SLACK else 1)))
    distance = np.abs(np.minimum(2 * errors, 1) - np.linspace(0, 1, len(errors))).max()
    return float(distance + np.mean(errors > _MAX_ROUNDING))


def _same_blocks(copy: ComparedPicture, source: ComparedPicture, transform: Transform) -> tuple[Pixels, Pixels] | None:
    """A square of whole JPEG blocks of `copy`, and the same pixels of `source`; None if it was resampled."""
    matrix = alignment.to_pixels(transform, copy.shape, source.shape)
    turn = matrix[:, :2].round()
    centre, room = _shared_square(transform, copy.shape)
    side = min(_BLOCKS_WINDOW, room - 2 * _BLOCK) // _BLOCK * _BLOCK
    if side < 2 * _BLOCK or np.abs(matrix[:, :2] - turn).max() > _MAX_RESAMPLING:
        return None
    left, top = corner = ((centre - side / 2) / _BLOCK).round().astype(int) * _BLOCK
    exact = np.column_stack([turn, (matrix @ [*centre, 1] + turn @ (corner - centre)).round()])
    own = copy.full_size()[top : top + side, left : left + side]
    return own, _square(source.full_size(), exact, side, cv2.INTER_NEAREST)


def _shared_square(transform: Transform, shape: alignment.Shape) -> tuple[NDArray[np.float64], int]:
    """The (x, y) centre and the side, in the source's pixels, of a square that both pictures show."""
    size = np.array(shape[1::-1])
    corners = (np.linalg.inv(transform) @ alignment.CORNERS)[:2]
    low, high = np.sort(corners, axis=1)[:, 1:3].clip(0, 1).T * size
    return (low + high - 1) / 2, int((high - low).min())


def _square(pixels: Pixels, matrix: NDArray[np.floating], side: int, interpolation: int) -> Pixels:
    return np.asarray(cv2.warpAffine(pixels, matrix, (side, side), flags=interpolation | cv2.WARP_INVERSE_MAP))


def _agreement(first: Pixels, second: Pixels) -> float:
    """The cosine of the finest detail of two aligned grey pictures."""
    one, other = (cv2.Laplacian(grey, cv2.CV_32F)[2:-2, 2:-2] for grey in (first, second))
    return float(np.vdot(one, other) / (np.linalg.norm(one) * np.linalg.norm(other) + 1))


def _window(pixels: Pixels, centre: NDArray[np.floating], sides: NDArray[np.floating]) -> Pixels:
    left, top = np.maximum(centre - sides / 2 + 1, 0).astype(int)
    width, height = sides.round().astype(int).clip(min=4)
    return alignment.to_grey(pixels[top : top + height, left : left + width])


def _bands(window: Pixels, side: int) -> NDArray[np.float64]:
    """The power of coarse detail, of the finest that a window of `side` pixels holds, and of what is finer still."""
    height, width = window.shape
    tapered = (window - np.float32(window.mean())) * cv2.createHanningWindow((width, height), cv2.CV_32F)
    power = np.abs(np.fft.rfft2(tapered, norm="forward")) ** 2
    cycles = np.maximum(np.abs(np.fft.fftfreq(height, 1 / height))[:, None], np.arange(power.shape[1]))
    within = np.bincount(cycles.round().astype(np.intp).ravel(), power.ravel(), minlength=side)
    starts = [side // _COARSE_LONGEST + 1, side // _COARSE_SHORTEST, round(_FINEST_BAND * side), side // 2 + 1]
    return np.add.reduceat(within, starts)[[0, 2, 3]]


def _blocks(square: Pixels) -> Pixels:
    """A row of values for each of the JPEG blocks that make up a square."""
    count = len(square) // _BLOCK
    return square.reshape(count, _BLOCK, count, -1).swapaxes(1, 2).reshape(count**2, -1)
