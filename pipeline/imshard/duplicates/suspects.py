"""Choose the few pairs of images that are worth opening again to see whether they are copies.

Most are neighbours. Turned and mirrored copies are found from sketches alone, since a network sees a picture on its
side as another subject.
"""

import numpy as np
from numpy.typing import NDArray

from imshard.duplicates.comparison import TINY_SIDE
from imshard.duplicates.pairs import Pairs, distinct_pairs
from imshard.duplicates.sketches import SKETCH_SIDE, Floats, Sketches, best_window, whole_likeness, window_likeness

NEIGHBOURS = 10  # How many neighbours of each image `choose_pairs` is tuned for.

_CROP_NEIGHBOURS, _CROP_DISTANCE = 2, 0.7  # Crops are sought in this many, within this share of the furthest distance.
_FLAT = 6  # Levels. A sketch that spans no more has no layout to compare, only a level.
_MAX_PAIRS = 3  # For each image, since every pair opens two files.
_SAME, _ALIKE = 0.004, 0.1  # 1 - cosine of sketches: of one frame in two files, and the most that an edit leaves.
_APART = 0.3  # A neighbour stands out if it is at this share of the distance, or of the misfit, of the furthest one.
_ROWS_AT_ONCE = 256

_WAVES = 4  # Frequencies along each axis: few, since those of the whole collection are held at once.
_TOLERANCE, _CELL = 0.6, 4.0  # Levels: how far a copy's shading strays, and the side of the cells that gather copies.
_CELL_AXES = 5  # Coefficients that choose a cell. With the next, which orders it, they fit one 64-bit key.
_GRIDS = 3  # Two copies that a cell's wall parts are together in one of this many shifted grids.
_MIN_TURN = 4 * _TOLERANCE  # Shadings that differ by less lie the same way up, and are left to the vectors.


def choose_pairs(
    similarities: NDArray[np.floating],
    sketches: Sketches,
    neighbour_sketches: Sketches,
    short_sides: NDArray[np.integer],
) -> NDArray[np.bool_]:
    """Mark the (n, k) pairs of an image and a neighbour that may be copies. A row depends on no other row.

    `similarities` holds (n, k) cosines that fall along each row, without the image itself; padding is -inf.
    The sketches are (n, SKETCH_BYTES) and (n, k, SKETCH_BYTES); `short_sides` is each image's, in pixels.
    Only ratios of distances are used, so any kind of vector will do.
    """
    chosen = np.zeros(similarities.shape, np.bool_)
    for start in range(0, len(chosen) if chosen.size else 0, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        chosen[rows] = _choose(similarities[rows], sketches[rows], neighbour_sketches[rows], short_sides[rows])
    return chosen


def shading(sketches: Sketches) -> NDArray[np.float16]:
    """The (n, 16) lowest cosine coefficients of (n, SKETCH_BYTES) sketches. Turning only swaps them and their signs."""
    waves = np.cos(np.pi * np.outer(np.arange(_WAVES), np.arange(SKETCH_SIDE) + 0.5) / SKETCH_SIDE) / SKETCH_SIDE
    return (sketches @ np.kron(waves, waves).T.astype(np.float32)).astype(np.float16)


def turned_pairs(shadings: NDArray[np.float16]) -> Pairs:
    """Pairs of rows whose shading is the same but for a turn or a mirror, from a few sorts of the whole collection."""
    down, across = np.triu_indices(_WAVES)
    sizes = np.abs(shadings).view(np.uint16)  # Positive halves sort as their bits do, and far sooner.
    one, other = sizes[:, down * _WAVES + across], sizes[:, across * _WAVES + down]
    unturned = np.hstack([np.maximum(one, other), np.minimum(one, other)[:, down != across]]).view(np.float16)
    coarse, found = unturned[:, :_CELL_AXES].astype(np.float32) / _CELL, []
    for grid in range(_GRIDS):
        cells = (coarse + grid / _GRIDS).astype(np.int64) @ (1 << 8 * np.arange(_CELL_AXES))
        order = np.argsort(cells << 16 | unturned[:, _CELL_AXES].view(np.uint16), kind="stable")
        adjacent = np.column_stack([order[:-1], order[1:]])[np.diff(cells[order]) == 0]
        for column in reversed(unturned.T):  # Each look leaves few pairs for the next.
            adjacent = adjacent[np.abs(column[adjacent[:, 0]] - column[adjacent[:, 1]]) <= _TOLERANCE]
        found.append(adjacent)
    pairs = distinct_pairs(np.concatenate(found))
    return pairs[np.abs(shadings[pairs[:, 0]] - shadings[pairs[:, 1]]).max(axis=1) > _MIN_TURN]


def _choose(
    similarities: NDArray[np.floating], own: Sketches, others: Sketches, short_sides: NDArray[np.integer]
) -> NDArray[np.bool_]:
    real = np.isfinite(similarities)
    distances = np.where(real, 1 - similarities, 0)
    furthest = distances.max(axis=1, keepdims=True)
    turns = 1 - whole_likeness(own, others)
    flat = np.flatnonzero(np.ptp(own, axis=1) <= _FLAT)
    turns[flat] = np.abs(own[flat, None].astype(np.int16) - others[flat]).max(axis=2, keepdims=True) > _FLAT
    whole = turns.min(axis=2)
    misfit = whole.copy()
    rows, columns = np.nonzero(((distances < _CROP_DISTANCE * furthest) & (whole > _SAME))[:, :_CROP_NEIGHBOURS])
    misfit[rows, columns] = np.minimum(whole[rows, columns], _crop_misfit(own[rows], others[rows, columns]))

    # In a collection of faces or digits every neighbour is alike, and only one that stands out is of interest.
    limit = np.clip(_APART * np.where(real, whole, 0).max(axis=1, keepdims=True), _SAME, _ALIKE)
    chosen = misfit < limit
    # Vectors notice the edits that sketches cannot follow, such as a crop that is also mirrored.
    chosen[:, 0] |= distances[:, 0] < _APART * furthest[:, 0]
    # With so few neighbours, nothing can stand out and there is little to save.
    few = real.sum(axis=1) < NEIGHBOURS
    chosen[few] = True
    tiny = short_sides <= TINY_SIDE
    chosen[tiny] = turns[tiny, :, 0] < _SAME
    chosen &= real
    rank = np.argsort(np.argsort(np.where(chosen, misfit, np.inf), axis=1, kind="stable"), axis=1)
    return chosen & ((rank < _MAX_PAIRS) | few[:, None])


def _crop_misfit(first: Sketches, second: Sketches) -> Floats:
    """For n pairs, the least misfit when either sketch is taken for a crop of the other."""
    outer, inner = np.concatenate([first, second]), np.concatenate([second, first])
    likeness, windows = best_window(outer, inner)
    close = likeness > 1 - 2 * _ALIKE
    likeness[close] = window_likeness(outer[close], inner[close], windows[close])
    return 1 - likeness.reshape(2, len(first)).max(axis=0)
