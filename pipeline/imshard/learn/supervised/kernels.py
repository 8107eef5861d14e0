"""Kernels, their approximation by landmarks (Nyström's method), and least squares over either."""

from dataclasses import KW_ONLY, replace
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from imshard.learn.parameters import Count, Positive, Seed, one_of, with_settings
from imshard.learn.statistics import class_scatter
from imshard.learn.supervised.base import Classifier, as_float32
from imshard.learn.supervised.examples import Examples
from imshard.learn.supervised.scorers import Centred, Kernel, Linear, Scorer

KERNELS = one_of("linear", "polynomial", "rbf")


class KernelClassifier(Classifier):
    """The kernel's gamma is `sharpness` over the rows' total variance, so no setting depends on their scale."""

    kernel: str
    sharpness: float
    degree: int
    n_landmarks: int
    random_state: int

    def _kernel(self, examples: Examples) -> Kernel:
        """The kernel, with a sample of the rows as its landmarks."""
        rows = examples.sample(self.n_landmarks, self.random_state)[0]
        origin, landmarks = as_float32(rows.mean(axis=0, dtype=np.float64), rows)
        variance = float(rows.var(axis=0, dtype=np.float64).sum()) or 1.0
        return Kernel(self.kernel, self.sharpness / variance, self.degree, origin, landmarks)


def kernel_features(kernel: Kernel) -> tuple[Scorer, NDArray[np.float64]]:
    """Features whose weighted sums stand in for the kernel's functions, and the matrix that gives their norm."""
    if kernel.kind == "linear":
        return Centred(kernel.origin), np.eye(len(kernel.origin)) / kernel.gamma
    return replace(kernel), kernel(kernel.landmarks.astype(np.float64))


def raise_diagonal(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """A Gram matrix with its diagonal raised, in place, above the rounding of float32 products."""
    matrix[np.diag_indices(len(matrix))] += 1e-6 * np.trace(matrix) / np.sqrt(len(matrix))
    return matrix


@with_settings
class LeastSquares(KernelClassifier):
    """Ridge regression onto the classes' indicators, from one pass.

    The linear kernel gives the weights that ADALINE converges to, and the polynomial one a polynomial discriminant.
    Other than the linear one, a kernel is exact up to `n_landmarks` rows and approximated beyond.
    """

    kernel: Annotated[str, KERNELS] = "rbf"
    _: KW_ONLY
    alpha: Positive = 0.1
    sharpness: Positive = 0.5
    degree: Count = 2
    n_landmarks: Count = 2048
    random_state: Seed = 0
    memorises = False

    def learn(self, examples: Examples) -> Scorer:
        features, norm = kernel_features(self._kernel(examples))
        if self.kernel != "linear" and len(examples) <= self.n_landmarks:
            shares = examples.counts / len(examples)
            targets = np.eye(examples.classes)[examples.labels[examples.labels >= 0]] - shares
            weights, offsets = as_float32(np.linalg.solve(norm + self.alpha * np.eye(len(norm)), targets), shares)
            return Linear(weights, offsets, features)
        rows, labels = examples.rows, examples.labels
        sums = class_scatter(rows, labels, spread="pooled", classes=examples.classes, transform=features)
        gaps = sums.means - sums.mean
        products = gaps.T * sums.counts
        exact = np.linalg.solve(raise_diagonal(sums.squares + products @ gaps + self.alpha * norm), products)
        weights, offsets = as_float32(exact, sums.counts / len(examples) - sums.mean @ exact)
        return Linear(weights, offsets, features)
