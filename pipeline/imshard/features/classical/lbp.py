"""Rotation-invariant uniform local binary patterns (Ojala, Pietikäinen and Mäenpää, 2002)."""

from typing import Annotated, ClassVar

import numba
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.features.base import Descriptor, View

_SIDE = 128
_KINDS = 10
_UNIT = 128
"""Interpolation is in whole steps of 1 / 128, so that a flat patch ties exactly and the sums fit 16 bits."""

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
_RUN_ENDS = (np.roll(_BITS, 1, axis=1) != _BITS).sum(axis=1)
_KIND_OF_CODE = np.where(_RUN_ENDS <= 2, _BITS.sum(axis=1), _KINDS - 1).astype(np.uint8)


class LocalBinaryPatterns(Descriptor):
    """For each radius, square roots of the shares of ten kinds of pattern among eight neighbours on a circle.

    Kinds 0 to 8 are one arc of that many neighbours at least as bright as the centre, and kind 9 is any other.
    Pixels whose circle leaves the picture are left out, where scikit-image compares them with black.
    """

    radii: tuple[Annotated[int, Field(ge=1, le=16)], ...] = Field((1, 2, 4), min_length=1)
    completed: bool = False
    """Count jointly with the pattern of above-average differences (Guo, Zhang and Zhang, 2010): 100 values a radius."""

    view: ClassVar[View] = View(_SIDE, colour=False)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        flat = pixels.reshape(len(pixels), -1).copy()  # Read-only or strided pixels would compile a second kernel.
        return np.sqrt(np.hstack([self._shares(flat, radius) for radius in self.radii]), dtype=np.float32)

    def _shares(self, flat: NDArray[np.uint8], radius: int) -> NDArray[np.float64]:
        inner = _SIDE - 2 * radius
        counts = np.zeros((len(flat), _KINDS**2 if self.completed else _KINDS), np.int32)
        differences = np.zeros((8, inner * _SIDE), np.int16)
        codes = np.zeros((2, inner * _SIDE), np.uint8)
        _count_patterns(flat, radius, *_taps(radius), differences, codes, counts)
        return counts / inner**2


def _taps(radius: int) -> tuple[NDArray[np.int64], NDArray[np.int16]]:
    """(8, 4) positions in a flattened picture, and their weights, for the neighbours of the first inner pixel."""
    reach = radius * np.sqrt(0.5)
    near, part = int(reach), reach % 1
    outer, mixed = round(_UNIT * part**2), round(_UNIT * part * (1 - part))
    positions, weights = [], []
    for down, right in ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)):
        steps = (near, near + 1) if down and right else (radius, radius)
        positions.append([(radius + down * y) * _SIDE + radius + right * x for y in steps for x in steps])
        weights.append([_UNIT - 2 * mixed - outer, mixed, mixed, outer])
    return np.array(positions, np.int64), np.array(weights, np.int16)


@numba.njit(cache=True, nogil=True)
def _count_patterns(
    flat: NDArray[np.uint8],
    radius: int,
    positions: NDArray[np.int64],
    weights: NDArray[np.int16],
    differences: NDArray[np.int16],
    codes: NDArray[np.uint8],
    counts: NDArray[np.int32],
) -> None:
    # Rows are processed end to end, as one long run that vectorises. The margins in it are never counted.
    inner = _SIDE - 2 * radius
    completed = counts.shape[1] > _KINDS
    signs, sizes = codes[0], codes[1]
    for index in range(len(flat)):
        image, found = flat[index], counts[index]
        for point in range(8):
            _subtract(image, radius, positions[point], weights[point], differences[point])
            difference = differences[point]
            for at in range(len(signs)):
                signs[at] = (signs[at] << 1) | (difference[at] >= 0)
        if completed:
            _mark_large(differences, inner, sizes)
        for row in range(inner):
            row_signs, row_sizes = signs[row * _SIDE :], sizes[row * _SIDE :]
            for column in range(inner):
                kind = _KIND_OF_CODE[row_signs[column]]
                found[np.uint8(kind * _KINDS + _KIND_OF_CODE[row_sizes[column]] if completed else kind)] += 1


@numba.njit(cache=True, nogil=True)
def _subtract(
    image: NDArray[np.uint8], radius: int, at: NDArray[np.int64], weights: NDArray[np.int16], out: NDArray[np.int16]
) -> None:
    """Write one interpolated neighbour minus its centre, for every inner pixel."""
    centre, a, b, c, d = (
        image[radius * _SIDE + radius :],
        image[at[0] :],
        image[at[1] :],
        image[at[2] :],
        image[at[3] :],
    )
    near, mixed, outer = weights[0], weights[1], weights[3]
    for i in range(len(out) - 2 * radius):
        out[i] = near * a[i] + mixed * (np.int16(b[i]) + np.int16(c[i])) + outer * d[i] - _UNIT * centre[i]


@numba.njit(cache=True, nogil=True)
def _mark_large(differences: NDArray[np.int16], inner: int, codes: NDArray[np.uint8]) -> None:
    """Set a bit for each neighbour that differs from its centre by more than the picture's mean difference."""
    total = 0
    for point in range(8):
        for row in range(inner):
            run = differences[point, row * _SIDE :]
            for column in range(inner):
                total += abs(run[column])
    mean = np.int16(total // (8 * inner * inner))
    for point in range(8):
        difference = differences[point]
        for at in range(len(codes)):
            codes[at] = (codes[at] << 1) | (abs(difference[at]) > mean)
