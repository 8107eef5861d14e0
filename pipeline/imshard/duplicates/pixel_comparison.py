"""Decide whether two aligned pictures differ only as an edit would make them: in tone, sharpness, noise or a stamp."""

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.duplicates.motion_and_noise import Mask, parts_moved
from imshard.images.decode import Pixels

Floats = NDArray[np.float32]
Stamps = tuple[bool, bool]
"""Whether each of two pictures bears a watermark or a caption that the other lacks."""
NO_STAMPS: Stamps = (False, False)

_STRAY_PIXELS = 6
"""Compression and resampling may change this many pixels beyond the tolerance."""
_SPECK = 12
_BLANK = 0.55
_TONES = 64
_MIN_STAMP = 40
"""Fewer changed pixels than this are no lettering, and may be an eye that moved."""
_MAX_STAMP = 0.12
"""The share of a picture that a watermark or a caption may change."""


def find_stamps(first: Pixels, second: Pixels, shared: Mask) -> Stamps | None:
    """What is stamped on two grey pictures that otherwise show the same within the mask `shared`; else None."""
    first, second = _equally_sharp(_soften(first), _soften(second), shared)
    first, second = _equally_toned(first, second, shared)
    first_edges, second_edges = edges(first), edges(second)
    common_edges = np.minimum(first_edges, second_edges)
    tolerance = _tolerance(first, common_edges, shared)
    difference = np.subtract(first, second, dtype=np.float32)
    difference -= cv2.blur(np.clip(difference, -tolerance, tolerance), (15, 15))  # Vignettes and colour casts.
    # An edge that both have may be out by a fraction of a pixel.
    changed = (np.abs(difference) > tolerance + np.float32(0.4) * common_edges) & shared
    count = _count(changed)
    if count > _MAX_STAMP * _count(shared):
        return None
    if correlation(first, second, shared & ~_grown(changed, 5), noise=tolerance / 5) < 0.85:
        return None
    details = first_edges, second_edges
    if count > _STRAY_PIXELS and not _is_stamp(changed, difference, details, shared, tolerance):
        return None
    # Resizing shifts the thin print of a page, as if it had moved.
    page = _is_blank(common_edges, shared, share=_BLANK)
    if not page and parts_moved(first, second, shared & ~_grown(changed, 7) if count > _MIN_STAMP else shared):
        return None
    one, other = _own_outlines(changed, details, tolerance)
    return one > _MIN_STAMP / 2 + 3 * other, other > _MIN_STAMP / 2 + 3 * one


def same_colours(first: Pixels, second: Pixels, shared: Mask) -> bool:
    """False if part of an RGB picture is vivid in both and of another hue, as one product in two colours is."""
    if first.ndim == 2 or second.ndim == 2:
        return True
    (_, red, blue), (_, other_red, other_blue) = (
        cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb) - np.float32(128)) for pixels in (first, second)
    )
    length, other_length = cv2.magnitude(red, blue), cv2.magnitude(other_red, other_blue)
    clash = (np.minimum(length, other_length) > 25) & (
        red * other_red + blue * other_blue < 0.5 * length * other_length
    )
    return _count(clash & shared) <= 0.005 * _count(shared)


def same_pixels(first: Pixels, second: Pixels) -> bool:
    """Whether two pictures of one shape, RGB or grey, differ by no more than resizing and compression explain."""
    one, other = (np.atleast_3d(_soften(pixels)).astype(np.float32) for pixels in (first, second))
    difference = one - other
    shift = difference.mean(axis=(0, 1))
    difference -= shift
    spread = one.std(axis=(0, 1)).max()
    return bool(
        np.abs(shift).max() <= 1.5 + 0.05 * spread
        and difference.std() <= 0.3 + 0.1 * spread
        and np.abs(difference.mean(axis=2)).max() <= 1.5 + 0.15 * np.ptp(one, axis=(0, 1)).max()
    )


def edges(grey: Pixels) -> Pixels:
    """The range of levels around each pixel."""
    return np.asarray(cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)))


def correlation(first: Pixels, second: Pixels, mask: Mask, *, noise: float = 0.7) -> float:
    """The cosine of two pictures less their shading. Detail that is fainter than `noise` levels counts as agreeing."""
    one, other = (cv2.subtract(grey, cv2.blur(grey, (15, 15)), dtype=cv2.CV_32F) * mask for grey in (first, second))
    floor = noise**2 * _count(mask)
    return float(
        (np.vdot(one, other) + floor) / np.sqrt((np.vdot(one, one) + floor) * (np.vdot(other, other) + floor) + 1e-6)
    )


def _count(mask: Mask) -> int:
    return int(np.count_nonzero(mask))


def _soften(pixels: Pixels) -> Pixels:
    return np.asarray(cv2.GaussianBlur(pixels, (3, 3), 0))


def _tolerance(grey: Pixels, detail: Pixels, shared: Mask) -> float:
    """The levels by which a pixel may differ. Compression adds noise where there is detail, and most beside print."""
    mask = shared.view(np.uint8)
    usual = min(0.4 * cv2.meanStdDev(grey, mask=mask)[1][0, 0], 6 + 2 * cv2.mean(detail, mask)[0])
    return float(np.clip(max(usual, 0.15 * cv2.norm(detail, cv2.NORM_INF, mask)), 3, 18))


def _grown(mask: Mask, side: int) -> Mask:
    return np.asarray(cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8))).view(np.bool_)


