"""How far apart different people's faces lie, measured on people whom the projection has not seen."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from imshard.projection.model import Projection
from imshard.recognition.identities.rates import Trials

LEAST_PEOPLE = 4
LEAST_IMAGES = 8
_FOLDS = 3

Fit = Callable[[NDArray[Any], NDArray[np.int64]], Projection]
"""Fits a projection to features and each row's person."""
_LABELLED_TAIL, _UNLABELLED_TAIL = 0.01, 0.1
"""Where the model is pinned. Without labels the nearest pairs may show one person, so it keeps clear of them."""


class Impostors(NamedTuple):
    """A normal model of artanh(cosine) between different people. It reaches rates too small to count in a store."""

    centre: float
    spread: float

    @classmethod
    def of(cls, distances: NDArray[np.float32], *, tail: float) -> "Impostors":
        """The model that has the median of these cosine distances, and the same nearest `tail` share."""
        centre, near = np.arctanh(np.clip(1 - np.quantile(distances, [0.5, tail]), -0.999999, 0.999999))
        return cls(float(centre), float((centre - near) / NormalDist().inv_cdf(tail)))

    def threshold(self, false_match_rate: float, gallery: int = 1) -> float:
        """The cosine distance below which a stranger comes to any of `gallery` faces with about this probability."""
        deviations = -NormalDist().inv_cdf(false_match_rate / max(gallery, 1))
        return float(1 - np.tanh(self.centre + deviations * self.spread))


def measure_impostors(features: NDArray[Any], people: NDArray[np.int64], fit: Fit) -> Impostors | None:
    """`people` is -1 for a row with no label. Gives None if there are too few faces to tell."""
    known = people >= 0
    if len(np.unique(people[known])) >= LEAST_PEOPLE:
        return Impostors.of(unseen_trials(features[known], people[known], fit).impostor, tail=_LABELLED_TAIL)
    if len(features) < LEAST_IMAGES:
        return None
    # Every pair is taken for two people.
    trials = unseen_trials(features, np.arange(len(features)), fit)
    return Impostors.of(trials.impostor, tail=_UNLABELLED_TAIL)


def unseen_trials(features: NDArray[Any], people: NDArray[np.int64], fit: Fit) -> Trials:
    """Deal LEAST_PEOPLE or more people into folds, and compare those of each fold in a space fitted to the others."""
    names, numbers = np.unique(people, return_inverse=True)
    folds = numbers % min(_FOLDS, len(names) // 2)
    trials = []
    for held in folds == np.unique(folds)[:, None]:
        vectors = fit(features[~held], people[~held]).apply(features[held])
        trials.append(Trials.among(1 - vectors @ vectors.T, people[held]))
    return Trials.joined(trials)


def unseen_rank_one(features: NDArray[Any], people: NDArray[np.int64], fit: Fit) -> float:
    """How often a face that is held out of the fit lies nearest to the same person, among those who are in it."""
    folds = np.argsort(np.argsort(people, kind="stable")) % _FOLDS
    hits = []
    for held in folds == np.unique(folds)[:, None]:
        vectors = fit(features[~held], people[~held]).apply(features)
        nearest = (vectors[held] @ vectors[~held].T).argmax(axis=1)
        hits.append((people[~held][nearest] == people[held])[np.isin(people[held], people[~held])])
    return float(np.concatenate(hits).mean())
