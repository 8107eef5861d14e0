"""The few columns that browsing needs, laid out so that any rows can be picked at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.clusters.outliers import FAULTS, fault_limit
from imshard.snapshot.columns import Images

DETAILS = ("id", "path", "width", "height", "size", "label", "cluster")
MOSAIC_SIDE = 32
"""A larger map's cells are merged, so that a mosaic's size has a bound."""

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Filter:
    """An image must meet every field that is set. The values are compared, and never become SQL."""

    labels: tuple[str, ...] = ()
    clusters: tuple[int, ...] = ()
    cell: int | None = None
    """A cell of the mosaic, counted along its rows."""
    min_side: int | None = None
    max_side: int | None = None
    """Bounds on the longer side, in pixels."""

    def __bool__(self) -> bool:
        return self != Filter()


class Catalogue:
    """Rows are in the order of `images()`, which is that of their places."""

    def __init__(self, columns: Images, map_side: int) -> None:
        images = columns.table([*DETAILS, *FAULTS, "distance", "map_row", "map_column"])
        self.table = images.select(DETAILS).combine_chunks()
        self.places: NDArray[np.int64] = images["place"].to_numpy()
        self._faults = {name: _numbers(images, name) for name in FAULTS}
        self._clusters, self._distances = _numbers(images, "cluster", -1), _numbers(images, "distance")
        self._sides = np.maximum(_numbers(images, "width"), _numbers(images, "height"))
        self.side = min(map_side, MOSAIC_SIDE)
        row, column = (_numbers(images, name) * self.side // map_side for name in ("map_row", "map_column"))
        self._cells = row * self.side + column

    def relabel(self, labels: pa.ChunkedArray) -> None:
        self.table = self.table.set_column(DETAILS.index("label"), "label", labels.combine_chunks())

    def matching(self, only: Filter) -> Rows:
        wanted = np.ones(len(self.table), bool)
        if only.labels:
            wanted &= np.asarray(pc.is_in(self.table["label"], pa.array(only.labels, pa.string())))
        if only.clusters:
            wanted &= np.isin(self._clusters, only.clusters)
        if only.cell is not None:
            wanted &= self._cells == only.cell
        if only.min_side is not None:
            wanted &= self._sides >= only.min_side
        if only.max_side is not None:
            wanted &= self._sides <= only.max_side
        return np.flatnonzero(wanted)

    def leading(self, only: Filter, count: int) -> tuple[int, Rows]:
        """How many rows match, and the first `count`: the most typical of a cluster or cell, or else a fair sample."""
        rows = self.matching(only)
        keys = (self._distances if only.clusters or only.cell is not None else self.table["id"].to_numpy())[rows]
        early = np.flatnonzero(keys <= np.partition(keys, count)[count]) if count < len(rows) else np.arange(len(rows))
        return len(rows), rows[early[np.argsort(keys[early], kind="stable")[:count]]]

    def mosaic(self) -> tuple[NDArray[Any], NDArray[np.intp], Rows]:
        """The cells that hold images, how many each holds, and its most typical row."""
        order = np.argsort(self._distances, kind="stable")
        cells, first, sizes = np.unique(self._cells[order], return_index=True, return_counts=True)
        return cells, sizes, order[first]

    def unlabelled_typical(self, count: int) -> Rows:
        """The most typical unlabelled image of each cluster, those with the least labelled first; then the next."""
        bare = np.asarray(self.table["label"].is_null())
        _, clusters, sizes = np.unique(self._clusters, return_inverse=True, return_counts=True)
        order = np.lexsort((self._distances, bare, clusters))
        turns = np.empty(len(order), np.int64)
        turns[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        rows = np.flatnonzero(bare)
        return rows[np.lexsort((-sizes[clusters[rows]], turns[rows]))[:count]]

    def flagged(self) -> dict[str, Rows]:
        """The rows with each fault, worst first."""
        found = {}
        for name, values in self._faults.items():
            rows = np.flatnonzero(values >= fault_limit(float(np.median(values)) if len(values) else 0))
            found[FAULTS[name]] = rows[np.argsort(-values[rows], kind="stable")]
        return found


def _numbers(images: pa.Table, name: str, absent: int = 0) -> NDArray[Any]:
    """Given vectors have no sizes, and a store of iris codes has no clusters."""
    if name not in images.column_names or not pa.types.is_primitive(images[name].type):
        return np.full(len(images), absent)
    return np.asarray(images[name].fill_null(absent).to_numpy())
