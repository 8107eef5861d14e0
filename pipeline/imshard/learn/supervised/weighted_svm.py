"""A support vector machine for a few rows of two classes, each with a cost of its own. It needs no scikit-learn."""

import numpy as np
from numpy.typing import NDArray

from imshard.learn.supervised.scorers import Kernel, Linear

MOST_STEPS = 20


def fit_weighted_machine(rows: NDArray, sides: NDArray, costs: NDArray, *, gamma: float) -> Linear:
    """An RBF machine that gives one score a row, for rows (n, width), their `sides` (n,) of 1 or -1, and `costs`."""
    kernel = Kernel("rbf", gamma, 1, rows.mean(axis=0), rows)
    weights = solve_squared_hinge(kernel(rows) + 1, sides, costs)  # A constant in the kernel stands for the offset.
    return Linear(weights, weights.sum(), kernel)


def solve_squared_hinge(kernel: NDArray, sides: NDArray, costs: NDArray) -> NDArray[np.float64]:
    """Minimise the weighted squared hinge loss by Newton's method in the primal (Chapelle, 2007).

    It takes a few small solves, where importing a library's solver would take a third of a cold search.
    """
    support = np.ones(len(sides), np.bool_)
    for _ in range(MOST_STEPS):
        weights = np.zeros(len(sides))
        system = kernel[np.ix_(support, support)] + np.diag(1 / costs[support])
        weights[support] = np.linalg.solve(system, sides[support])
        within_margin = sides * (kernel @ weights) < 1
        if np.array_equal(within_margin, support):
            break
        support = within_margin
    return weights
