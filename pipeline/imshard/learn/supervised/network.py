"""A multilayer perceptron, trained by back-propagation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from itertools import pairwise
from numbers import Integral
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.learn.assign import tiles
from imshard.learn.parameters import Count, NotNegative, Positive, Rule, Seed, Share, with_settings
from imshard.learn.supervised.base import ProbabilisticClassifier, as_float32
from imshard.learn.supervised.descent import Momentum
from imshard.learn.supervised.examples import Examples, assign_folds
from imshard.learn.supervised.losses import logistic
from imshard.learn.supervised.scorers import Centred, Linear, Network, Scorer

BATCH = 256
LEAST_STEPS = 300
"""Small data gets smaller batches, so that the epochs hold about this many steps."""
WATCHED_SHARE, WATCHED_FROM = 0.05, 1000
"""This share of the rows says when to stop. With fewer rows than that, none can be spared."""

LAYER_SIZES: Rule = (
    lambda sizes: isinstance(sizes, Sequence) and all(isinstance(n, Integral) and int(n) > 0 for n in sizes),
    "a list of layer sizes",
)


@with_settings
class MultilayerPerceptron(ProbabilisticClassifier):
    """Rectified layers under a softmax, fitted by stochastic gradient descent with momentum and weight decay.

    The step falls along a cosine over `n_epochs`, and each input gets `noise` times the typical deviation. A twentieth
    of the rows is watched: training stops after `patience` epochs with no gain there, and the best weights are kept.
    It learns on one worker, from a sample of the rows if they exceed 2 ** 25 values.
    """

    hidden: Annotated[Sequence[int], LAYER_SIZES] = (512,)
    _: KW_ONLY
    learning_rate: Positive = 0.1
    momentum: Share = 0.9
    weight_decay: NotNegative = 5e-4
    noise: NotNegative = 0.3
    n_epochs: Count = 10
    patience: Count = 5
    random_state: Seed = 0
    memorises = False

    def learn(self, examples: Examples) -> Scorer:
        return examples.map(_train, [self], examples.positions(examples.capacity, self.random_state))[0]


def _train(labels: NDArray, settings: MultilayerPerceptron, rows: NDArray) -> Network:
    origin = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
    rows = (rows - origin).astype(np.float32, copy=False)
    deviation = float(np.sqrt(np.vecdot(rows, rows).mean(dtype=np.float64) / rows.shape[1])) or 1.0
    rows /= deviation
    with np.errstate(over="ignore", invalid="ignore"):
        first, *rest = _descend(rows, labels, settings)
    if not all(np.isfinite(layer.weights).all() for layer in (first, *rest)):
        raise UsageError(f"The network diverged. Lower its learning_rate from {settings.learning_rate}.")
    return Network([Linear(first.weights / deviation, first.offsets, Centred(origin)), *rest])


def _descend(rows: NDArray, labels: NDArray, settings: MultilayerPerceptron) -> list[Linear]:
    random = np.random.default_rng(settings.random_state)
    watched = assign_folds(labels, None, WATCHED_SHARE * (len(rows) >= WATCHED_FROM), settings.random_state) >= 0
    training = np.flatnonzero(~watched)
    sizes = [rows.shape[1], *settings.hidden, int(labels.max()) + 1]
    layers = [Linear(*as_float32(random.normal(0, n**-0.5, (n, m)), np.zeros(m))) for n, m in pairwise(sizes)]
    size = int(np.clip(len(training) * settings.n_epochs // LEAST_STEPS, 4, BATCH))
    steps, rate = max(1, len(training) // size), settings.learning_rate * size / BATCH
    epochs = (np.arange(settings.n_epochs)[:, None] + np.arange(steps) / steps).ravel()
    paces = rate * (1 + np.cos(np.pi * epochs / settings.n_epochs)) / 2
    descent = Momentum(layers, paces.tolist(), momentum=settings.momentum, decay=settings.weight_decay)
    jitter = settings.noise * random.standard_normal((16 * BATCH, rows.shape[1]), np.float32)
    best, least, waited = layers, np.inf, 0
    for _ in range(settings.n_epochs):
        descent.learn(
            (rows[batch] + jitter[random.integers(len(jitter), size=len(batch))], labels[batch])
            for batch in np.array_split(random.permutation(training), steps)
        )
        if watched.any():
            loss, waited = _loss(Network(layers), rows[watched], labels[watched]), waited + 1
            if loss < least:
                best, least, waited = [Linear(each.weights.copy(), each.offsets.copy()) for each in layers], loss, 0
            if waited >= settings.patience:
                break
    return best


def _loss(network: Network, rows: NDArray, labels: NDArray) -> float:
    return sum(logistic(network(rows[tile]), labels[tile])[0] for tile in tiles(len(rows), 512))