def _equally_sharp(first: Pixels, second: Pixels, shared: Mask) -> tuple[Pixels, Pixels]:
    """The pair with the sharper blurred for as long as that makes them much more alike."""
    one, other = (cv2.mean(edges(grey), shared.view(np.uint8))[0] for grey in (first, second))
    sharp, soft = (first, second) if one >= other else (second, first)
    misfit = 1 - correlation(sharp, soft, shared)
    for _ in range(6):
        if misfit < 0.01:
            break
        blurred = np.asarray(cv2.GaussianBlur(sharp, (5, 5), 0), np.uint8)
        after = 1 - correlation(blurred, soft, shared)
        if after > 0.8 * misfit:
            break
        sharp, misfit = blurred, after
    return (sharp, soft) if one >= other else (soft, sharp)


def _equally_toned(first: Pixels, second: Pixels, shared: Mask) -> tuple[Pixels, Pixels]:
    """The pair with one's levels mapped onto the other's. Clipped highlights can be mapped in one direction only."""
    mask = shared.view(np.uint8)
    joint = np.asarray(cv2.calcHist([first, second], [0, 1], mask, [_TONES, _TONES], [0, 256, 0, 256]), np.float32)
    options = [(_mapped(first, _tone_curve(joint)), second), (first, _mapped(second, _tone_curve(joint.T)))]
    return min(
        options,
        key=lambda pair: (
            cv2.norm(pair[0], pair[1], cv2.NORM_L1, mask) / (cv2.meanStdDev(pair[0], mask=mask)[1][0, 0] + 1e-3)
        ),
    )


def _mapped(grey: Pixels, table: Pixels) -> Pixels:
    return np.asarray(cv2.LUT(grey, table))


def _tone_curve(joint: Floats) -> Pixels:
    """The rising table that takes each row of a joint histogram to its median column."""
    totals = joint.cumsum(axis=1)
    counts = totals[:, -1]
    below = (totals < counts[:, None] / 2).sum(axis=1)
    cell = np.arange(_TONES), below
    medians = below + 1 - (totals[cell] - counts / 2) / np.maximum(joint[cell], 1)
    # Sorting the medians, each as often as its level occurs, overrules the few levels that only a stamp has.
    order = np.argsort(medians, kind="stable")
    rising = medians[order][np.searchsorted(counts[order].cumsum(), counts.cumsum() - counts / 2).clip(max=_TONES - 1)]
    used = np.flatnonzero(counts)
    step = 256 / _TONES
    return np.interp(np.arange(256) + 0.5, (used + 0.5) * step, rising[used] * step).clip(0, 255).astype(np.uint8)


def _is_stamp(
    changed: Mask, difference: Floats, details: tuple[Pixels, Pixels], shared: Mask, tolerance: float
) -> bool:
    """Whether the change is something put on one picture, given the edges of both.

    Other words, or a subject that moved, give each picture something that the other lacks. A stamp does not:
    its pixels are all lighter or all darker, or their edges all belong to one side.
    """
    rows, columns = (slice(side // 4, side - side // 4) for side in changed.shape)
    central = changed[rows].any()
    if any(_fills_blank(detail, changed, shared, blank=_BLANK if central else 0.7) for detail in details):
        return False
    if not any(_is_blank(detail, shared, share=_BLANK) for detail in details) and _largest_patch(changed) <= _SPECK:
        return True  # Scattered specks are left by harsh compression or resizing. On a page, they may be a digit.
    if central and _has_solid_shape(changed[rows], side=max(5, max(changed.shape) // 32)):
        return False
    count, lighter = _count(changed), _count(difference[changed] > 0)
    hidden, added = sorted(_own_outlines(changed, details, tolerance))
    if added <= 1:  # Nothing new has an outline: this is the ringing of a sharpening filter, if there is little of it.
        return count <= min(4 * _STRAY_PIXELS, changed.size / 2000)
    if min(lighter, count - lighter) <= _STRAY_PIXELS / 2 + 0.005 * count:
        return added >= 0.1 * count
    # A logo keeps to a corner, where it may hide part of the picture.
    cornered = not (central or changed[:, columns].any())
    return added >= 0.25 * count and hidden < (0.3 if cornered else 0.03) * added


def _own_outlines(changed: Mask, details: tuple[Pixels, Pixels], tolerance: float) -> tuple[int, int]:
    """For each picture, how many changed pixels are on an edge that the other lacks."""
    first, second = (detail[changed] for detail in details)
    return _count(first > 2.0 * second + tolerance), _count(second > 2.0 * first + tolerance)


def _fills_blank(detail: Pixels, changed: Mask, shared: Mask, *, blank: float) -> bool:
    """Whether a picture with at least this share blank changed where it is blank, as a form or a slide does."""
    return _is_blank(detail, shared, share=blank) and _is_blank(detail, changed, share=0.2)


def _is_blank(detail: Pixels, mask: Mask, *, share: float) -> bool:
    return _count((detail <= 2) & mask) > share * _count(mask)


def _largest_patch(changed: Mask) -> int:
    """The most changed pixels within any small square."""
    return int(cv2.boxFilter(changed.view(np.uint8), -1, (9, 9), normalize=False).max())


def _has_solid_shape(changed: Mask, *, side: int) -> bool:
    """Whether a whole square changed. A subject is solid, and a watermark across the middle is thin."""
    return not _grown(~changed, side).all()
