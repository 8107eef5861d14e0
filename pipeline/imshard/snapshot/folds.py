"""Sums and leading rows of a table that is seen one part at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


class Tally:
    """`table` has each combination of the `keys` in order, with its `count` of rows and the sums of other columns."""

    table: pa.Table

    def __init__(self, *keys: str) -> None:
        self._keys, self._earlier = list(keys), list[pa.Table]()

    def add(self, rows: pa.Table) -> None:
        counted = self._summed(rows.append_column("count", pa.repeat(1, len(rows))))
        self.table = self._summed(pa.concat_tables([*self._earlier, counted]))
        self._earlier = [self.table]

    def _summed(self, rows: pa.Table) -> pa.Table:
        others = [name for name in rows.column_names if name not in self._keys]
        sums = rows.group_by(self._keys, use_threads=False).aggregate([(name, "sum") for name in others])
        sums = sums.rename_columns({f"{name}_sum": name for name in others})
        return sums.sort_by([(name, "ascending") for name in self._keys])


class Leaders:
    """`table` has the `count` rows that are least `by` some columns, in order; or so many `within` each group.

    Of equal rows the earlier leads, so the result does not depend on where the parts were cut.
    """

    table: pa.Table

    def __init__(self, count: int, *by: str, within: Sequence[str] = ()) -> None:
        self._count, self._by, self._within, self._earlier = count, by, within, list[pa.Table]()

    def add(self, rows: pa.Table) -> None:
        if not self._within and len(rows) > self._count:
            keys = _sortable(rows[self._by[0]])
            rows = rows.filter(~(keys > np.partition(keys, self._count)[self._count]))
        rows = pa.concat_tables([*self._earlier, rows])
        groups = [_sortable(rows[name]) for name in self._within]
        order = np.lexsort([*groups, *(_sortable(rows[name]) for name in self._by)][::-1])
        self.table = rows.take(order[turns(len(order), *(each[order] for each in groups)) < self._count])
        self._earlier = [self.table]


def turns(length: int, *groups: NDArray[Any]) -> NDArray[np.int64]:
    """For rows that stand together by their groups: how many of its own come before each."""
    positions, starts = np.arange(length), np.zeros(length, bool)
    for each in groups:
        starts[1:] |= each[1:] != each[:-1]
    return positions - np.maximum.accumulate(positions * starts)


def _sortable(column: pa.ChunkedArray) -> NDArray[Any]:
    return np.asarray(column.to_numpy() if pa.types.is_primitive(column.type) else pc.rank(column, tiebreaker="dense"))
