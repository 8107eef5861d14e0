"""Choose the few pairs of images that are worth opening again to see whether they are copies.

Most are neighbours. Turned and mirrored copies are found from sketches alone, since a network sees a picture on its
side as another subject.
"""

import numpy as np
from numpy.typing import NDArray

from imshard.duplicates.comparison import TINY_SIDE
from imshard.duplicates.pairs import Pairs
from imshard.duplicates.sketches import SKETCH_SIDE, Floats, Sketches, best_window, whole_likeness, window_likeness

NEIGHBOURS = 10  # How many neighbours of each image `choose_pairs` is tuned for.

_CROP_NEIGHBOURS, _CROP_DISTANCE = 2, 0.7  # Crops are sought in this many, within this share of the furthest distance.
_FLAT = 6  # Levels. A sketch that spans no more has no layout to compare, only a level.
_MAX_PAIRS = 3  # For each image, since every pair opens two files.
_SAME, _ALIKE = 0.004, 0.1  # 1 - cosine of sketches: of one frame in two files, and the most that an edit leaves.
_APART = 0.3  # A neighbour stands out if it is at this share of the distance, or of the misfit, of the furthest one.
_ROWS_AT_ONCE = 256

_WAVES = 4  # Frequencies along each axis: few, since a lookup has them for every image.
_TOLERANCE, _CELL = 0.6, 4.0  # Levels: how far a copy's shading strays, and the side of the cells that gather copies.
_CELL_AXES = 5  # Coefficients that choose a cell. With the next, which orders it, they fit one 64-bit key.
_GRIDS = 3  # Two copies that a cell's wall parts are together in one of this many shifted grids.
_SPREAD = 0x2545F4914F6CDD1D
_MIN_TURN = 4 * _TOLERANCE  # Shadings that differ by less lie the same way up, and are left to the vectors.


