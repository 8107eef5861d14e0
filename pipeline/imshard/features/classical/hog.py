"""Histograms of oriented gradients (Dalal and Triggs, 2005), with scikit-image's definition."""

from functools import cache
from typing import Self

import numba
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import Field, model_validator

from imshard.features.base import Descriptor, View

_CLIP = 0.2


class OrientedGradients(Descriptor):
    """Unsigned gradient directions in square cells, normalised (L2-Hys) in overlapping blocks of 2 x 2 cells.

    There are (side // cell - 1) ** 2 * 4 * orientations values in 0..1, the same for a picture and its negative.
    """

    side: int = Field(128, ge=4, le=512)
    cell: int = Field(16, ge=2)
    orientations: int = Field(9, ge=2, le=36)

    @model_validator(mode="after")
    def _holds_a_block(self) -> Self:
        if 2 * self.cell > self.side:
            raise ValueError(f"a side of {self.side} has no room for two cells of {self.cell}")
        return self

    @property
    def view(self) -> View:
        return View(self.side, colour=False)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        across = self.side // self.cell
        cells = np.zeros((len(pixels), across, across, self.orientations), np.float32)
        # Read-only or strided pixels would compile a second kernel.
        _sum_cells(pixels.copy(), self.cell, _orientation_bins(self.orientations), cells)
        cells /= self.cell**2
        windows = sliding_window_view(cells, (2, 2), axis=(1, 2))
        blocks = np.moveaxis(windows, 3, 5).reshape(len(pixels), -1, 4 * self.orientations)
        return _unit(np.minimum(_unit(blocks), _CLIP)).reshape(len(pixels), -1)


def _unit(blocks: NDArray[np.float32]) -> NDArray[np.float32]:
    return blocks / np.sqrt(np.einsum("nbk,nbk->nb", blocks, blocks) + 1e-10)[..., None]


@cache
def _orientation_bins(orientations: int) -> NDArray[np.uint8]:
    """The bin of every possible gradient, at (down + 255) * 512 + right + 255. It spares an arctangent a pixel."""
    down, right = np.ogrid[-255:256, -255:257]
    return (np.rad2deg(np.arctan2(down, right)) % 180 * orientations // 180).astype(np.uint8).ravel()


@numba.njit(cache=True, nogil=True)
def _sum_cells(pixels: NDArray[np.uint8], cell: int, bins: NDArray[np.uint8], cells: NDArray[np.float32]) -> None:
    side, across = pixels.shape[1], cells.shape[1]
    rights, sizes, keys = np.zeros(side, np.int32), np.zeros(side, np.float32), np.zeros(side, np.uint32)
    for index in range(len(pixels)):
        for row in range(across * cell):
            reach = 1 if 0 < row < side - 1 else 0
            above, here, below = pixels[index, row - reach], pixels[index, row], pixels[index, row + reach]
            for column in range(side - 2):
                rights[column + 1] = np.int32(here[column + 2]) - np.int32(here[column])
            for column in range(side):
                down, right = np.int32(below[column]) - np.int32(above[column]), rights[column]
                sizes[column] = np.sqrt(np.float32(np.int32(down * down + right * right)))
                keys[column] = (down + 255) * 512 + right + 255
            sums = cells[index, row // cell]
            # Going across the cells keeps successive additions apart, so that none waits for the one before.
            for offset in range(cell):
                for place in range(across):
                    at = np.uint32(place * cell + offset)
                    sums[place, bins[keys[at]]] += sizes[at]
