"""Means and scatter in one pass, over all rows or class by class, and the principal axes that follow.

Each block is centred on its own mean before it is squared, and blocks are merged by the pairwise update
of Chan, Golub and LeVeque, so a large mean costs no accuracy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.learn.assign import sum_by_label
from imshard.learn.blocks import as_blocks, map_reduce
from imshard.learn.spans import Block
from imshard.neighbours.rows import unit_rows

Spread = Literal["diagonal", "pooled", "full"]
Transform = Callable[[NDArray], NDArray]

EXACT_WIDTH = 640
POWER_STEPS = 7


@dataclass(frozen=True)
class Scatter:
    """`mean` (width,) and `matrix` (width, width), the sum of outer products of the centred rows, in float64."""

    count: int
    mean: NDArray[np.float64]
    matrix: NDArray[np.float64]

    @property
    def covariance(self) -> NDArray[np.float64]:
        return self.matrix / max(self.count - 1, 1)


@dataclass(frozen=True)
class ClassScatter:
    """`counts` (classes,), `means` (classes, width), and the sums of squares about those means, in float64.

    `squares` is (classes, width) if diagonal, (width, width) if pooled, and (classes, width, width) if full.
    """

    counts: NDArray[np.int64]
    means: NDArray[np.float64]
    squares: NDArray[np.float64]

    @property
    def mean(self) -> NDArray[np.float64]:
        return self.counts @ self.means / self.counts.sum()


def scatter(rows: Any) -> Scatter:
    """The count, mean and scatter matrix of anything that `as_blocks` takes."""
    total = map_reduce(as_blocks(rows), _block_scatter, combine=_merge_scatter)
    return Scatter(total.count, total.mean, total.matrix.astype(np.float64, copy=False))


def _block_scatter(block: Block) -> Scatter:
    mean = block.rows.mean(axis=0, dtype=np.float64)
    centred = block.rows - mean.astype(block.rows.dtype)
    # NumPy sees the transpose and computes one triangle. The result widens to float64 as it is merged.
    return Scatter(len(centred), mean, centred.T @ centred)


def _merge_scatter(first: Scatter, second: Scatter) -> Scatter:
    count = first.count + second.count
    gap = second.mean - first.mean
    scaled = gap * np.sqrt(first.count * second.count / count)
    matrix = np.empty(first.matrix.shape)
    for start in range(0, len(gap), 16):  # In strips, so that a wide matrix crosses the memory bus once.
        strip = slice(start, start + 16)
        np.multiply.outer(scaled[strip], scaled, out=matrix[strip])
        matrix[strip] += first.matrix[strip]
        matrix[strip] += second.matrix[strip]
    return Scatter(count, first.mean + gap * (second.count / count), matrix)


def class_scatter(
    rows: Any,
    labels: NDArray | None = None,
    *,
    spread: Spread = "diagonal",
    classes: int | None = None,
    transform: Transform | None = None,
) -> ClassScatter:
    """Statistics of each class. `labels` (n,) counts classes from 0, and -1 leaves a row out; None is one class.

    Give `classes` if the last ones may have no rows. `transform` maps rows to the features to take statistics of.
    """
    blocks = as_blocks(rows)
    if labels is not None and labels.shape != (len(blocks),):
        raise UsageError(f"There are {len(blocks)} rows, but the labels have shape {labels.shape}.")
    classes = classes or (1 if labels is None else int(labels.max()) + 1)
    if classes < 1:
        raise UsageError("No row has a label.")
    merge = partial(_merge_classes, spread)
    return map_reduce(blocks, _block_classes, labels, classes, spread, transform, combine=merge)


def _block_classes(
    block: Block, all_labels: NDArray | None, classes: int, spread: Spread, transform: Transform | None
) -> ClassScatter:
    rows = block.rows
    labels = np.zeros(len(rows), np.int32) if all_labels is None else all_labels[block.positions]
    if labels.min() < 0:
        rows, labels = rows[labels >= 0], labels[labels >= 0]
    rows = transform(rows) if transform else rows
    counts, sums = sum_by_label(rows, labels, classes)
    means = sums / np.maximum(counts, 1)[:, None]
    centred = rows - means.astype(rows.dtype)[labels]
    if spread == "diagonal":
        squares = sum_by_label(np.square(centred, out=centred), labels, classes)[1]
    elif spread == "pooled":
        squares = (centred.T @ centred).astype(np.float64)
    else:
        members = (centred[labels == label] for label in range(classes))
        squares = np.array([each.T @ each for each in members], dtype=np.float64)
    return ClassScatter(counts, means, squares)


def _merge_classes(spread: Spread, first: ClassScatter, second: ClassScatter) -> ClassScatter:
    counts = first.counts + second.counts
    share = (second.counts / np.maximum(counts, 1))[:, None]
    gaps = second.means - first.means
    scaled = gaps * np.sqrt(first.counts[:, None] * share)
    between = {"diagonal": "ci,ci->ci", "pooled": "ci,cj->ij", "full": "ci,cj->cij"}[spread]
    squares = first.squares + second.squares + np.einsum(between, scaled, scaled, optimize=spread == "pooled")
    return ClassScatter(counts, first.means + gaps * share, squares)


def principal_axes(covariance: NDArray, count: int, *, seed: int | None) -> tuple[NDArray, NDArray]:
    """The `count` largest variances, descending, and their unit axes (count, width), in float64.

    A few axes of a wide matrix come from subspace iteration, which is several times quicker than `exact_axes`
    and may mix the last of them with their near equals.
    """
    width = len(covariance)
    if not 0 <= count <= width:
        raise UsageError(f"Cannot find {count} principal axes in {width} dimensions.")
    if not _few_of_many(count, width):
        return exact_axes(covariance, count)
    single = (covariance / (np.trace(covariance) or 1.0)).astype(np.float32)
    basis = leading_subspace(
        lambda basis: single @ basis.astype(np.float32), width, count + max(count // 2, 32), POWER_STEPS, seed=seed
    )
    return axes_within(basis, covariance @ basis, count)


def axes_of_few(centred: NDArray[np.float64], count: int) -> tuple[NDArray, NDArray]:
    """`principal_axes` of `centred.T @ centred` from the products of the rows, when they are fewer than the columns.

    An axis of no variance is zero or noise.
    """
    variances, mixes = exact_axes(centred @ centred.T, count)
    return variances, fix_signs(unit_rows(mixes @ centred, dtype=np.float64))


def _few_of_many(count: int, width: int) -> bool:
    return width > EXACT_WIDTH and 0 < count <= width // 4


def exact_axes(covariance: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """`principal_axes` to full precision."""
    width = len(covariance)
    if _few_of_many(count, width):
        from scipy.linalg import eigh

        variances, axes = eigh(covariance, subset_by_index=(width - count, width - 1), check_finite=False)
    else:
        variances, axes = np.linalg.eigh(covariance)
    return np.maximum(variances[::-1][:count], 0), fix_signs(axes.T[::-1][:count])


def leading_subspace(
    multiply: Callable[[NDArray], NDArray], width: int, size: int, steps: int, *, seed: int | None
) -> NDArray:
    """An orthonormal basis (width, size) near the top eigenvectors of the symmetric matrix that `multiply` applies."""
    basis = np.random.default_rng(seed).standard_normal((width, size))
    for _ in range(steps - 1):
        basis = multiply(basis).astype(np.float64)
        # Between steps the columns need only stay apart. Cholesky does that at a fraction of QR's cost,
        # and the small shift lets it through when the matrix has low rank.
        gram = basis.T @ basis
        gram[np.diag_indices(size)] += 1e-13 * np.trace(gram) or 1.0
        basis = basis @ np.linalg.inv(np.linalg.cholesky(gram)).T
    return np.linalg.qr(multiply(basis).astype(np.float64))[0]


def axes_within(basis: NDArray, product: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """The best `count` variances and axes inside an orthonormal `basis`, given the covariance times that basis."""
    variances, rotation = exact_axes(basis.T @ product, count)
    return variances, fix_signs(rotation @ basis.T)


def fix_signs(axes: NDArray) -> NDArray:
    """Turn each row so that its entry of largest magnitude is positive, as scikit-learn does."""
    largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1)
    return np.ascontiguousarray(np.where(largest < 0, -axes, axes))
