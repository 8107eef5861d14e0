"""The hierarchical recognition tree: an incremental classifier of binary glyphs."""

from dataclasses import KW_ONLY
from math import isqrt
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from imshard.errors import UsageError
from imshard.learn import glyph_tree_kernels as kernels
from imshard.learn.base import Estimator
from imshard.learn.blocks import RowBlocks, map_rows
from imshard.learn.parameters import Count, Share, one_of, with_settings
from imshard.learn.spans import checked_floats

_FEW_ROWS = 16


@with_settings
class GlyphTree(ClassifierMixin, Estimator):
    """Learns one glyph at a time, and never retrains.

    A row is a glyph's pixels, line by line; each value above the row's mean is a set bit. A new pattern walks down
    to a leaf, and splits it on a pixel where the two differ. With `split="first"` that is the first such pixel, in
    column order if the glyph is square; with "balanced" it is the one that has been set most nearly half the time,
    which makes a shallower tree.

    Recognition walks down by the same pixels. If the leaf differs in more than `tolerance`, a share of the pixels,
    it backs up and tries other branches, nearest and then most visited first, up to `budget` leaves in all.
    """

    _: KW_ONLY
    split: Annotated[str, one_of("balanced", "first")] = "balanced"
    budget: Count = 1024
    tolerance: Share = 0.01

    def fit(self, X: Any, y: Any) -> Self:
        """Forget everything, then learn the rows of X in order."""
        if hasattr(self, "classes_"):
            del self.classes_
        return self.partial_fit(X, y)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn more rows. New labels may come at any time; `classes` names some before their first glyph."""
        fresh = not hasattr(self, "classes_")
        rows = self._training_rows(X) if fresh else self._rows(X)
        labels = _checked_labels(y, rows)
        patterns = map_rows(rows, _packed)
        if fresh:
            self._clear(labels, patterns.shape[1])
        self._admit(labels if classes is None else np.concatenate([labels, classes]))
        first, last = self.n_samples_seen_, self.n_samples_seen_ + len(labels)
        self._reserve(last)
        self.patterns_[first:last] = patterns
        self.n_nodes_: int = kernels.grow(
            *(self.nodes_, self.patterns_, self.tallies_, self.inked_, self.n_nodes_, first),
            *(self.classes_.searchsorted(labels), _column_order(self.n_features_in_), self.split == "balanced"),
        )
        self.n_samples_seen_: int = last
        return self

    def predict(self, X: Any) -> Any:
        """(n,) labels."""
        return self._label(checked_floats(X)) if self._is_few(X) else self._map(X, GlyphTree._label)

    def predict_proba(self, X: Any) -> Any:
        """(n, classes) shares of the votes of the patterns that each search met, the nearest counting most."""
        return self._shares(checked_floats(X)) if self._is_few(X) else self._map(X, GlyphTree._shares)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # A few real-valued columns make too few bits.
        return tags

    def _is_few(self, X: Any) -> bool:
        """Whether X is a few well-formed rows, whose search takes less time than cutting them into blocks would."""
        if type(X) is not np.ndarray or X.dtype.kind not in "biuf" or not hasattr(self, "classes_"):
            return False
        return X.shape[1:] == (self.n_features_in_,) and 0 < len(X) <= _FEW_ROWS

    def _label(self, rows: NDArray) -> NDArray:
        return np.asarray(self.classes_[self._shares(rows).argmax(axis=1)])

    def _shares(self, rows: NDArray) -> NDArray[np.float64]:
        allowed = int(self.tolerance * self.n_features_in_)
        tree = (self.nodes_, self.patterns_, self.tallies_)
        return kernels.votes(*tree, _packed(rows), len(self.classes_), self.budget, allowed)

    def _clear(self, labels: NDArray, words: int) -> None:
        self.classes_: NDArray = np.unique(labels)
        self.nodes_: NDArray = np.zeros((0, 4), np.int64)
        self.patterns_: NDArray = np.zeros((0, words), np.uint64)
        self.tallies_: NDArray = np.zeros((0, 3), np.int64)
        self.inked_ = np.zeros(self.n_features_in_, np.int64)
        self.n_nodes_ = self.n_samples_seen_ = 0

    def _admit(self, labels: NDArray) -> None:
        if (labels.dtype.kind in "biuf") != (self.classes_.dtype.kind in "biuf"):
            raise UsageError(f"The label {labels[0]} is not of the same type as the known label {self.classes_[0]}.")
        classes = np.union1d(self.classes_, labels)
        if len(classes) > len(self.classes_):
            renumbered = classes.searchsorted(self.classes_)
            self.tallies_[:, kernels.LABEL] = renumbered[self.tallies_[:, kernels.LABEL]]
            self.classes_ = classes

    def _reserve(self, count: int) -> None:
        """Make room for `count` patterns. Doubling keeps the cost of learning one glyph constant."""
        if count > len(self.patterns_):
            more = max(count - len(self.patterns_), len(self.patterns_))
            self.patterns_ = np.pad(self.patterns_, ((0, more), (0, 0)))
            self.tallies_ = np.pad(self.tallies_, ((0, more), (0, 0)))
            self.nodes_ = np.pad(self.nodes_, ((0, 2 * more), (0, 0)))


def _checked_labels(y: Any, rows: RowBlocks) -> NDArray:
    """Unlike other classifiers' labels, these may all be of one class."""
    try:
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if len(labels) != len(rows):
        raise UsageError(f"There are {len(rows)} rows, but the labels have shape {labels.shape}.")
    return np.asarray(labels)


def _packed(rows: NDArray) -> NDArray[np.uint64]:
    bits = np.zeros((len(rows), -(-rows.shape[1] // 64) * 64), bool)
    np.greater(rows, rows.mean(axis=1, keepdims=True), out=bits[:, : rows.shape[1]])
    return np.packbits(bits, axis=1, bitorder="little").view(np.uint64)


def _column_order(pixels: int) -> NDArray[np.int64]:
    side = isqrt(pixels)
    return np.arange(pixels).reshape(side, side).T.ravel() if side * side == pixels else np.arange(pixels)
