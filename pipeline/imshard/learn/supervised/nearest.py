"""Classifiers that ask the vector index for a row's nearest examples."""

from dataclasses import KW_ONLY, replace

import numpy as np

from imshard import neighbours
from imshard.learn.parameters import Count, Positive, Seed, with_settings
from imshard.learn.supervised.base import ProbabilisticClassifier, as_float32
from imshard.learn.supervised.examples import Examples
from imshard.learn.supervised.scorers import Neighbours, OnSphere, Scorer

HEIGHT = 2.0
"""In radii of the data. Higher keeps distances truer, and leaves the index's codes less to tell rows apart by."""


@with_settings
class NearestNeighbours(ProbabilisticClassifier):
    """The `k` nearest examples vote. Beyond 2 ** 25 values, a sample of the rows stands for them."""

    k: Count = 5
    _: KW_ONLY
    random_state: Seed = 0

    def learn(self, examples: Examples) -> Scorer:
        return _indexed(examples, self.k, self.random_state)[0]


@with_settings
class ParzenWindows(ProbabilisticClassifier):
    """Each class's density is a sum of Gaussian windows on its examples, of which the `k` nearest are counted.

    A window's deviation is `bandwidth` times the typical distance from an example to the next.
    """

    bandwidth: Positive = 0.3
    _: KW_ONLY
    k: Count = 32
    random_state: Seed = 0

    def learn(self, examples: Examples) -> Scorer:
        scorer, rows = _indexed(examples, self.k, self.random_state)
        gaps = np.sqrt(replace(scorer, k=2).nearest(rows[:: 1 + len(rows) // 512])[1][:, 1])
        return replace(scorer, bandwidth=self.bandwidth * max(float(np.median(gaps)), 0.01))


def _indexed(examples: Examples, k: int, seed: int) -> tuple[Neighbours, np.ndarray]:
    rows, labels = examples.sample(examples.capacity, seed)
    radius = float(np.sqrt(rows.var(axis=0, dtype=np.float64).sum())) or 1.0
    sphere = OnSphere(as_float32(rows.mean(axis=0, dtype=np.float64))[0], HEIGHT * radius)
    index = neighbours.VectorIndex.build(sphere.in_tiles(rows), seed=seed)
    return Neighbours(sphere, index.arrays(), np.array(index.vectors), labels, examples.classes, k, None), rows
