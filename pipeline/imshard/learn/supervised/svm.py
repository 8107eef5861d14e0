"""Support vector machines, and the other losses that their solver takes."""

from dataclasses import KW_ONLY, replace
from itertools import combinations
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.svm import SVC

from imshard.errors import UsageError
from imshard.learn.parameters import Count, Positive, Seed, one_of, with_settings
from imshard.learn.supervised.base import as_float32
from imshard.learn.supervised.examples import Examples, shuffled_ranks
from imshard.learn.supervised.kernels import KERNELS, KernelClassifier, kernel_features
from imshard.learn.supervised.scorers import Kernel, Linear, OneAgainstOne, Scorer
from imshard.learn.supervised.solver import solve

EXACT_ROWS = 100_000
EXACT_CLASSES = 128
WORKING_ROWS = 6000
"""The most rows in one kernel matrix, which takes 12 bytes a cell. With no more, it serves every pair of classes."""
FIRST_ROWS, ROUNDS = 400, 12
"""A pair's working rows start as this many of each class, and are revised at most so many times."""
KEPT_MARGIN, ENTERING_MARGIN = 1.2, 0.9
"""A row stays among them, and joins them, below these. The gap around 1 keeps it from coming and going."""
SUPPORT_A_MISFIT = 50
"""Revising ends when no more than one row should join for this many support vectors."""
MOST_TASKS = 48
"""Pairs are dealt into this many tasks, since their number grows with the square of the classes."""


@with_settings
class SVM(KernelClassifier):
    """A support vector machine, or with another `loss` logistic regression or the perceptron.

    The `exact` solver gives LIBSVM's one-against-one machine. The `distributed` one takes any number of rows, a pass
    a step: it approximates the kernel by `n_landmarks` rows and squares the hinge. `auto` is exact for the hinge
    with a nonlinear kernel up to 100,000 rows and 128 classes, and with a linear one up to 3,000 rows.
    """

    kernel: Annotated[str, KERNELS] = "rbf"
    _: KW_ONLY
    C: Positive = 10.0
    loss: Annotated[str, one_of("hinge", "logistic", "perceptron")] = "hinge"
    solver: Annotated[str, one_of("auto", "exact", "distributed")] = "auto"
    sharpness: Positive = 1.0
    degree: Count = 3
    n_landmarks: Count = 1024
    max_iter: Count = 50
    random_state: Seed = 0

    def fit(self, X: Any, y: Any) -> Self:
        self.scorer_, self.n_iter_ = self._solve(self._examples(X, y))
        return self

    def learn(self, examples: Examples) -> Scorer:
        return self._solve(examples)[0]

    def _solve(self, examples: Examples) -> tuple[Scorer, int]:
        if self.solver == "exact" and self.loss != "hinge":
            raise UsageError(f"The exact solver takes only the hinge loss, not '{self.loss}'.")
        kernel = self._kernel(examples)
        limit = WORKING_ROWS // 2 if self.kernel == "linear" else min(EXACT_ROWS, examples.capacity)
        small = self.loss == "hinge" and len(examples) <= limit and examples.classes <= EXACT_CLASSES
        if self.solver == "exact" or (self.solver == "auto" and small):
            return _fit_pairs(examples, kernel, self.C), 1
        options: dict[str, Any] = {"loss": self.loss, "cost": self.C, "max_iter": self.max_iter}
        return solve(examples, *kernel_features(kernel), seed=self.random_state, **options)


class _Machine(NamedTuple):
    """Support vectors by row number, and `OneAgainstOne`'s weights and offsets among the classes that it saw."""

    support: NDArray
    weights: NDArray
    offsets: NDArray


