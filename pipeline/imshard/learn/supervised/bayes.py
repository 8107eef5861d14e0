"""Bayes classifiers, each from one pass of class statistics."""

from dataclasses import KW_ONLY
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.learn.parameters import NotNegative, Rule, one_of, with_settings
from imshard.learn.statistics import ClassScatter, class_scatter
from imshard.learn.supervised.base import ProbabilisticClassifier, as_float32
from imshard.learn.supervised.examples import Examples
from imshard.learn.supervised.scorers import Binarised, Centred, Linear, Quadratic, Scorer

POOLED_PRIOR = 4
"""Imagined examples a dimension that pull the pooled covariance towards a sphere."""
MOST_COVARIANCE_VALUES = 2**25

NUMBER: Rule = (lambda value: isinstance(value, int | float), "a number")


@with_settings
class GaussianBayes(ProbabilisticClassifier):
    """A Gaussian a class: with a `pooled` covariance the boundaries are linear, and with `full` ones quadratic.

    `prior` scales a conjugate prior that pulls each class's covariance towards the pooled one, and that towards a
    sphere. It matters while classes are small, and 0 gives maximum-likelihood estimates.
    """

    covariance: Annotated[str, one_of("pooled", "full")] = "pooled"
    _: KW_ONLY
    prior: NotNegative = 1.0
    memorises = False

    def learn(self, examples: Examples) -> Scorer:
        return self._linear(examples) if self.covariance == "pooled" else self._quadratic(examples)

    def _linear(self, examples: Examples) -> Linear:
        sums = class_scatter(examples.rows, examples.labels, spread="pooled", classes=examples.classes)
        means = sums.means - sums.mean
        weights = np.linalg.solve(pooled_covariance(sums, self.prior), means.T)
        offsets = _log_priors(sums) - np.vecdot(means, weights.T) / 2
        return Linear(*as_float32(weights, offsets), Centred(*as_float32(sums.mean)))  # type: ignore[call-arg]

    def _quadratic(self, examples: Examples) -> Quadratic:
        width = examples.rows.width
        if examples.classes * width**2 > MOST_COVARIANCE_VALUES:
            raise UsageError(
                f"{examples.classes} full covariances of {width} dimensions are too large. Use a pooled covariance."
            )
        sums = class_scatter(examples.rows, examples.labels, spread="full", classes=examples.classes)
        pooled = pooled_covariance(ClassScatter(sums.counts, sums.means, sums.squares.sum(axis=0)), self.prior)
        imagined = self.prior * width
        variances, axes = np.linalg.eigh((sums.squares + imagined * pooled) / (sums.counts + imagined)[:, None, None])
        variances = np.maximum(variances, _least_variance(sums, np.trace(pooled)))
        offsets = _log_priors(sums) - np.log(variances).sum(axis=1) / 2
        return Quadratic(*as_float32(sums.means, axes / np.sqrt(variances)[:, None], offsets))


@with_settings
class NaiveBayes(ProbabilisticClassifier):
    """Columns taken as independent: `gaussian`, `multinomial` (counts), or `bernoulli` (above `threshold` or not).

    `prior` is the number of imagined examples or counts that smooth each estimate; 0 gives maximum likelihood.
    """

    distribution: Annotated[str, one_of("gaussian", "multinomial", "bernoulli")] = "gaussian"
    _: KW_ONLY
    prior: NotNegative = 1.0
    threshold: Annotated[float, NUMBER] = 0.0
    memorises = False

    def learn(self, examples: Examples) -> Scorer:
        above = Binarised(self.threshold)
        transform = {"gaussian": None, "multinomial": _counts, "bernoulli": above}[self.distribution]
        sums = class_scatter(examples.rows, examples.labels, classes=examples.classes, transform=transform)
        counts, priors = sums.counts[:, None], _log_priors(sums)
        if self.distribution == "gaussian":
            pooled = sums.squares.sum(axis=0) / counts.sum()
            variances = (sums.squares + self.prior * pooled) / (counts + self.prior)
            variances += _least_variance(sums, pooled.sum())
            return Quadratic(*as_float32(sums.means, variances**-0.5, priors - np.log(variances).sum(axis=1) / 2))
        smoothing = max(self.prior, 1e-10)
        seen = counts * sums.means + smoothing
        if self.distribution == "multinomial":
            return Linear(*as_float32(np.log(seen / seen.sum(axis=1, keepdims=True)).T, priors))
        unseen = counts * (1 - sums.means) + smoothing
        weights, offsets = as_float32(np.log(seen / unseen).T, priors + np.log(unseen / (seen + unseen)).sum(axis=1))
        return Linear(weights, offsets, above)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.distribution == "multinomial"
        tags.classifier_tags.poor_score = self.distribution != "gaussian"
        return tags


def pooled_covariance(sums: ClassScatter, prior: float) -> NDArray[np.float64]:
    """The covariance within classes, pulled towards a sphere of the same size. It is positive definite."""
    count, width = sums.counts.sum(), len(sums.squares)
    imagined, total = POOLED_PRIOR * prior * width, np.trace(sums.squares) / count
    sphere = imagined / (count + imagined) * total / width + _least_variance(sums, total)
    return sums.squares / (count + imagined) + sphere * np.eye(width)


def _least_variance(sums: ClassScatter, within: float) -> float:
    """A floor above the rounding of float32 sums, given the total variance within classes."""
    return float(1e-6 * (within + sums.means.var(axis=0).sum()) / sums.means.shape[1]) or 1.0


def _log_priors(sums: ClassScatter) -> NDArray[np.float64]:
    return np.log(sums.counts / sums.counts.sum())


def _counts(rows: NDArray) -> NDArray:
    if (rows < 0).any():
        raise UsageError("Negative values in data: the multinomial distribution takes counts or histograms.")
    return rows
