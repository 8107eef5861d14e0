"""Learn what the labelled examples look like, so that a row unlike all of them can be told."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from imshard.learn.statistics import class_scatter
from imshard.learn.supervised.base import Classifier, as_float32
from imshard.learn.supervised.bayes import pooled_covariance
from imshard.learn.supervised.decision import Novelty
from imshard.learn.supervised.examples import MANY_CLASSES, Examples
from imshard.learn.supervised.folds import Fold
from imshard.learn.supervised.scorers import Centred, Linear

EXAMPLES, EXAMPLES_A_CLASS = 1024, 8
COVARIANCE_PRIOR = 0.2
GAP_SHARE, NEAREST_STRANGERS = 0.35, 0.05
"""The limit moves this share of the way towards that quantile of the other classes, which stand for strangers."""
LEAST_ROOM = 0.005
"""It moves by at least this, so that rounding alone refuses no row."""


class NoveltyLearner(Classifier):
    """Fitted and held out beside the members, though its scorer gives distances.

    Distances are in units of the variation within classes, so that a new pose counts for less than a new subject.
    """

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def learn(self, examples: Examples) -> Novelty:
        rows, labels = examples.sample(max(EXAMPLES, EXAMPLES_A_CLASS * examples.classes), self.seed)
        sums = class_scatter(rows, labels, spread="pooled", classes=examples.classes)
        covariance = pooled_covariance(sums, COVARIANCE_PRIOR)
        whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T
        weights, offsets, origin = as_float32(whitener, np.zeros(len(whitener)), sums.mean)
        features = Linear(weights, offsets, Centred(origin))
        if examples.classes > MANY_CLASSES:  # Each class's mean stands for it, so this costs one linear model.
            rows, labels = sums.means, np.arange(examples.classes)
        order = np.argsort(labels, kind="stable")
        starts = labels[order].searchsorted(np.arange(examples.classes))
        return Novelty(features, as_float32(features(rows[order]))[0], starts)


def novelties_of(folds: Sequence[Fold]) -> NDArray:
    """`Novelty.with_rival` for the rows of each fold in turn, whose last scorer is a `Novelty`."""
    return np.concatenate([cast(Novelty, fold.scorers[-1]).with_rival(fold.rows) for fold in folds])


def novelty_limit(held_out: NDArray, share: float) -> float:
    """The novelty that at most a `share` of new rows would exceed, given `Novelty.with_rival` of held-out ones.

    A few rows say little about the tail, so there the limit moves out from the largest, by the spread of the rest.
    The other classes show what a stranger looks like: where they leave a gap, the limit moves part of the way in.
    """
    own, others = held_out.T
    expected = share * (len(own) + 1)
    limit = np.quantile(own, 1 - share, method="weibull") + own.std() * max(-np.log(expected), 0) / 4
    return float(limit + max(GAP_SHARE * (np.quantile(others, NEAREST_STRANGERS) - limit), LEAST_ROOM))
