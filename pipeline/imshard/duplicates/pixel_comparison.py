"""Decide whether two aligned pictures differ only as an edit would make them: in tone, sharpness, noise or a stamp."""

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.duplicates.filters import Mask, edges, grown, softened, without_shading
from imshard.duplicates.motion_and_noise import parts_moved
from imshard.images.decode import Pixels

Floats = NDArray[np.float32]
Stamps = tuple[bool, bool]
"""Whether each of two pictures bears a watermark or a caption that the other lacks."""
NO_STAMPS: Stamps = (False, False)

# When a pixel has changed. Levels run from 0 to 255.
_MIN_TOLERANCE, _MAX_TOLERANCE = 3, 18  # Levels. Compression changes even a faint picture, but only so far.
_CONTRAST_TOLERANCE = 0.4  # Share of the levels' spread, so that changes to a faint picture still show.
_BASE_TOLERANCE, _DETAIL_TOLERANCE = 6, 2  # Levels, and more for each level of mean edge: detail draws noise.
_PRINT_TOLERANCE = 0.15  # Share of the strongest edge, since compression rings beside print.
_EDGE_TOLERANCE = np.float32(0.4)  # Share of an edge that both have, which may be out by a fraction of a pixel.
_STRAY_PIXELS = 6  # Compression and resampling may change this many pixels beyond the tolerance.

# Evening out what an edit may change, and comparing the rest.
_TONES = 64  # Steps of a tone curve, each of which needs enough pixels for a median.
_SHADING_SIDE = 15  # Pixels. What is broader is shading, such as a vignette or a colour cast.
_MAX_BLURS, _BLUR_SIDE = 6, 5  # Passes, and the pixels of each: the most blur that a copy may have had.
_SETTLED_MISFIT, _BLUR_GAIN = 0.01, 0.8  # 1 - cosine, and the share of it left by a pass: more blur would not pay.
_MIN_CORRELATION = 0.85  # Cosine of the unchanged parts, since two faint textures can both be within the tolerance.
_NOISE_LEVELS, _TOLERANCE_TO_NOISE = 0.7, 5  # Levels, or a divisor of the tolerance: fainter detail is no evidence.
_STAMP_HALO, _MOTION_HALO = 5, 7  # Pixels left out around a stamp, whose rim would pass for a misfit or for motion.

# What a stamp looks like.
_MAX_STAMP = 0.12  # Share of a picture that a watermark or a caption may change.
_MIN_STAMP = 40  # Fewer changed pixels than this are no lettering, and may be an eye that moved.
_SPECK_PIXELS, _SPECK_SIDE = 12, 9  # So few changed pixels in a square of this side are a speck, not a letter.
_MAX_RINGING, _PIXELS_PER_RINGING = 4 * _STRAY_PIXELS, 2000  # Pixels that sharpening may change, fewer when small.
_MIN_SOLID, _SOLIDS_ACROSS = 5, 32  # Pixels, or parts of the longer side: a change this thick is not lettering.
_OWN_EDGE = 2.0  # An edge this many times the other picture's is more than a difference in sharpness.
_OUTLINE_LEAD = 3  # The stamped picture has this many times the other's outlines, since a stamp hides some too.
_OPPOSITE_SHARE = 0.005  # Share of a one-tone stamp's pixels that may change the other way, as noise does.
_ONE_TONE_OUTLINE, _TWO_TONE_OUTLINE = 0.1, 0.25  # Least share of a change on new edges, since lettering is thin.
_HIDDEN_BY_LOGO, _HIDDEN_BY_TEXT = 0.3, 0.03  # Outline hidden for each pixel of it added. Other words hide more.

# What a page looks like, on which new words are content.
BLANK_EDGE = 2  # Levels around a pixel that rounding alone can leave.
_PAGE_BLANK, _RIM_PAGE_BLANK = 0.55, 0.7  # Blank share of a page. More if only top or bottom changed, as by a caption.
_FILLED_BLANK = 0.2  # Share of a change that lies on blank ground when a form is filled in.

# Colours, and pictures too plain to align.
_VIVID_CHROMA = 25  # Levels from grey. A paler hue is easily turned by a tint.
_SAME_HUE = 0.5  # Cosine: hues over 60 degrees apart are different colours.
_MAX_CLASH = 0.005  # Share of the picture that may differ in hue, as colours bleed at outlines.
_PLAIN_ROUNDING, _PLAIN_NOISE = 1.5, 0.3  # Levels of shift and of spread that saving even a flat colour may add.
_PLAIN_SHIFT, _PLAIN_SPREAD, _PLAIN_PEAK = 0.05, 0.1, 0.15  # Shares of the contrast: resizing errs most at edges.


