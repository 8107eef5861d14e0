import numpy as np
import pytest
from numpy.testing import assert_allclose

from imshard.learn.statistics import axes_of_few, class_scatter, exact_axes, principal_axes, scatter


@pytest.mark.parametrize(("dtype", "offset"), [(np.float16, 0), (np.float32, 1e4), (np.float64, 1e9)])
def test_scatter_is_accurate_far_from_zero(blobs, small_blocks, dtype, offset):
    X, labels = blobs(730, 37, 3)
    X = (X[np.argsort(labels)] + offset).astype(dtype)
    found = scatter(X)
    assert found.count == 730
    assert_allclose(found.mean, X.mean(axis=0, dtype=np.float64), rtol=1e-12)
    assert_allclose(found.covariance, np.cov(X.astype(np.float64).T), atol=1e-4)


@pytest.mark.parametrize("spread", ["diagonal", "pooled", "full"])
def test_class_scatter_matches_numpy_on_sorted_and_unlabelled_rows(blobs, small_blocks, spread):
    X, labels = blobs(800, 4, 4)
    X, labels = X[np.argsort(labels)] + 1e6, np.sort(labels) - 1
    found = class_scatter(X, labels, spread=spread)
    full = np.array([200 * np.cov(X[labels == label].T, bias=True) for label in range(3)])
    expected = {"full": full, "pooled": full.sum(axis=0), "diagonal": np.diagonal(full, axis1=1, axis2=2)}
    assert found.counts.tolist() == [200] * 3
    assert_allclose(found.means, [X[labels == label].mean(axis=0) for label in range(3)])
    assert_allclose(found.squares, expected[spread], atol=1e-5)


@pytest.mark.parametrize("rank", [0, 5, 700])
def test_few_axes_of_a_wide_matrix_match_the_exact_ones(rank):
    factors = np.random.default_rng(0).standard_normal((700, rank)) / np.arange(1, rank + 1) ** 0.6
    covariance = factors @ factors.T
    variances, axes = principal_axes(covariance, 20, seed=0)
    exact_variances, exact = exact_axes(covariance, 20)
    assert_allclose(axes @ axes.T, np.eye(20), atol=1e-9)
    assert_allclose(variances, exact_variances, rtol=1e-3, atol=1e-6)
    assert_allclose(axes[: min(rank, 10)], exact[: min(rank, 10)], atol=1e-3)


def test_a_few_wide_rows_give_the_axes_of_their_scatter():
    rows = np.random.default_rng(0).normal(size=(12, 50))
    for found, wanted in zip(axes_of_few(rows, 8), principal_axes(rows.T @ rows, 8, seed=0), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-10)
