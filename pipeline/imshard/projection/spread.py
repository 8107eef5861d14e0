"""How features vary, in the form that is quicker to find principal axes from."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from imshard.errors import UsageError
from imshard.learn.blocks import RowBlocks, take_rows
from imshard.learn.statistics import EXACT_WIDTH, axes_of_few, principal_axes, scatter
from imshard.projection.scaling import Doubles


@dataclass(frozen=True)
class Spread:
    """`matrix` is the (width, width) scatter, or for `few` rows the centred rows themselves."""

    count: int
    mean: Doubles
    variances: Doubles
    matrix: Doubles
    few: bool

    @classmethod
    def of(cls, rows: RowBlocks) -> Self:
        if len(rows) < min(rows.width, EXACT_WIDTH):
            values = take_rows(rows, np.arange(len(rows))).astype(np.float64)
            mean = values.mean(axis=0)
            return cls(len(rows), mean, values.var(axis=0), values - mean, few=True)
        sums = scatter(rows)
        if not np.isfinite(sums.matrix).all():
            raise UsageError(
                "Some features are NaN or infinite. A descriptor must give finite values that fit its dtype."
            )
        return cls(sums.count, sums.mean, sums.matrix.diagonal() / sums.count, sums.matrix, few=False)

    def axes(self, scale: Doubles, count: int, seed: int) -> tuple[Doubles, Doubles]:
        """The largest variances (count,) and their axes (count, width), once each column is multiplied by `scale`."""
        scaled = self.matrix * scale
        if self.few:
            return axes_of_few(scaled / np.sqrt(self.count), count)
        scaled *= scale[:, None] / self.count
        return principal_axes(scaled, count, seed=seed)
