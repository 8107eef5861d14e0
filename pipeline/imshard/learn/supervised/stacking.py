"""Weights for the members' held-out scores. Fitting them by likelihood is also what calibrates the probabilities."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from imshard.learn.supervised.scorers import log_softmax

FITTED_CELLS = 500_000
"""A few weights need no more scores than this from each member."""
PULL = 0.02
"""How strongly weights are drawn to equal shares, in rows' worth of evidence."""
LEAST_SHARE = 0.04
"""A member with less of the weight is dropped, and costs nothing when predicting."""


def fit_weights(scores: NDArray, labels: NDArray, *, vote: bool) -> NDArray[np.float64]:
    """`Blend.weights` for scores (members, n, classes). Voters are calibrated one by one, and others together."""
    if vote:
        return np.concatenate([fit_weights(each[None], labels, vote=False) for each in scores])
    step = 1 + len(labels) // max(1000, FITTED_CELLS // scores.shape[2])
    scores, labels = scores[:, ::step], labels[::step]
    if not len(labels):
        return np.ones(len(scores))
    scores = scores - scores.mean(axis=2, keepdims=True)
    spreads = np.sqrt(np.square(scores).mean(axis=(1, 2), dtype=np.float64)) + 1e-30
    scores /= spreads[:, None, None]
    weights = _likeliest(scores, labels)
    useful = weights >= LEAST_SHARE * weights.sum()
    if not useful.all():
        weights[useful], weights[~useful] = _likeliest(scores[useful], labels), 0
    return np.where(useful, np.maximum(weights, 1e-3), 0) / spreads


def _likeliest(scores: NDArray, labels: NDArray) -> NDArray[np.float64]:
    """As in Platt's scaling, the targets stop short of certainty, so that a flawless sample leaves some doubt."""
    members, count, classes = scores.shape
    targets = np.full((count, classes), 1 / (count + 2) / (classes - 1))
    targets[np.arange(count), labels] = (count + 1) / (count + 2)
    flat, start = scores.reshape(members, -1).astype(np.float64), np.full(members, 1 / members)

    def objective(weights: NDArray) -> tuple[float, NDArray]:
        logs = log_softmax((weights @ flat).reshape(count, classes))
        loss = PULL * np.square(weights - start).sum() / 2 - np.vdot(targets, logs)
        return loss / count, (flat @ (np.exp(logs) - targets).ravel() + PULL * (weights - start)) / count

    return np.asarray(minimize(objective, start, jac=True, method="L-BFGS-B", bounds=[(0, None)] * members).x)
