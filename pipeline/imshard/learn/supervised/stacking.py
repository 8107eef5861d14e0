"""Weights for the members' held-out scores. Fitting them by likelihood is also what calibrates the probabilities."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from imshard.learn.assign import tiles
from imshard.learn.supervised.probabilities import blend, exponentiate

EVEN_PULL = 0.02
"""How strongly weights are drawn to equal shares, in rows' worth of evidence."""
LEAST_SHARE = 0.04
"""A member with less of the weight is dropped, and costs nothing when predicting."""
_STOP = {"ftol": 1e-7}  # About the rounding of float32 scores.


def fit_weights(scores: NDArray, labels: NDArray, *, vote: bool) -> NDArray[np.float64]:
    """`Blend.weights` for scores (members, n, classes). Voters are calibrated one by one, and others together."""
    if vote:
        return np.concatenate([fit_weights(each[None], labels, vote=False) for each in scores])
    scores = scores - scores.mean(axis=2, keepdims=True)
    spreads = np.sqrt(np.vecdot(scores, scores).mean(axis=1, dtype=np.float64) / scores.shape[2]) + 1e-30
    scores /= spreads[:, None, None]
    weights = _likeliest(scores, labels)
    useful = weights >= LEAST_SHARE * weights.sum()
    if not useful.all():
        weights[useful], weights[~useful] = _likeliest(scores[useful], labels), 0
    return np.where(useful, np.maximum(weights, 1e-3), 0) / spreads


def _likeliest(scores: NDArray, labels: NDArray) -> NDArray[np.float64]:
    """As in Platt's scaling, the targets stop short of certainty, so that a flawless sample leaves some doubt."""
    members, count, classes = scores.shape
    start = np.full(members, 1 / members)
    # Each row's scores sum to zero, so what the targets spread evenly over the classes adds nothing.
    lead = (count + 1 - 1 / (classes - 1)) / (count + 2)
    aimed = lead * scores[:, np.arange(count), labels].sum(axis=1, dtype=np.float64)

    def objective(weights: NDArray) -> tuple[float, NDArray]:
        loss = EVEN_PULL * np.square(weights - start).sum() / 2 - weights @ aimed
        slopes = EVEN_PULL * (weights - start) - aimed
        for tile in tiles(count, classes):
            odds = blend(scores[:, tile], np.maximum(weights, 1e-30), vote=False)
            sums, logs = exponentiate(odds)
            loss += logs.sum(dtype=np.float64)
            slopes += (np.vecdot(scores[:, tile], odds) / sums).sum(axis=1, dtype=np.float64)
        return loss / count, slopes / count

    found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=[(0, None)] * members, options=_STOP)
    return np.asarray(found.x)
