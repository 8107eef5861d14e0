"""What holds for every estimator."""

import json
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from imshard import learn
from imshard.errors import UsageError

ESTIMATORS = [
    learn.PCA(2),
    learn.PCA(2, whiten=True, svd_solver="randomized"),
    learn.FactorAnalysis(1, max_iter=20),
    learn.FisherLDA(),
    learn.VarianceSelector(1),
    learn.FisherSelector(1),
    learn.KMeans(3),
    learn.KMeans(3, batch_size=32),
    learn.FuzzyCMeans(3),
    learn.SelfOrganizingMap(3, 2, n_epochs=3),
    learn.GaussianMixture(2, max_iter=5),
    learn.GaussianMixture(2, max_iter=5, covariance_type="diag"),
    learn.OutlierDetector("neighbours"),
    learn.OutlierDetector("parzen"),
    learn.OutlierDetector("mixture"),
    learn.GaussianBayes(),
    learn.GaussianBayes("full"),
    learn.NaiveBayes(),
    learn.LeastSquares(n_landmarks=30),
    learn.NearestNeighbours(),
    learn.ParzenWindows(),
    learn.SVM(),
    learn.SVM("linear", loss="logistic", max_iter=10),
    learn.MultilayerPerceptron([16], n_epochs=5),
    learn.RandomForest(3),
    learn.Ensemble(["gaussian"]),
]
METHODS = ("transform", "predict", "predict_proba", "score_samples")


@pytest.fixture(params=ESTIMATORS, ids=repr)
def estimator(request):
    return clone(request.param)


def outputs(model, X):
    return {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}


def test_every_public_estimator_is_listed_here():
    public = [getattr(learn, name) for name in learn.__all__]
    # The tree reads bits, which these real-valued rows do not suit. Its own file checks the contract.
    kinds = {kind for kind in public if isinstance(kind, type) and issubclass(kind, learn.Estimator)}
    assert kinds - {learn.Estimator, learn.GlyphTree} == {type(each) for each in ESTIMATORS}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_passes_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert not {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}


@pytest.mark.parametrize("kind", ["dask", "zarr"])
def test_lazy_arrays_give_the_same_model_and_lazy_results(estimator, blobs, small_blocks, kind):
    X, y = blobs(500, 6, 3)
    lazy = da.from_array(X, chunks=(70, 4)) if kind == "dask" else zarr.array(X, chunks=(130, 4))
    expected = outputs(clone(estimator).fit(X, y), X)
    for name, found in outputs(estimator.fit(lazy, y), lazy).items():
        assert isinstance(found, da.Array)
        assert (found.shape, found.dtype) == (expected[name].shape, expected[name].dtype)
        np.testing.assert_allclose(found.compute(scheduler="sync"), expected[name], atol=1e-6)


def test_survives_a_file_of_plain_arrays(estimator, blobs, tmp_path):
    X, y = blobs(200, 5, 3)
    arrays = estimator.fit(X, np.array(["a", "b", "007"])[y]).to_arrays()
    assert all(array.dtype.kind in "biuf" and array.ndim for array in arrays.values())
    np.savez(tmp_path / "model.npz", **arrays)
    with np.load(tmp_path / "model.npz", allow_pickle=False) as saved:
        restored = learn.Estimator.from_arrays(saved)
    assert type(restored) is type(estimator)
    assert restored.get_params() == estimator.get_params()
    np.testing.assert_equal(outputs(restored, X), outputs(estimator, X))
    np.testing.assert_equal(getattr(restored, "classes_", None), getattr(estimator, "classes_", None))


def test_arrays_of_another_model_are_refused(blobs):
    arrays = learn.PCA(2).fit(blobs(20, 3, 2)[0]).to_arrays()
    with pytest.raises(UsageError, match="hold a PCA, which is not a KMeans"):
        learn.KMeans.from_arrays(arrays)
    with pytest.raises(UsageError, match="not a saved estimator"):
        learn.PCA.from_arrays({})


def test_bad_rows_are_named(estimator, blobs, small_blocks):
    X, y = blobs(300, 4, 3)
    with pytest.raises(UsageError, match="0 sample"):
        estimator.fit(X[:0], y[:0])
    for wrong in (X[:, :3], da.from_array(X[:, :3])):
        with pytest.raises(UsageError, match=r"3 features, but .* 4"):
            outputs(estimator.fit(X, y), wrong)
    X[217, 1] = np.nan
    with pytest.raises(UsageError, match="Row 217 contains NaN"):
        estimator.fit(X, y)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_repeated_rows_and_constant_columns_give_finite_results(estimator, dtype):
    X = np.tile(np.array([[1, 7, 0], [200, 7, 0]], dtype), (20, 1))
    for found in outputs(estimator.fit(X, np.arange(40) % 2), X).values():
        assert np.isfinite(found).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (learn.KMeans(11), "11 clusters from n_samples=10"),
        (learn.KMeans(0), "n_clusters must be a whole number of at least 1, not 0"),
        (learn.KMeans(2, init="random"), "init must be"),
        (learn.KMeans(2, init=np.zeros((2, 5))), r"shape \(2, 5\), but \(2, 3\)"),
        (learn.KMeans(2, init=np.full((2, 3), np.nan)), "starting centres contain NaN"),
        (learn.FuzzyCMeans(11), "11 clusters"),
        (learn.FuzzyCMeans(2, m=1), "m must be a number above 1"),
        (learn.GaussianMixture(11), "11 clusters"),
        (learn.GaussianMixture(10, reg_covar=0), "Raise reg_covar"),
        (learn.GaussianMixture(covariance_type="tied"), "'diag' or 'full', not 'tied'"),
        (learn.PCA(4), "n_components=4 is more than the 3"),
        (learn.PCA(1.5), "n_components must be"),
        (learn.FisherLDA(2), "2 classes"),
        (learn.VarianceSelector(4), "k=4"),
        (learn.VarianceSelector(threshold=1e9), "No column scores above"),
    ],
    ids=repr,
)
def test_impossible_settings_are_explained(model, message, blobs):
    with pytest.raises(UsageError, match=message):
        model.fit(*blobs(10, 3, 2))


def test_plain_functions_load_no_heavy_library():
    script = (
        "import sys, numpy\n"
        "from imshard.learn import cluster_ids, criteria, fuzzy, gaussians, kohonen, lloyd, outliers\n"
        "lloyd.fit_centres(numpy.eye(20), 3, seed=0)\n"
        "print([name for name in ('sklearn', 'scipy', 'numba', 'dask') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_arrays_with_a_flat_outline_are_restored():
    """Released stores hold their soft clusters and outlier detectors in this form."""
    outline = {
        "estimator": "FuzzyCMeans",
        "values": {"n_clusters": 2, "m_": 2.0, "n_features_in_": 2},
        "texts": {"names_": {"items": ["a", "b"], "dtype": "<U1"}},
    }
    arrays = {"settings": np.frombuffer(json.dumps(outline).encode(), np.uint8), "cluster_centers_": np.eye(2)}
    model = learn.Estimator.from_arrays(arrays)
    assert (model.n_clusters, model.names_.tolist()) == (2, ["a", "b"])
    assert model.predict([[0.0, 1.0], [1.0, 0.0]]).tolist() == [1, 0]