def misfits(similarities: NDArray[np.floating], sketches: Sketches, neighbour_sketches: Sketches) -> Floats:
    """(n, k, 3): how far each sketch is from each neighbour's, as a whole, allowing for a crop, and as it stands.

    `similarities` holds (n, k) cosines that fall along each row, without the image itself; padding is -inf.
    The sketches are (n, SKETCH_BYTES) and (n, k, SKETCH_BYTES). These need not be all the neighbours there are.
    """
    found = np.empty((*similarities.shape, 3), np.float32)
    for start in range(0, len(found) if found.size else 0, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        found[rows] = _misfits(similarities[rows], sketches[rows], neighbour_sketches[rows])
    return found


def choose_pairs(
    similarities: NDArray[np.floating], measured: NDArray[np.floating], short_sides: NDArray[np.integer]
) -> NDArray[np.bool_]:
    """Mark the (n, k) pairs of an image and a neighbour that may be copies. A row depends on no other row.

    The first two are as for `misfits` and as it gives them, for each image's nearest of all. `short_sides` is each
    image's, in pixels. Only ratios of distances are used, so any kind of vector will do.
    """
    real = np.isfinite(similarities)
    if not real.size:
        return real
    distances, (whole, cropped, upright) = (
        np.where(real, 1 - similarities, 0),
        measured.astype(np.float32).transpose(2, 0, 1),
    )
    furthest = distances.max(axis=1, keepdims=True)
    misfit = np.where(_may_be_crops(distances, furthest), cropped, whole)
    # In a collection of faces or digits every neighbour is alike, and only one that stands out is of interest.
    limit = np.clip(_APART * np.where(real, whole, 0).max(axis=1, keepdims=True), _SAME, _ALIKE)
    chosen = misfit < limit
    # Vectors notice the edits that sketches cannot follow, such as a crop that is also mirrored.
    chosen[:, 0] |= distances[:, 0] < _APART * furthest[:, 0]
    # With so few neighbours, nothing can stand out and there is little to save.
    few = real.sum(axis=1) < NEIGHBOURS
    chosen[few] = True
    tiny = short_sides <= TINY_SIDE
    chosen[tiny] = upright[tiny] < _SAME
    chosen &= real
    rank = np.argsort(np.argsort(np.where(chosen, misfit, np.inf), axis=1, kind="stable"), axis=1)
    return np.asarray(chosen & ((rank < _MAX_PAIRS) | few[:, None]))


def shading(sketches: Sketches) -> NDArray[np.float16]:
    """The (n, 16) lowest cosine coefficients of (n, SKETCH_BYTES) sketches. Turning only swaps them and their signs."""
    waves = np.cos(np.pi * np.outer(np.arange(_WAVES), np.arange(SKETCH_SIDE) + 0.5) / SKETCH_SIDE) / SKETCH_SIDE
    return (sketches @ np.kron(waves, waves).T.astype(np.float32)).astype(np.float16)


def shading_keys(shadings: NDArray[np.float16]) -> list[NDArray[np.int64]]:
    """A few keys for each image. Sorted by any of them, it lies beside those of like shading, whichever way up."""
    unturned, keys = _unturned(shadings), []
    coarse = unturned[:, :_CELL_AXES].astype(np.float32) / _CELL
    for grid in range(_GRIDS):
        cells = (coarse + grid / _GRIDS).astype(np.int64) @ (1 << 8 * np.arange(_CELL_AXES)) * _GRIDS + grid
        # The product spreads the cells evenly over all keys, and loses none, as it is by an odd number.
        keys.append(cells * _SPREAD << 16 | unturned[:, _CELL_AXES].view(np.uint16))
    return keys


def turned_pairs(keys: NDArray[np.int64], shadings: NDArray[np.float16]) -> Pairs:
    """Among rows in order of their keys, the adjacent ones whose shading is the same but for a turn or a mirror."""
    adjacent = np.flatnonzero(keys[1:] >> 16 == keys[:-1] >> 16)
    for column in reversed(_unturned(shadings).T):  # Each look leaves few pairs for the next.
        adjacent = adjacent[np.abs(column[adjacent] - column[adjacent + 1]) <= _TOLERANCE]
    adjacent = adjacent[np.abs(shadings[adjacent] - shadings[adjacent + 1]).max(axis=1) > _MIN_TURN]
    return np.column_stack([adjacent, adjacent + 1])


def _unturned(shadings: NDArray[np.float16]) -> NDArray[np.float16]:
    down, across = np.triu_indices(_WAVES)
    sizes = np.abs(shadings).view(np.uint16)  # Positive halves sort as their bits do, and far sooner.
    one, other = sizes[:, down * _WAVES + across], sizes[:, across * _WAVES + down]
    return np.hstack([np.maximum(one, other), np.minimum(one, other)[:, down != across]]).view(np.float16)


def _misfits(similarities: NDArray[np.floating], own: Sketches, others: Sketches) -> Floats:
    turns = 1 - whole_likeness(own, others)
    flat = np.flatnonzero(np.ptp(own, axis=1) <= _FLAT)
    turns[flat] = np.abs(own[flat, None].astype(np.int16) - others[flat]).max(axis=2, keepdims=True) > _FLAT
    whole, distances = turns.min(axis=2), 1 - similarities
    cropped = whole.copy()
    rows, columns = np.nonzero(_may_be_crops(distances, distances.max(axis=1, keepdims=True)) & (whole > _SAME))
    cropped[rows, columns] = np.minimum(whole[rows, columns], _crop_misfit(own[rows], others[rows, columns]))
    return np.stack([whole, cropped, turns[..., 0]], axis=2)


def _may_be_crops(distances: NDArray[np.floating], furthest: NDArray[np.floating]) -> NDArray[np.bool_]:
    return np.asarray((distances < _CROP_DISTANCE * furthest) & (np.arange(distances.shape[1]) < _CROP_NEIGHBOURS))


def _crop_misfit(first: Sketches, second: Sketches) -> Floats:
    """For n pairs, the least misfit when either sketch is taken for a crop of the other."""
    outer, inner = np.concatenate([first, second]), np.concatenate([second, first])
    likeness, windows = best_window(outer, inner)
    close = likeness > 1 - 2 * _ALIKE
    likeness[close] = window_likeness(outer[close], inner[close], windows[close])
    return 1 - likeness.reshape(2, len(first)).max(axis=0)
