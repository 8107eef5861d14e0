"""Bend a projection towards the directions that tell labelled classes apart. On faces, these are Fisherfaces."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard import learn
from imshard.neighbours.rows import unit_rows
from imshard.projection.model import Projection

SHRINKAGE = 0.3
OWN_WEIGHT = 0.7
"""The length of the unsupervised vector beside the discriminants. Few classes give too few of those to place others."""
HALF_TRUST_CLASSES = 8
"""The fewer the classes, the less they say of others. With this many, the discriminants get half their variance."""


def supervise(projection: Projection, features: NDArray[Any], classes: NDArray[np.int64]) -> Projection:
    """Given (n, width) features and each row's class. There must be two classes or more."""
    count = len(np.unique(classes))
    vectors = projection.apply(features).astype(np.float64)
    identity = np.eye(projection.dimensions)
    # A linear map cannot subtract the mean, but can drop its direction.
    common = unit_rows(vectors.mean(axis=0, keepdims=True), dtype=np.float64)
    centring = identity - common.T @ common
    directions = centring @ learn.FisherLDA(shrinkage=SHRINKAGE).fit(vectors @ centring, classes).projection_
    directions /= max(np.sqrt(np.square(vectors @ directions).sum(axis=1).mean()), 1e-9)
    directions *= np.sqrt(count / (count + HALF_TRUST_CLASSES))
    # A square matrix that gives the same products as the discriminants and the old vector side by side.
    bend = np.linalg.cholesky(directions @ directions.T + OWN_WEIGHT**2 * identity).astype(np.float32)
    if not len(projection.examples):
        return replace(projection, blend=bend)
    return replace(projection, blend=projection.blend @ bend, answers=projection.answers @ bend)
