"""What a classifier's scores cost, given the right answers."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from imshard.learn.supervised.probabilities import LEAST_EXPONENT, exponentiate

Loss = Callable[[NDArray, NDArray], tuple[float, NDArray]]
"""Scores (n, classes) and labels (n,) to the summed loss and its gradient in the scores."""


def logistic(scores: NDArray, labels: NDArray) -> tuple[float, NDArray]:
    gradient, own = scores.copy(), (np.arange(len(labels)), labels)
    sums, logs = exponentiate(gradient)
    gradient /= sums[:, None]
    gradient[own] -= 1
    return float((logs - scores[own]).sum(dtype=np.float64)), gradient


def logistic_bits(scores: NDArray, bits: NDArray) -> tuple[float, NDArray]:
    """Each column is a yes or no of its own, and `bits` (n, columns) holds the answers."""
    small = np.exp(np.maximum(-np.abs(scores), LEAST_EXPONENT))
    losses = np.maximum(scores, 0) - scores * bits + np.log1p(small)
    return float(losses.sum(dtype=np.float64)), np.where(scores > 0, 1, small) / (1 + small) - bits


def hinge(scores: NDArray, labels: NDArray) -> tuple[float, NDArray]:
    """The squared shortfall of each class against the rest."""
    signs = np.where(labels[:, None] == np.arange(scores.shape[1]), 1, -1).astype(scores.dtype)
    shortfall = np.maximum(1 - signs * scores, 0)
    return float(np.square(shortfall).sum(dtype=np.float64)), -2 * signs * shortfall


def perceptron(scores: NDArray, labels: NDArray) -> tuple[float, NDArray]:
    """Only mistakes count: by how far the strongest rival leads, squared."""
    rows, rivals = np.arange(len(labels)), scores.argmax(axis=1)
    lead, gradient = scores[rows, rivals] - scores[rows, labels], np.zeros_like(scores)
    gradient[rows, rivals] += 2 * lead
    gradient[rows, labels] -= 2 * lead
    return float(np.square(lead).sum(dtype=np.float64)), gradient


LOSSES: dict[str, Loss] = {"hinge": hinge, "logistic": logistic, "perceptron": perceptron}
