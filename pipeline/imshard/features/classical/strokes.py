"""Directional gradient features of a small glyph (Liu, Nakashima, Sako and Fujisawa, 2004)."""

from functools import cache
from typing import ClassVar

import numba
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.features.base import Descriptor, View

SIDE = 28


class Strokes(Descriptor):
    """Square roots of how much edge faces each way near each point of a grid: directions * grid * grid values.

    Unlike HOG it tells the two sides of a stroke apart, and shares each edge between neighbouring directions and
    points, so that a small shift makes a small change. Dark on light gives the same features as light on dark.
    """

    batch = 64
    view: ClassVar[View] = View(SIDE, colour=False, fit="pad")

    directions: int = Field(12, ge=4, le=32)
    grid: int = Field(7, ge=1, le=SIDE)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        down, right = _sobel(self.ink(pixels))
        turns = (np.arctan2(down, right) + np.float32(np.pi)) * np.float32(self.directions / (2 * np.pi))
        edges = np.zeros((len(pixels), self.directions, SIDE, SIDE), np.float32)
        _share(np.sqrt(down * down + right * right), turns, edges)
        pooling = _pooling(self.grid)
        narrowed = (edges.reshape(len(pixels), -1, SIDE) @ pooling).reshape(*edges.shape[:3], self.grid)
        return np.sqrt(pooling.T @ narrowed).reshape(len(pixels), -1)

    def ink(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """(n, SIDE, SIDE) values: 0 on the ground, up to 1 where a picture differs most from it."""
        border = np.concatenate([pixels[:, 0], pixels[:, -1], pixels[:, :, 0], pixels[:, :, -1]], axis=1)
        ink = np.abs(pixels - np.median(border, axis=1).astype(np.float32)[:, None, None])
        return ink / np.maximum(ink.max(axis=(1, 2), keepdims=True), 1)


def _sobel(ink: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    padded = np.pad(ink, ((0, 0), (1, 1), (1, 1)))
    down, right = padded[:, 2:] - padded[:, :-2], padded[:, :, 2:] - padded[:, :, :-2]
    return down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:], right[:, :-2] + 2 * right[:, 1:-1] + right[:, 2:]


@cache
def _pooling(grid: int) -> NDArray[np.float32]:
    """(side, grid) Gaussian weights of each pixel for each point of the grid."""
    cells_away = (np.arange(SIDE)[:, None] + 0.5) * grid / SIDE - 0.5 - np.arange(grid)
    weights = np.exp(-0.5 * (cells_away / 0.45) ** 2) * (np.abs(cells_away) < 2)
    return (weights / weights.sum(axis=0)).astype(np.float32)


@numba.njit(cache=True, nogil=True)
def _share(sizes: NDArray[np.float32], turns: NDArray[np.float32], edges: NDArray[np.float32]) -> None:
    """Split each gradient's size between the two directions on either side of it."""
    directions = edges.shape[1]
    for index in range(len(sizes)):
        for row in range(SIDE):
            for column in range(SIDE):
                size, turn = sizes[index, row, column], turns[index, row, column]
                if size > 0:
                    before = int(turn)
                    part = size * (turn - before)
                    edges[index, before % directions, row, column] = size - part
                    edges[index, (before + 1) % directions, row, column] = part
