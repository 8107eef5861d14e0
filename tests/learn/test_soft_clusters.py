import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from sklearn import mixture
from sklearn.metrics import adjusted_rand_score

from imshard.learn import FuzzyCMeans, GaussianMixture, SelfOrganizingMap, label_agreement


@pytest.mark.parametrize("m", [1.1, 2, 3])
def test_fuzzy_c_means_follows_bezdeks_equations(blobs, small_blocks, m):
    X = blobs(450, 4, 3, gap=2)[0]
    centres = X[:3] + 0.5
    model = FuzzyCMeans(3, m=m, init=centres, max_iter=6, tol=0).fit(X)

    def memberships(centres):
        closeness = cdist(X, centres) ** (-2 / (m - 1))
        return closeness / closeness.sum(axis=1, keepdims=True)

    for _ in range(6):
        weights = memberships(centres) ** m
        centres = weights.T @ X / weights.sum(axis=0)[:, None]
    assert_allclose(model.cluster_centers_, centres)
    assert_allclose(model.predict_proba(X), memberships(centres), atol=1e-9)
    assert_array_equal(model.labels_, memberships(centres).argmax(axis=1))


def test_a_row_on_a_centre_belongs_to_it_wholly(blobs):
    model = FuzzyCMeans(3, m=1.01).fit(blobs(90, 4, 3)[0].astype(np.float32))
    assert_allclose(model.predict_proba(model.cluster_centers_), np.eye(3), atol=1e-6)


def test_too_much_fuzziness_is_reported(caplog):
    FuzzyCMeans(4, m=2).fit(np.random.default_rng(0).standard_normal((300, 64)))
    assert "belongs equally" in caplog.text


def test_by_default_fuzziness_falls_from_two_only_as_far_as_the_dimensions_need(blobs, caplog):
    X, y = blobs(600, 128, 6, gap=0.5)
    model = FuzzyCMeans(6).fit(X)
    assert model.m_ < 1.5 and label_agreement(y, model.labels_).purity > 0.8 and not caplog.text
    assert FuzzyCMeans(3).fit(blobs(600, 3, 3)[0]).m_ == 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 2e-3)])
@pytest.mark.parametrize(("kind", "width"), [("diag", 5), ("full", 5), ("full", 70)])
def test_mixtures_take_scikit_learns_steps(blobs, small_blocks, kind, width, dtype, tolerance):
    X = blobs(900, width, 3, gap=2 / np.sqrt(width))[0] + 10
    means = np.array([X[part::3].mean(axis=0) + 0.2 * (X[part] - 10) for part in range(3)])
    labels = cdist(X, means).argmin(axis=1)
    groups = [X[labels == label] for label in range(3)]
    covariances = np.array([np.cov(group.T, bias=True) + 1e-6 * np.eye(width) for group in groups])
    expected = mixture.GaussianMixture(
        3,
        covariance_type=kind,
        max_iter=5,
        tol=0,
        weights_init=np.bincount(labels) / len(X),
        means_init=[group.mean(axis=0) for group in groups],
        precisions_init=np.linalg.inv(covariances) if kind == "full" else 1 / np.einsum("kii->ki", covariances),
    ).fit(X)
    rows = X.astype(dtype)
    found = GaussianMixture(3, covariance_type=kind, max_iter=5, tol=0, means_init=means).fit(rows)
    for name in ("weights_", "means_", "covariances_", "lower_bound_"):
        assert_allclose(getattr(found, name), getattr(expected, name), atol=tolerance)
    assert_allclose(found.predict_proba(rows), expected.predict_proba(X), atol=tolerance)
    assert_allclose(found.score_samples(rows), expected.score_samples(X), rtol=tolerance)
    assert found.bic(rows) == pytest.approx(expected.bic(X), rel=tolerance)


@pytest.mark.parametrize("kind", ["diag", "full"])
def test_tight_distant_groups_keep_their_variances_in_float32(blobs, kind):
    X, labels = blobs(3000, 3, 3, gap=3000)
    model = GaussianMixture(3, covariance_type=kind)
    assert adjusted_rand_score(labels, model.fit_predict(X.astype(np.float32))) == 1
    variances = model.covariances_ if kind == "diag" else np.einsum("kii->ki", model.covariances_)
    assert_allclose(variances, [np.linspace(1, 0.5, 3) ** 2] * 3, rtol=0.15)
    assert model.converged_


@pytest.mark.parametrize("scale", [1, 255])
def test_full_covariances_survive_fewer_rows_than_columns(blobs, scale):
    X = (scale * blobs(60, 80, 3)[0]).astype(np.float32)
    assert np.isfinite(GaussianMixture(3).fit(X).score(X))


def test_a_map_epoch_is_a_neighbourhood_weighted_mean():
    X = np.random.default_rng(0).uniform(size=(400, 2)) * [2, 1]
    centres = SelfOrganizingMap(2, 2, n_epochs=60).fit(X).cluster_centers_
    places = np.indices((2, 2)).reshape(2, -1).T
    weights = np.exp(-cdist(places, places[cdist(X, centres).argmin(axis=1)], "sqeuclidean") / (2 * 0.7**2))
    assert_allclose(centres, weights @ X / weights.sum(axis=1, keepdims=True))


def test_the_map_unfolds_a_bent_sheet(small_blocks):
    sheet = np.random.default_rng(0).uniform(-1, 1, (1500, 2)) * [2, 1]
    X = np.column_stack([np.sin(sheet[:, 0]), sheet[:, 1], np.cos(sheet[:, 0])])
    model = SelfOrganizingMap(6, 12).fit(X)
    places = model.transform(X)
    assert_array_equal(places @ [12, 1], model.predict(X))
    assert len(np.unique(places, axis=0)) == 72
    assert np.corrcoef(pdist(places[:300]), pdist(sheet[:300]))[0, 1] > 0.95
