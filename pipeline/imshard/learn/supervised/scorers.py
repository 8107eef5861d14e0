"""Fitted classifiers as frozen records of arrays, which are applied and stored without scikit-learn."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from imshard import learn, neighbours
from imshard.learn import saving
from imshard.learn.assign import squared_norms, tiles
from imshard.learn.supervised.probabilities import blend
from imshard.neighbours.rows import unit_rows

SMOOTHING = 0.01
"""A class with no vote is unlikely, not impossible: all classes share this much more weight."""
TIE_BREAK = 1e-3
"""The nearest example's extra vote, which halves with each rank, so that a tie goes to its class."""


@dataclass_transform(eq_default=False, frozen_default=True)
class Scorer(saving.Saveable):
    """Calling one maps floating-point rows (n, width) to (n, columns): a score a class, unless it says otherwise.

    A subclass is a frozen dataclass. Its fields are what `saving` can store.
    """

    kinds: ClassVar[dict[str, type["Scorer"]]] = {}
    stored_as: ClassVar[str]

    def __init_subclass__(cls, stored_as: str | None = None) -> None:
        """Stores know a kind by `stored_as`, or else by the class's name, and that must never change."""
        dataclass(cls, frozen=True, eq=False)
        cls.stored_as = stored_as or cls.__name__
        Scorer.kinds[cls.stored_as] = cls

    def __call__(self, rows: NDArray) -> NDArray:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        """What is cached stays behind."""
        return {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]

    def in_tiles(self, rows: NDArray) -> NDArray:
        """The same result, with little memory however many rows there are."""
        return np.concatenate([self(rows[tile]) for tile in tiles(max(len(rows), 1), 512)])

    def to_arrays(self) -> dict[str, NDArray]:
        """Numeric arrays named `scorer.*`. The outline is `scorer`."""
        return saving.to_arrays(self, "scorer", prefix="scorer.")

    @staticmethod
    def from_arrays(arrays: Mapping[str, NDArray]) -> Any:
        return saving.from_arrays(arrays, "scorer", lambda kind, parts: Scorer.kinds[kind](**parts))

    def _contents(self) -> tuple[str, dict[str, Any]]:
        return self.stored_as, self.__getstate__()


class Centred(Scorer):
    """Features: the rows less an origin."""

    origin: NDArray

    def __call__(self, rows: NDArray) -> NDArray:
        return rows - self.origin


class Binarised(Scorer, stored_as="Above"):
    """Features: 1 where a value exceeds the threshold, and otherwise 0."""

    threshold: float

    def __call__(self, rows: NDArray) -> NDArray:
        return (rows > self.threshold).astype(rows.dtype)


class Kernel(Scorer):
    """Features: likeness to each of the `landmarks`. Rows and landmarks are measured from `origin`."""

    kind: str
    gamma: float
    degree: int
    origin: NDArray
    landmarks: NDArray

    @cached_property
    def _terms(self) -> NDArray:
        """With two more columns on each side, one product gives the whole exponent."""
        centred = self.landmarks - self.origin
        if self.kind != "rbf":
            return self.gamma * centred
        return self.gamma * np.column_stack([2 * centred, -squared_norms(centred), -np.ones_like(centred[:, 0])])

    def __call__(self, rows: NDArray) -> NDArray:
        rows = rows - self.origin
        if self.kind == "rbf":
            products = np.column_stack([rows, np.ones_like(rows[:, 0]), squared_norms(rows)]) @ self._terms.T
            return np.exp(products, out=products)
        products = rows @ self._terms.T
        return products if self.kind == "linear" else (products + 1) ** self.degree


class Linear(Scorer):
    """`weights` (features, classes) and `offsets` (classes,) over the rows, or over features of them."""

    weights: NDArray
    offsets: NDArray
    features: Scorer | None = None

    def __call__(self, rows: NDArray) -> NDArray:
        scores = (self.features(rows) if self.features else rows) @ self.weights
        scores += self.offsets
        return scores


class Quadratic(Scorer):
    """A Gaussian a class. `whiteners` is (classes, width, width), or (classes, width) for independent columns."""

    means: NDArray
    whiteners: NDArray
    offsets: NDArray

    def __call__(self, rows: NDArray) -> NDArray:
        whiten = np.matmul if self.whiteners.ndim == 3 else np.multiply
        classes = zip(self.means, self.whiteners, strict=True)
        return self.offsets - np.column_stack([squared_norms(whiten(rows - mean, by)) for mean, by in classes]) / 2


