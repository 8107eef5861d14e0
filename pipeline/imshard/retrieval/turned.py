"""Find turned and mirrored copies from sketches alone. A network sees a picture on its side as another subject."""

import numpy as np
from numpy.typing import NDArray

from imshard.retrieval.layouts import Sketches
from imshard.retrieval.sketch import SKETCH_SIDE
from imshard.retrieval.stars import Pairs, distinct_pairs

_WAVES = 4
_TOLERANCE, _CELL, _GRIDS = 0.6, 4.0, 3
"""In grey levels: how far a copy's shading strays, and the side of the cells that bring copies together."""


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
    coarse, found = unturned[:, :5].astype(np.float32) / _CELL, []
    # Two copies that a cell's wall parts are together in one of the shifted grids.
    for grid in range(_GRIDS):
        cells = (coarse + grid / _GRIDS).astype(np.int64) @ (1 << 8 * np.arange(5))
        order = np.argsort(cells << 16 | unturned[:, 5].view(np.uint16), kind="stable")
        adjacent = np.column_stack([order[:-1], order[1:]])[np.diff(cells[order]) == 0]
        for column in reversed(unturned.T):  # Each look leaves few pairs for the next.
            adjacent = adjacent[np.abs(column[adjacent[:, 0]] - column[adjacent[:, 1]]) <= _TOLERANCE]
        found.append(adjacent)
    pairs = distinct_pairs(np.concatenate(found))
    return pairs[np.abs(shadings[pairs[:, 0]] - shadings[pairs[:, 1]]).max(axis=1) > 4 * _TOLERANCE]
