"""Keeping the columns that vary, or that tell classes apart."""

from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from imshard.errors import UsageError
from imshard.learn.base import Estimator, encode_classes
from imshard.learn.parameters import NotNegative, OptionalCount, with_settings
from imshard.learn.statistics import ClassScatter, class_scatter


@with_settings
class Selector(SelectorMixin, Estimator):
    """Keeps the columns that score above `threshold`, or the best `k` of those. `support_` marks them."""

    k: OptionalCount = None
    _: KW_ONLY
    threshold: NotNegative = 0.0

    def _select(self, scores: NDArray, count: int) -> Self:
        if self.k is not None and self.k > len(scores):
            raise UsageError(f"Cannot keep k={self.k} columns of n_features={len(scores)}.")
        if scores.max() <= self.threshold:
            raise UsageError(
                f"No column scores above threshold={self.threshold} over n_samples={count} rows; "
                f"the best is {scores.max():.3g}."
            )
        self.scores_, self.support_ = scores, scores > self.threshold
        self.support_[np.argsort(-scores, kind="stable")[self.k or len(scores) :]] = False
        return self

    def transform(self, X: Any) -> Any:
        """The kept columns, in their first order."""
        return self._map(X, Selector._keep)

    def _keep(self, rows: NDArray) -> NDArray:
        return rows[:, self.support_]

    def _get_support_mask(self) -> NDArray:
        check_is_fitted(self)
        return self.support_


def _sums_of_squares(statistics: ClassScatter) -> tuple[NDArray, NDArray]:
    """Each column's sum of squares between and within classes. What mere rounding leaves counts as zero."""
    rounding = statistics.counts.sum() * (1e-12 * statistics.mean) ** 2
    between = statistics.counts @ np.square(statistics.means - statistics.mean)
    within = statistics.squares.sum(axis=0)
    return np.where(between > rounding, between, 0), np.where(within > rounding, within, 0)


class VarianceSelector(Selector):
    """Selects columns by their variance. The defaults drop just the constant ones."""

    def fit(self, X: Any, y: None = None) -> Self:
        rows = self._training_rows(X)
        return self._select(_sums_of_squares(class_scatter(rows))[1] / len(rows), len(rows))


class FisherSelector(Selector):
    """Selects columns by Fisher's score: the variance between classes over the variance within them."""

    def fit(self, X: Any, y: Any) -> Self:
        rows = self._training_rows(X)
        between, within = _sums_of_squares(class_scatter(rows, encode_classes(y, len(rows))[1]))
        scores = np.divide(between, within, out=np.where(between > 0, np.inf, 0), where=within > 0)
        return self._select(scores, len(rows))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
