"""Principal component analysis, for the `PCA` estimator and the pipeline's projection. It needs no scikit-learn."""

from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from imshard.learn import statistics
from imshard.learn.blocks import RowBlocks, map_reduce, take_rows
from imshard.learn.spans import Block

Solver = Literal["covariance", "randomized", "quickest"]

RANDOMIZED_STEPS = 5


class PrincipalComponents:
    """The `mean` and `variances` (width,) of some rows from one pass, in float64, and then their `axes` on demand.

    Variances are sums of squares over the number of rows less `ddof`. The "covariance" solver is exact. "randomized"
    (Halko, Martinsson and Tropp) reads the rows again for the axes, and never forms a width x width matrix.
    "quickest" takes the short cuts of `axes_of_few` and `principal_axes`.
    """

    def __init__(self, rows: RowBlocks, solver: Solver, *, ddof: int = 0) -> None:
        self._rows, self._solver, self._degrees = rows, solver, max(len(rows) - ddof, 1)
        self._few = solver == "quickest" and len(rows) < min(rows.width, statistics.EXACT_WIDTH)
        if solver == "randomized":
            columns = statistics.class_scatter(rows)
            self.mean, squares = columns.means[0], columns.squares[0]
        elif self._few:
            values = take_rows(rows, np.arange(len(rows))).astype(np.float64)
            self.mean = values.mean(axis=0)
            self._centred = values - self.mean
            squares = np.square(self._centred).sum(axis=0)
        else:
            sums = statistics.scatter(rows)
            self.mean, self._scatter, squares = sums.mean, sums.matrix, sums.matrix.diagonal()
        self.variances = squares / self._degrees

    def axes(self, count: int, *, seed: int | None, scale: NDArray | None = None) -> tuple[NDArray, NDArray]:
        """The largest variances (count,) and their axes (count, width), once each column is multiplied by `scale`."""
        scale = np.ones(self._rows.width) if scale is None else scale
        if self._solver == "randomized":
            multiply = partial(self._times_covariance, scale[:, None])
            size = min(len(scale), count + max(count // 4, 16))  # Spare axes make the wanted ones converge sooner.
            basis = statistics.leading_subspace(multiply, len(scale), size, RANDOMIZED_STEPS, seed=seed)
            return statistics.axes_within(basis, multiply(basis), count)
        if self._few:
            return statistics.axes_of_few(self._centred * scale / np.sqrt(self._degrees), count)
        covariance = self._scatter * scale
        covariance *= scale[:, None] / self._degrees
        if self._solver == "quickest":
            return statistics.principal_axes(covariance, count, seed=seed)
        return statistics.exact_axes(covariance, count)

    def _times_covariance(self, scale: NDArray, basis: NDArray) -> NDArray:
        return scale * map_reduce(self._rows, _scatter_product, self.mean, scale * basis) / self._degrees


def _scatter_product(block: Block, mean: NDArray, basis: NDArray) -> NDArray:
    centred = block.rows - mean.astype(block.rows.dtype)
    return (centred.T @ (centred @ basis.astype(centred.dtype))).astype(np.float64)