def _fit_pairs(examples: Examples, kernel: Kernel, cost: float) -> OneAgainstOne:
    classes, positions = examples.classes, np.flatnonzero(examples.labels >= 0)
    groups = [tuple(range(classes))] if len(positions) <= WORKING_ROWS else list(combinations(range(classes), 2))
    bare = replace(kernel, landmarks=kernel.landmarks[:1])
    shares = [groups[start :: min(len(groups), MOST_TASKS)] for start in range(min(len(groups), MOST_TASKS))]
    fitted = examples.map(_fit_share, [(share, bare, cost) for share in shares], positions)
    weights, offsets = np.zeros((len(positions), classes), np.float32), np.zeros((classes, classes), np.float32)
    for share, machines in zip(shares, fitted, strict=True):
        for group, machine in zip(share, machines, strict=True):
            weights[machine.support[:, None], group] += machine.weights
            offsets[np.ix_(group, group)] += machine.offsets
    used = weights.any(axis=1)
    rows, labels = examples.only(positions[used]).sample(len(positions), 0)
    order = np.argsort(labels, kind="stable")
    starts = np.searchsorted(labels[order], np.arange(classes + 1))
    return OneAgainstOne(replace(kernel, landmarks=as_float32(rows[order])[0]), starts, weights[used][order], offsets)


def _fit_share(labels: NDArray, job: tuple[list[tuple[int, ...]], Kernel, float], rows: NDArray) -> list[_Machine]:
    groups, kernel, cost = job
    machines = []
    for group in groups:
        chosen = np.flatnonzero(np.isin(labels, group))
        fit = _fit_whole if len(group) > 2 or len(chosen) <= 3 * FIRST_ROWS else _fit_growing
        machine = fit(rows[chosen], np.searchsorted(group, labels[chosen]), kernel, cost)
        machines.append(machine._replace(support=chosen[machine.support]))
    return machines


def _fit_whole(rows: NDArray, labels: NDArray, kernel: Kernel, cost: float) -> _Machine:
    """One matrix product makes the kernel many times faster than LIBSVM does, a cell at a time."""
    with config_context(assume_finite=True):
        found = SVC(C=cost, kernel="precomputed", tol=0.01).fit(replace(kernel, landmarks=rows)(rows), labels)
    classes = len(found.classes_)
    weights, offsets = np.zeros((len(found.support_), classes)), np.zeros((classes, classes))
    weights[labels[found.support_, None] != np.arange(classes)] = np.abs(found.dual_coef_).T.ravel()
    offsets[np.triu_indices(classes, 1)] = found.intercept_ * (-1 if classes == 2 else 1)
    return _Machine(found.support_, weights, offsets - offsets.T)


def _fit_growing(rows: NDArray, labels: NDArray, kernel: Kernel, cost: float) -> _Machine:
    """Two classes. Rows beyond the margin do not change the solution, so only those near it enter the kernel.

    Where more than WORKING_ROWS are near, a random part of the data takes the place of the whole.
    """
    ranks = shuffled_ranks(labels, 0)
    turns, signs = ranks / np.bincount(labels)[labels], 1 - 2 * labels
    working, reach = ranks < FIRST_ROWS, 1.0
    for _ in range(ROUNDS):
        chosen = np.flatnonzero(working)
        machine = _fit_whole(rows[chosen], labels[chosen], kernel, cost)
        support = chosen[machine.support]
        weights, offset = as_float32(machine.weights.sum(axis=1) * signs[support], machine.offsets[0, 1:])
        margins = signs * Linear(weights, offset, replace(kernel, landmarks=rows[support])).in_tiles(rows)
        wanting = np.flatnonzero(~working & (margins < ENTERING_MARGIN) & (turns < reach))
        if len(wanting) <= len(support) // SUPPORT_A_MISFIT:
            break
        working &= margins < KEPT_MARGIN
        working[support] = True
        # An early machine is unsure of many rows that the final one is sure of, so the worst come in first.
        working[wanting[np.argsort(margins[wanting])[: len(support) + 2 * FIRST_ROWS]]] = True
        if working.sum() > WORKING_ROWS:
            working = (working | (margins < 1)) & (turns < reach)
            reach = np.sort(turns[working])[3 * WORKING_ROWS // 4]
            working = (working & (turns < reach)) | (ranks == 0)
    return machine._replace(support=support)
