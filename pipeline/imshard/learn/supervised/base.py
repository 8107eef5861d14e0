"""The one interface of all classifiers."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from imshard.errors import UsageError
from imshard.learn.base import Estimator, encode_classes
from imshard.learn.supervised.examples import Examples
from imshard.learn.supervised.probabilities import softmax
from imshard.learn.supervised.scorers import Scorer


class Classifier(ClassifierMixin, Estimator):
    """A subclass has its settings and `learn`. Labels are held in memory; rows need not be."""

    memorises: ClassVar[bool] = True
    """Whether it reproduces even the wrong labels of a large training set, so that it cannot point them out."""
    classes_: NDArray
    scorer_: Scorer

    def learn(self, examples: Examples) -> Scorer:
        """Fit, and leave `self` unchanged."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        self.scorer_ = self.learn(self._examples(X, y))
        return self

    def predict(self, X: Any) -> Any:
        return self._map(X, type(self)._predicted)

    def decision_function(self, X: Any) -> Any:
        """Scores (n, classes), higher for likelier classes; with two classes, the second's lead (n,)."""
        return self._map(X, Classifier._scores)

    def _examples(self, X: Any, y: Any) -> Examples:
        rows = self._training_rows(X)
        self.classes_, labels = encode_classes(y, len(rows))
        column_or_1d(np.asarray(y), warn=True)
        if self.classes_.dtype.kind == "f" and type_of_target(self.classes_) == "continuous":
            raise UsageError("Unknown label type: continuous. Labels are whole numbers or text.")
        return Examples.of(rows, labels, len(self.classes_))

    def _predicted(self, rows: NDArray) -> NDArray:
        return self.classes_[self.scorer_.in_tiles(rows).argmax(axis=1)]

    def _scores(self, rows: NDArray) -> NDArray:
        scores = self.scorer_.in_tiles(rows)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores


class ProbabilisticClassifier(Classifier):
    """One whose scores are log probabilities, up to a constant."""

    def predict_proba(self, X: Any) -> Any:
        return self._map(X, ProbabilisticClassifier._probabilities)

    def _probabilities(self, rows: NDArray) -> NDArray:
        return softmax(self.scorer_.in_tiles(rows))


def as_float32(*arrays: NDArray) -> list[Any]:
    """Parameters are kept as float32, so that float32 rows are scored at its speed."""
    return [np.ascontiguousarray(array, np.float32) for array in arrays]
