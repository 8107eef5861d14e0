"""Pick images to look at: by a filter, from the map, for labelling, or for their faults."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.clusters.outliers import FAULTS, fault_limit, usual_measures
from imshard.snapshot.columns import Images
from imshard.snapshot.folds import Leaders, Tally, turns
from imshard.snapshot.state import Places

DETAILS = ("id", "path", "width", "height", "size", "label", "cluster")
MOSAIC_SIDE = 32
"""A larger map's cells are merged, so that a mosaic's size has a bound."""

_KEPT_PARTS = 12
"""Each takes about 35 MB."""

Value = TypeVar("Value")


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


class _Shelf(NamedTuple):
    """The numbers of one part's images."""

    places: Places
    ids: NDArray[np.int64]
    clusters: NDArray[np.int32]
    distances: NDArray[np.float32]
    sides: NDArray[np.int32]
    cells: NDArray[np.int16]


class Catalogue:
    """Each question is a pass over the store's parts. What it needs of the first few is kept."""

    def __init__(self, images: Images, map_side: int) -> None:
        self._images, self._map_side, self.side = images, map_side, min(map_side, MOSAIC_SIDE)
        self._shelves: dict[int, _Shelf] = {}
        self._labels: dict[int, pa.Array] = {}

    def forget_labels(self) -> None:
        self._labels = {}

    def matching(self, only: Filter) -> Iterator[Places]:
        return (shelf.places[rows] for shelf, rows in self._matching(only))

    def leading(self, only: Filter, count: int) -> tuple[int, Places]:
        """How many match, and the first `count`: the most typical of a cluster or cell, or else a fair sample."""
        total, first = 0, Leaders(count, "key")
        for shelf, rows in self._matching(only):
            keys = shelf.distances if only.clusters or only.cell is not None else shelf.ids
            first.add(pa.table({"place": shelf.places[rows], "key": keys[rows]}))
            total += len(rows)
        return total, first.table["place"].to_numpy()

    def counts(self, column: str) -> pa.Table:
        """Each `value` of "label" or "cluster" that occurs, in order, with its `count`."""
        tally = Tally("value")
        for shelf, labels in self._parts():
            values = (
                labels().cast(pa.string()).drop_null() if column == "label" else shelf.clusters[shelf.clusters >= 0]
            )
            tally.add(pa.table({"value": values}))
        return tally.table

    def mosaic(self) -> pa.Table:
        """Each `cell` that holds images, their `count`, and the `place` of the most typical."""
        tally, typical = Tally("cell"), Leaders(1, "distance", within=["cell"])
        for shelf, _ in self._parts():
            tally.add(pa.table({"cell": shelf.cells}))
            typical.add(pa.table({"cell": shelf.cells, "distance": shelf.distances, "place": shelf.places}))
        return tally.table.append_column("place", typical.table["place"])

    def unlabelled_typical(self, count: int) -> Places:
        """The most typical unlabelled image of each cluster, those with the least labelled first; then the next."""
        tally, typical = Tally("cluster"), Leaders(count, "distance", within=["cluster"])
        for shelf, labels in self._parts():
            labelled = np.asarray(labels().is_valid())
            tally.add(pa.table({"cluster": shelf.clusters, "labelled": labelled.astype(np.int64)}))
            rows = pa.table({"cluster": shelf.clusters, "distance": shelf.distances, "place": shelf.places})
            typical.add(rows.filter(~labelled))
        clusters, places = typical.table["cluster"].to_numpy(), typical.table["place"].to_numpy()
        sums = tally.table.take(tally.table["cluster"].to_numpy().searchsorted(clusters))
        waits = sums["labelled"].to_numpy() + turns(len(clusters), clusters)
        return np.asarray(places[np.lexsort((places, -sums["count"].to_numpy(), waits))[:count]])

    def flagged(self, count: int) -> dict[str, tuple[int, Places]]:
        """For each fault, how many images have it, and the worst."""
        usual, totals = usual_measures(self._images.state), Counter[str]()
        worst = {name: Leaders(count, "mildness") for name in FAULTS}
        for part in self._images.in_parts():
            images = part.table(FAULTS)
            for name in FAULTS:
                rows = pa.table({"place": images["place"], "mildness": -_numbers(images, name)})
                worst[name].add(rows := rows.filter(_numbers(images, name) >= fault_limit(usual[name])))
                totals[name] += len(rows)
        return {word: (totals[name], worst[name].table["place"].to_numpy()) for name, word in FAULTS.items()}

    def _matching(self, only: Filter) -> Iterator[tuple[_Shelf, NDArray[np.intp]]]:
        for shelf, labels in self._parts():
            wanted = np.ones(len(shelf.places), bool)
            if only.labels:
                wanted &= np.asarray(pc.is_in(labels(), pa.array(only.labels, pa.string())))
            if only.clusters:
                wanted &= np.isin(shelf.clusters, only.clusters)
            if only.cell is not None:
                wanted &= shelf.cells == only.cell
            if only.min_side is not None:
                wanted &= shelf.sides >= only.min_side
            if only.max_side is not None:
                wanted &= shelf.sides <= only.max_side
            yield shelf, np.flatnonzero(wanted)

    def _parts(self) -> Iterator[tuple[_Shelf, Callable[[], pa.Array]]]:
        """Each part's shelf, and a way to get its labels."""
        for at, part in enumerate(self._images.in_parts()):
            yield _kept(self._shelves, at, self._shelf_of, part), partial(_kept, self._labels, at, _labels_of, part)

    def _shelf_of(self, part: Images) -> _Shelf:
        images = part.table(["id", "width", "height", "cluster", "distance", "map_row", "map_column"])
        row, column = (
            _numbers(images, name).astype(int) * self.side // self._map_side for name in ("map_row", "map_column")
        )
        return _Shelf(
            images["place"].to_numpy(),
            images["id"].to_numpy(),
            _numbers(images, "cluster", -1).astype(np.int32),
            _numbers(images, "distance").astype(np.float32),
            np.maximum(_numbers(images, "width"), _numbers(images, "height")),
            (row * self.side + column).astype(np.int16),
        )


def _kept(known: dict[int, Value], at: int, read: Callable[[Images], Value], part: Images) -> Value:
    value = known[at] if at in known else read(part)
    return known.setdefault(at, value) if at < _KEPT_PARTS else value


def _labels_of(part: Images) -> pa.Array:
    return part.table(["label"])["label"].combine_chunks().dictionary_encode()


def _numbers(images: pa.Table, name: str, absent: int = 0) -> NDArray[Any]:
    """Given vectors have no sizes, and a store of iris codes has no clusters."""
    if name not in images.column_names or not pa.types.is_primitive(images[name].type):
        return np.full(len(images), absent)
    return np.asarray(images[name].fill_null(absent).to_numpy())