class OneAgainstOne(Scorer, stored_as="Duels"):
    """A support vector machine for each pair of classes. A class scores its worst margin against any other.

    The kernel's landmarks are sorted by class, which `starts` (classes + 1,) delimits. `weights` (landmarks, classes)
    says how much each counts for its own class against each rival.
    """

    kernel: Kernel
    starts: NDArray
    weights: NDArray
    offsets: NDArray

    def __call__(self, rows: NDArray) -> NDArray:
        likeness, spans = self.kernel(rows), map(slice, self.starts[:-1], self.starts[1:])
        support = np.stack([likeness[:, span] @ self.weights[span] for span in spans], axis=1)
        margins = support - support.transpose(0, 2, 1) + self.offsets
        return margins.min(axis=2, where=~np.eye(len(self.offsets), dtype=bool), initial=np.inf)


class Network(Scorer):
    """Linear layers with rectifiers between them."""

    layers: list[Linear]

    def __call__(self, rows: NDArray) -> NDArray:
        for layer in self.layers[:-1]:
            rows = layer(rows)
            np.maximum(rows, 0, out=rows)
        return self.layers[-1](rows)


class Forest(Scorer):
    """The log share of trees that vote for each class. At a leaf, `columns` holds -1 - class."""

    roots: NDArray
    columns: NDArray
    thresholds: NDArray
    children: NDArray
    classes: int

    def __call__(self, rows: NDArray) -> NDArray:
        values, nodes = rows.astype(np.float32), np.tile(self.roots, len(rows))
        moving = np.flatnonzero(self.columns[nodes] >= 0)
        while len(moving):
            here = nodes[moving]
            right = values[moving // len(self.roots), self.columns[here]] > self.thresholds[here]
            nodes[moving] = self.children[here, right.view(np.uint8)]
            moving = moving[self.columns[nodes[moving]] >= 0]
        votes = -1 - self.columns[nodes].reshape(len(rows), -1)
        return _log_shares(votes, np.ones(votes.shape), self.classes, rows.dtype)


class OnSphere(Scorer):
    """Features: unit rows that keep near rows near, made by looking at the data from a `height` above its origin."""

    origin: NDArray
    height: float

    def __call__(self, rows: NDArray) -> NDArray:
        lifted = np.column_stack([rows - self.origin, np.full(len(rows), self.height, rows.dtype)])
        return unit_rows(lifted, dtype=rows.dtype)


class Neighbours(Scorer):
    """The log share of the `k` nearest examples' votes. With a `bandwidth`, each is weighted by a Gaussian window."""

    sphere: OnSphere
    index: dict[str, NDArray]
    vectors: NDArray
    labels: NDArray
    classes: int
    k: int
    bandwidth: float | None

    @cached_property
    def _index(self) -> "neighbours.VectorIndex":
        return neighbours.VectorIndex.from_arrays(self.index, self.vectors, self.labels)

    def nearest(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        """The labels of each row's nearest examples and their squared distances, both (n, k)."""
        rows = self.sphere(rows)
        found = self._index.search_rows(rows, self.k)[0]
        return self.labels[found], squared_norms(self.vectors[found] - rows[:, None])

    def __call__(self, rows: NDArray) -> NDArray:
        labels, distances = self.nearest(rows)
        if self.bandwidth is None:
            weights = np.broadcast_to(1 + TIE_BREAK * 0.5 ** np.arange(labels.shape[1]), labels.shape)
        else:
            weights = np.exp((distances.min(axis=1, keepdims=True) - distances) / (2 * self.bandwidth**2))
        return _log_shares(labels, weights, self.classes, rows.dtype)


def _log_shares(votes: NDArray, weights: NDArray, classes: int, dtype: np.dtype) -> NDArray:
    cells = votes + classes * np.arange(len(votes))[:, None]
    sums = np.bincount(cells.ravel(), weights.ravel(), len(votes) * classes)
    shares = np.full(len(sums), np.log(SMOOTHING / classes / (1 + SMOOTHING)), dtype)
    shares[cells] = np.log((sums[cells] / weights.sum(axis=1, keepdims=True) + SMOOTHING / classes) / (1 + SMOOTHING))
    return shares.reshape(-1, classes)


class SavedEstimator(Scorer, stored_as="Saved"):
    """The log probabilities of an estimator, given its `to_arrays`. This one does load scikit-learn."""

    arrays: dict[str, NDArray]

    @cached_property
    def _estimator(self) -> Any:
        return learn.Estimator.from_arrays({name: array.copy() for name, array in self.arrays.items()})

    def __call__(self, rows: NDArray) -> NDArray:
        shares = self._estimator.predict_proba(rows)
        return np.log(shares + SMOOTHING / shares.shape[1]).astype(rows.dtype)


class Mean(Scorer):
    members: list[Scorer]

    def __call__(self, rows: NDArray) -> NDArray:
        return np.mean([member(rows) for member in self.members], axis=0)


class Blend(Scorer):
    """The sum of the members' weighted scores; or if they `vote`, the log of their summed probabilities."""

    members: list[Scorer]
    weights: list[float]
    vote: bool = False

    def __call__(self, rows: NDArray) -> NDArray:
        return blend([member(rows) for member in self.members], self.weights, vote=self.vote)
