"""Kohonen's batch self-organising map, as a plain function."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard.learn.blocks import kept, map_reduce, sample_rows
from imshard.learn.lloyd import PlainSearch
from imshard.learn.spans import block_length
from imshard.learn.statistics import principal_axes, scatter

EPOCHS = 15
LAST_RADIUS = 0.7


def fit_map(rows: Any, shape: tuple[int, int], *, seed: int | np.random.Generator, epochs: int = EPOCHS) -> NDArray:
    """The centres (cells, width) of a grid of `shape`, row by row, in which neighbouring cells are alike.

    The grid starts flat on the first two principal axes. Each epoch moves a cell to the mean of the rows that chose
    it or the cells around it, under a Gaussian whose radius shrinks from a third of the grid to under one cell.
    `assign.nearest_centre` then gives a row's cell, and `divmod(cell, shape[1])` its place.
    """
    with kept(rows) as blocks:
        sample = sample_rows(blocks, block_length(blocks.width), seed=seed)
        centres = _flat_grid(sample, shape).astype(sample.dtype)
        for radius in np.geomspace(LAST_RADIUS, max(max(shape) / 3, LAST_RADIUS), epochs)[::-1]:
            sizes, sums = map_reduce(blocks, PlainSearch(centres).sums)
            weights = _smooth(sizes[:, None], shape, radius)
            means = _smooth(sums, shape, radius) / np.maximum(weights, 1e-200)
            centres = np.where(weights > 1e-200, means, centres).astype(sample.dtype)
    return centres


def _flat_grid(sample: NDArray, shape: tuple[int, int]) -> NDArray:
    statistics = scatter(sample)
    variances, axes = principal_axes(statistics.covariance, min(2, sample.shape[1]), seed=0)
    places = np.indices(shape).reshape(2, -1).T
    # The longer side of the grid follows the first axis. It reaches two standard deviations each way.
    steps = (4 * (places + 0.5) / shape - 2)[:, np.argsort(shape)[::-1][: len(axes)]]
    return statistics.mean + (steps * np.sqrt(variances)) @ axes


def _smooth(values: NDArray, shape: tuple[int, int], radius: float) -> NDArray:
    """Blur per-cell values (cells, width) over the grid, one side at a time."""
    down, across = (np.exp(-0.5 * np.square(np.subtract.outer(*[np.arange(side)] * 2) / radius)) for side in shape)
    return (down @ (across @ values.reshape(*shape, -1)).reshape(shape[0], -1)).reshape(values.shape)
