"""From scores to probabilities."""

from collections.abc import Iterable
from functools import reduce
from operator import iadd

import numpy as np
from numpy.typing import NDArray

LEAST_EXPONENT = -60
"""Lower ones lead to subnormal numbers, which are very slow to compute with."""


def log_softmax(scores: NDArray) -> NDArray:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def exponentiate(scores: NDArray) -> tuple[NDArray, NDArray]:
    """Make scores (n, classes) proportional to their softmax, in place. Gives the rows' sums, and log-sum-exps."""
    top = scores.max(axis=1, keepdims=True)
    scores -= top
    np.maximum(scores, LEAST_EXPONENT, out=scores)
    sums = np.exp(scores, out=scores) @ np.ones(scores.shape[1], scores.dtype)
    return sums, top[:, 0] + np.log(sums)


def softmax(scores: NDArray) -> NDArray:
    return np.exp(log_softmax(scores))


def blend(scores: Iterable[NDArray], weights: Iterable[float], *, vote: bool) -> NDArray:
    """What a `Blend` makes of each member's scores (n, classes): log probabilities, up to a constant a row."""
    weighted = (each * float(weight) for each, weight in zip(scores, weights, strict=True) if weight)
    return reduce(np.logaddexp, map(log_softmax, weighted)) if vote else reduce(iadd, weighted)
