"""Minimise a loss over all rows with L-BFGS. Each step is one pass of sums, so the order of rows does not matter."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

from imshard.learn.assign import tiles
from imshard.learn.blocks import kept, map_reduce
from imshard.learn.spans import Block
from imshard.learn.supervised.base import as_float32
from imshard.learn.supervised.examples import Examples
from imshard.learn.supervised.kernels import raise_diagonal
from imshard.learn.supervised.losses import LOSSES, Loss
from imshard.learn.supervised.scorers import Linear, Scorer

CURVATURE = 0.2
"""About the share of rows that still pull on a class's weights near the solution."""


def solve(
    examples: Examples, features: Scorer, norm: NDArray, *, loss: str, cost: float, max_iter: int, seed: int
) -> tuple[Linear, int]:
    """Weights that minimise `cost` times the loss plus half their squared `norm`, and the steps that it took.

    Zero weights make no mistake that the perceptron's loss can see. So it starts from the hinge's solution, has no
    penalty, and may move only at right angles to where it started.
    """
    centre, root = _preconditioner(examples, features, norm, cost, seed)
    shape, scale = (len(root) + 1, examples.classes), np.sqrt(cost * CURVATURE * len(examples))

    def model(point: NDArray) -> tuple[NDArray, NDArray]:
        weights = solve_triangular(root, point.reshape(shape)[:-1], lower=True, trans="T", check_finite=False)
        return weights, point.reshape(shape)[-1] / scale - centre @ weights

    def objective(point: NDArray, name: str, anchor: NDArray | None) -> tuple[float, NDArray]:
        weights, offsets = model(point)
        total, slopes, shifts = map_reduce(rows, _sums, examples.labels, features, weights, offsets, LOSSES[name])
        pull = norm @ weights * (anchor is None)
        slopes = cost * (slopes - np.outer(centre, shifts)) + pull
        gradient = np.append(solve_triangular(root, slopes, lower=True, check_finite=False), cost * shifts / scale)
        if anchor is not None:
            gradient -= anchor * (gradient @ anchor)
        return cost * total + np.vdot(weights, pull) / 2, gradient

    def descend(start: NDArray, name: str, anchor: NDArray | None = None) -> tuple[NDArray, int]:
        options = {"maxiter": max_iter, "maxfun": 2 * max_iter, "ftol": 1e-6}
        found = minimize(objective, start, (name, anchor), "L-BFGS-B", jac=True, options=options)
        return found.x, max(int(found.nit), 1)

    with kept(examples.rows) as rows:
        point, steps = descend(np.zeros(shape).ravel(), "hinge" if loss == "perceptron" else loss)
        if loss == "perceptron":
            point = (point.reshape(shape) - point.reshape(shape).mean(axis=1, keepdims=True)).ravel()
            point, steps = descend(point, loss, point / (np.linalg.norm(point) or 1))
    weights, offsets = as_float32(*model(point))
    return Linear(weights, offsets, features), steps


def _preconditioner(
    examples: Examples, features: Scorer, norm: NDArray, cost: float, seed: int
) -> tuple[NDArray, NDArray]:
    """The features' mean, and the Cholesky factor of a sample's estimate of the Hessian."""
    sample = features.in_tiles(examples.sample(4 * max(len(norm), 512), seed)[0])
    centre = sample.mean(axis=0, dtype=np.float64)
    sample -= centre.astype(sample.dtype)
    weight = cost * CURVATURE * len(examples) / len(sample)
    return centre, np.linalg.cholesky(raise_diagonal(norm + weight * (sample.T @ sample)))


def _sums(
    block: Block, all_labels: NDArray, features: Scorer, weights: NDArray, offsets: NDArray, loss: Loss
) -> tuple[float, NDArray, NDArray]:
    labels = all_labels[block.positions]
    rows, labels = block.rows[labels >= 0], labels[labels >= 0]
    total, slopes, shifts = 0.0, np.zeros(weights.shape), np.zeros(len(offsets))
    weights, offsets = weights.astype(rows.dtype), offsets.astype(rows.dtype)
    for tile in tiles(len(rows), len(weights)):
        values = features(rows[tile])
        part, gradient = loss(values @ weights + offsets, labels[tile])
        total += part
        slopes += values.T @ gradient
        shifts += gradient.sum(axis=0)
    return total, slopes, shifts
