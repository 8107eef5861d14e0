import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.neighbors import KernelDensity, NearestNeighbors

from imshard.learn import OutlierDetector
from imshard.learn.outliers import neighbour_scores, parzen_scores

each_method = pytest.mark.parametrize("method", ["neighbours", "parzen", "mixture"])


def test_neighbour_scores_leave_a_row_out_of_its_own_neighbours(blobs):
    X = blobs(300, 6, 3)[0]
    search = NearestNeighbors(n_neighbors=4).fit(X[:200])
    expected = np.vstack([search.kneighbors()[0], search.kneighbors(X[200:])[0]]).mean(axis=1)
    assert_allclose(neighbour_scores(X, X[:200], neighbours=4), expected)


def test_parzen_scores_match_kernel_density(blobs):
    X = blobs(300, 4, 3)[0]
    expected = -KernelDensity(bandwidth=0.8).fit(X[:200]).score_samples(X[200:]) - 2 * np.log(2 * np.pi * 0.8**2)
    assert_allclose(parzen_scores(X[200:], X[:200], bandwidth=0.8), expected)


@each_method
def test_planted_outliers_score_lowest(blobs, method):
    X = blobs(1000, 16, 4)[0].astype(np.float32)
    X[:5] = 12 * np.random.default_rng(1).standard_normal((5, 16))
    model = OutlierDetector(method, contamination=0.005).fit(X)
    assert np.flatnonzero(model.predict(X) == -1).tolist() == [0, 1, 2, 3, 4]


@each_method
@pytest.mark.parametrize("X", [np.eye(1), np.eye(2), np.ones((300, 3))])
def test_tiny_and_uniform_collections_score_finitely(method, X):
    assert np.isfinite(OutlierDetector(method).fit(X).score_samples(X)).all()
