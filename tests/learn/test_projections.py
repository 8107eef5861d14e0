import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition, discriminant_analysis, feature_selection
from sklearn.neighbors import NearestCentroid

from imshard.errors import UsageError
from imshard.learn import PCA, FactorAnalysis, FisherLDA, FisherSelector, VarianceSelector


@pytest.mark.parametrize("solver", ["covariance", "randomized"])
@pytest.mark.parametrize(("count", "whiten"), [(5, False), (5, True), (0.9, False), (None, True)])
def test_pca_matches_scikit_learn(blobs, small_blocks, solver, count, whiten):
    X = blobs(450, 30, 8)[0] + 100
    found = PCA(count, whiten=whiten, svd_solver=solver).fit(X)
    expected = decomposition.PCA(count, whiten=whiten, svd_solver="full").fit(X)
    for name in ("components_", "explained_variance_ratio_", "singular_values_", "noise_variance_"):
        assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-6)
    coordinates = expected.transform(X)
    assert_allclose(found.transform(X), coordinates, atol=1e-5)
    assert_allclose(found.inverse_transform(coordinates), expected.inverse_transform(coordinates), atol=1e-5)


def test_very_wide_pca_grows_until_the_variance_target_is_met():
    random = np.random.default_rng(0)
    X = (random.standard_normal((150, 100)) @ random.standard_normal((100, 5000))).astype(np.float32)
    ratios = PCA(0.99).fit(X).explained_variance_ratio_
    assert ratios[:-1].sum() <= 0.99 < ratios.sum()


def test_whitening_leaves_axes_without_variance_alone(blobs):
    X = np.repeat(blobs(100, 2, 2)[0], 2, axis=1).astype(np.float32)
    assert_allclose(PCA(4, whiten=True).fit_transform(X).std(axis=0, ddof=1), [1, 1, 0, 0], atol=1e-3)


def test_factor_analysis_matches_scikit_learn(small_blocks):
    random = np.random.default_rng(0)
    X = random.standard_normal((900, 2)) @ random.standard_normal((2, 9))
    X += random.standard_normal(X.shape) * np.linspace(0.4, 1.5, 9)
    found = FactorAnalysis(2, tol=1e-9).fit(X)
    expected = decomposition.FactorAnalysis(2, tol=1e-9, svd_method="lapack").fit(X)
    assert_allclose(found.noise_variance_, expected.noise_variance_, atol=1e-3)
    assert_allclose(np.abs(found.transform(X)), np.abs(expected.transform(X)), atol=1e-2)
    assert found.log_likelihood_ == pytest.approx(expected.loglike_[-1])


def test_lda_without_shrinkage_matches_scikit_learn(blobs, small_blocks):
    X, y = blobs(500, 7, 4, gap=1)
    found = FisherLDA(shrinkage=0).fit(X, y)
    expected = discriminant_analysis.LinearDiscriminantAnalysis().fit(X, y)
    assert_allclose(found.explained_variance_ratio_, expected.explained_variance_ratio_)
    assert_allclose(np.abs(found.transform(X)), np.abs(expected.transform(X)), rtol=0.005)


def test_shrinkage_rescues_lda_with_fewer_rows_than_columns(blobs):
    X, y = blobs(560, 64, 4, gap=0.4)

    def accuracy(shrinkage):
        coordinates = FisherLDA(shrinkage=shrinkage).fit(X[:60], y[:60]).transform(X)
        return NearestCentroid().fit(coordinates[:60], y[:60]).score(coordinates[60:], y[60:])

    assert accuracy("auto") > max(0.9, accuracy(0) + 0.05)


@pytest.mark.parametrize("model", [FisherLDA(), FisherSelector()], ids=repr)
def test_bad_labels_are_explained(blobs, model):
    X, y = blobs(20, 3, 2)
    with pytest.raises(UsageError, match="one class"):
        model.fit(X, np.zeros(20))
    with pytest.raises(UsageError, match=r"20 rows.*\(19,\)"):
        model.fit(X, y[1:])


def test_variance_selection_drops_constant_columns(blobs, small_blocks):
    X = blobs(350, 6, 2)[0]
    X[:, 2] = 0.1
    assert_array_equal(VarianceSelector().fit_transform(X), np.delete(X, 2, axis=1))
    expected = feature_selection.VarianceThreshold(2).fit(X)
    assert_array_equal(VarianceSelector(threshold=2).fit(X).get_support(), expected.get_support())


def test_fisher_scores_are_proportional_to_anova(blobs, small_blocks):
    X, y = blobs(350, 9, 3, gap=1)
    found, expected = FisherSelector(4).fit(X, y), feature_selection.SelectKBest(k=4).fit(X, y)
    assert_allclose(found.scores_ * (350 - 3) / (3 - 1), expected.scores_)
    assert_array_equal(found.transform(X), expected.transform(X))
