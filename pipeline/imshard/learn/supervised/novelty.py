"""Learn what the labelled examples look like, so that a row unlike all of them can be told."""

import numpy as np
from numpy.typing import NDArray

from imshard.learn.statistics import class_scatter
from imshard.learn.supervised.base import Classifier, singles
from imshard.learn.supervised.bayes import pooled_covariance
from imshard.learn.supervised.decision import Novelty
from imshard.learn.supervised.examples import Examples
from imshard.learn.supervised.scorers import Centred, Linear

EXAMPLES, EXAMPLES_A_CLASS = 1024, 8
PRIOR = 0.2
ROUNDING = 0.05
"""In deviations. It lets an exact copy through where all examples of a class are alike."""


class NoveltyLearner(Classifier):
    """Fitted and held out beside the members, though its scorer gives one distance a row.

    Distances are in units of the variation within classes, so that a new pose counts for less than a new subject.
    """

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def learn(self, examples: Examples) -> Novelty:
        rows, labels = examples.sample(max(EXAMPLES, EXAMPLES_A_CLASS * examples.classes), self.seed)
        sums = class_scatter(rows, labels, spread="pooled", classes=examples.classes)
        covariance = pooled_covariance(sums, PRIOR)
        whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T
        weights, offsets, origin = singles(whitener, np.zeros(len(whitener)), sums.mean)
        features = Linear(weights, offsets, Centred(origin))
        return Novelty(features, singles(features(rows))[0])


def novelty_limit(distances: NDArray, share: float) -> float:
    """The distance that a `share` of new rows like the held-out ones would exceed.

    A few rows say little about the tail, so there the limit moves out from the largest, by the spread of the rest.
    """
    expected = share * (len(distances) + 1)
    if expected >= 1:
        return float(np.quantile(distances, 1 - share, method="weibull")) + ROUNDING
    return float(distances.max() + distances.std() * np.log(1 / expected) / 2) + ROUNDING