def find_stamps(first: Pixels, second: Pixels, shared: Mask) -> Stamps | None:
    """What is stamped on two grey pictures that otherwise show the same within the mask `shared`; else None."""
    first, second = _equally_sharp(softened(first), softened(second), shared)
    first, second = _equally_toned(first, second, shared)
    first_edges, second_edges = edges(first), edges(second)
    common_edges = np.minimum(first_edges, second_edges)
    tolerance = _tolerance(first, common_edges, shared)
    difference = np.subtract(first, second, dtype=np.float32)
    difference -= cv2.blur(np.clip(difference, -tolerance, tolerance), (_SHADING_SIDE, _SHADING_SIDE))
    changed = (np.abs(difference) > tolerance + _EDGE_TOLERANCE * common_edges) & shared
    count = _count(changed)
    if count > _MAX_STAMP * _count(shared):
        return None
    unchanged = shared & ~grown(changed, _STAMP_HALO)
    if correlation(first, second, unchanged, noise=tolerance / _TOLERANCE_TO_NOISE) < _MIN_CORRELATION:
        return None
    details = first_edges, second_edges
    if count > _STRAY_PIXELS and not _is_stamp(changed, difference, details, shared, tolerance):
        return None
    # Resizing shifts the thin print of a page, as if it had moved.
    page = _is_blank(common_edges, shared)
    if not page and parts_moved(
        first, second, shared & ~grown(changed, _MOTION_HALO) if count > _MIN_STAMP else shared
    ):
        return None
    one, other = _own_outlines(changed, details, tolerance)
    return one > _MIN_STAMP / 2 + _OUTLINE_LEAD * other, other > _MIN_STAMP / 2 + _OUTLINE_LEAD * one


def same_colours(first: Pixels, second: Pixels, shared: Mask) -> bool:
    """False if part of an RGB picture is vivid in both and of another hue, as one product in two colours is."""
    if first.ndim == 2 or second.ndim == 2:
        return True
    (_, red, blue), (_, other_red, other_blue) = (
        cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb) - np.float32(128)) for pixels in (first, second)
    )
    length, other_length = cv2.magnitude(red, blue), cv2.magnitude(other_red, other_blue)
    vivid = np.minimum(length, other_length) > _VIVID_CHROMA
    clash = red * other_red + blue * other_blue < _SAME_HUE * length * other_length
    return _count(vivid & clash & shared) <= _MAX_CLASH * _count(shared)


def same_pixels(first: Pixels, second: Pixels) -> bool:
    """Whether two pictures of one shape, RGB or grey, differ by no more than resizing and compression explain."""
    one, other = (np.atleast_3d(softened(pixels)).astype(np.float32) for pixels in (first, second))
    difference = one - other
    shift = difference.mean(axis=(0, 1))
    difference -= shift
    spread = one.std(axis=(0, 1)).max()
    return bool(
        np.abs(shift).max() <= _PLAIN_ROUNDING + _PLAIN_SHIFT * spread
        and difference.std() <= _PLAIN_NOISE + _PLAIN_SPREAD * spread
        and np.abs(difference.mean(axis=2)).max() <= _PLAIN_ROUNDING + _PLAIN_PEAK * np.ptp(one, axis=(0, 1)).max()
    )


def correlation(first: Pixels, second: Pixels, mask: Mask, *, noise: float = _NOISE_LEVELS) -> float:
    """The cosine of two pictures less their shading. Detail that is fainter than `noise` levels counts as agreeing."""
    one, other = (without_shading(grey, _SHADING_SIDE, cv2.CV_32F) * mask for grey in (first, second))
    floor = noise**2 * _count(mask)
    return float(
        (np.vdot(one, other) + floor) / np.sqrt((np.vdot(one, one) + floor) * (np.vdot(other, other) + floor) + 1e-6)
    )


def _count(mask: Mask) -> int:
    return int(np.count_nonzero(mask))


def _tolerance(grey: Pixels, detail: Pixels, shared: Mask) -> float:
    """The levels by which a pixel may differ. Compression adds noise where there is detail, and most beside print."""
    mask = shared.view(np.uint8)
    usual = min(
        _CONTRAST_TOLERANCE * _spread(grey, mask), _BASE_TOLERANCE + _DETAIL_TOLERANCE * cv2.mean(detail, mask)[0]
    )
    beside_print = _PRINT_TOLERANCE * cv2.norm(detail, cv2.NORM_INF, mask)
    return float(np.clip(max(usual, beside_print), _MIN_TOLERANCE, _MAX_TOLERANCE))


def _spread(grey: Pixels, mask: Pixels) -> float:
    return cv2.meanStdDev(grey, mask=mask)[1][0, 0]


def _equally_sharp(first: Pixels, second: Pixels, shared: Mask) -> tuple[Pixels, Pixels]:
    """The pair with the sharper blurred for as long as that makes them much more alike."""
    one, other = (cv2.mean(edges(grey), shared.view(np.uint8))[0] for grey in (first, second))
    sharp, soft = (first, second) if one >= other else (second, first)
    misfit = 1 - correlation(sharp, soft, shared)
    for _ in range(_MAX_BLURS):
        if misfit < _SETTLED_MISFIT:
            break
        blurred = softened(sharp, _BLUR_SIDE)
        after = 1 - correlation(blurred, soft, shared)
        if after > _BLUR_GAIN * misfit:
            break
        sharp, misfit = blurred, after
    return (sharp, soft) if one >= other else (soft, sharp)


def _equally_toned(first: Pixels, second: Pixels, shared: Mask) -> tuple[Pixels, Pixels]:
    """The pair with one's levels mapped onto the other's. Clipped highlights can be mapped in one direction only."""
    mask = shared.view(np.uint8)
    joint = np.asarray(cv2.calcHist([first, second], [0, 1], mask, [_TONES, _TONES], [0, 256, 0, 256]), np.float32)
    options = [(_mapped(first, joint), second), (first, _mapped(second, joint.T))]
    return min(
        options, key=lambda pair: cv2.norm(pair[0], pair[1], cv2.NORM_L1, mask) / (_spread(pair[0], mask) + 1e-3)
    )


def _mapped(grey: Pixels, joint: Floats) -> Pixels:
    """A picture under the rising tone curve that takes each row of a joint histogram to its median column."""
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
    curve = np.interp(np.arange(256) + 0.5, (used + 0.5) * step, rising[used] * step)
    return np.asarray(cv2.LUT(grey, curve.clip(0, 255).astype(np.uint8)))


def _is_stamp(
    changed: Mask, difference: Floats, details: tuple[Pixels, Pixels], shared: Mask, tolerance: float
) -> bool:
    """Whether the change is something put on one picture, given the edges of both.

    Other words, or a subject that moved, give each picture something that the other lacks. A stamp does not:
    its pixels are all lighter or all darker, or their edges all belong to one side.
    """
    rows, columns = (slice(side // 4, side - side // 4) for side in changed.shape)
    central = changed[rows].any()
    blank = _PAGE_BLANK if central else _RIM_PAGE_BLANK
    if any(_is_blank(detail, shared, blank) and _is_blank(detail, changed, _FILLED_BLANK) for detail in details):
        return False  # A mostly blank picture changed where it is blank, as a form or a slide does.
    if not any(_is_blank(detail, shared) for detail in details) and _largest_patch(changed) <= _SPECK_PIXELS:
        return True  # Scattered specks are left by harsh compression or resizing. On a page, they may be a digit.
    if central and _has_solid_shape(changed[rows], side=max(_MIN_SOLID, max(changed.shape) // _SOLIDS_ACROSS)):
        return False
    count, lighter = _count(changed), _count(difference[changed] > 0)
    hidden, added = sorted(_own_outlines(changed, details, tolerance))
    if added <= 1:  # Nothing new has an outline: this is the ringing of a sharpening filter, if there is little of it.
        return count <= min(_MAX_RINGING, changed.size / _PIXELS_PER_RINGING)
    if min(lighter, count - lighter) <= _STRAY_PIXELS / 2 + _OPPOSITE_SHARE * count:
        return added >= _ONE_TONE_OUTLINE * count
    # A logo keeps to a corner, where it may hide part of the picture.
    cornered = not (central or changed[:, columns].any())
    return added >= _TWO_TONE_OUTLINE * count and hidden < (_HIDDEN_BY_LOGO if cornered else _HIDDEN_BY_TEXT) * added


def _own_outlines(changed: Mask, details: tuple[Pixels, Pixels], tolerance: float) -> tuple[int, int]:
    """For each picture, how many changed pixels are on an edge that the other lacks."""
    first, second = (detail[changed] for detail in details)
    return _count(first > _OWN_EDGE * second + tolerance), _count(second > _OWN_EDGE * first + tolerance)


def _is_blank(detail: Pixels, mask: Mask, share: float = _PAGE_BLANK) -> bool:
    return _count((detail <= BLANK_EDGE) & mask) > share * _count(mask)


def _largest_patch(changed: Mask) -> int:
    """The most changed pixels within any small square."""
    return int(cv2.boxFilter(changed.view(np.uint8), -1, (_SPECK_SIDE, _SPECK_SIDE), normalize=False).max())


def _has_solid_shape(changed: Mask, *, side: int) -> bool:
    """Whether a whole square changed. A subject is solid, and a watermark across the middle is thin."""
    return not grown(~changed, side).all()
