"""Each classifier against scikit-learn's, or against a known answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import discriminant_analysis, kernel_ridge, linear_model, naive_bayes, neighbors, svm
from sklearn.datasets import make_circles

from imshard import learn
from imshard.errors import UsageError
from imshard.learn.supervised import examples as examples_module, svm as svm_module
from imshard.learn.supervised.descent import gradients
from imshard.learn.supervised.losses import logistic
from imshard.learn.supervised.members import MEMBERS
from imshard.learn.supervised.scorers import Linear, Network


@pytest.fixture
def overlapping(blobs, small_blocks):
    """Classes of unequal size that overlap, sorted by class and spread over several blocks."""
    X, y = blobs(900, 5, 4, gap=1.0)
    y = np.minimum(y, 2)
    order = np.argsort(y)
    return X[order] + 3, y[order]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (learn.GaussianBayes(prior=0), discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr")),
        (learn.GaussianBayes("full", prior=0), discriminant_analysis.QuadraticDiscriminantAnalysis()),
        (learn.NaiveBayes(prior=0), naive_bayes.GaussianNB()),
        (learn.NaiveBayes("multinomial"), naive_bayes.MultinomialNB()),
        (learn.NaiveBayes("bernoulli", threshold=3), naive_bayes.BernoulliNB(binarize=3)),
    ],
    ids=repr,
)
def test_bayes_classifiers_give_scikit_learns_probabilities(ours, theirs, overlapping):
    X, y = np.abs(overlapping[0]), overlapping[1]
    assert_allclose(ours.fit(X, y).predict_proba(X), theirs.fit(X, y).predict_proba(X), atol=5e-3)


@pytest.mark.parametrize("covariance", ["pooled", "full"])
def test_the_prior_rescues_classes_with_fewer_examples_than_dimensions(covariance, blobs):
    X, y = blobs(600, 40, 8, gap=0.6)
    few = np.concatenate([np.flatnonzero(y == label)[:5] for label in range(8)])
    likeliest, posterior = (learn.GaussianBayes(covariance, prior=n).fit(X[few], y[few]).score(X, y) for n in (0, 1))
    assert posterior > max(likeliest, 0.9)


def test_linear_least_squares_is_ridge_regression(overlapping):
    X, y = overlapping
    ours = learn.LeastSquares("linear", alpha=5, sharpness=1).fit(X, y)
    theirs = linear_model.Ridge(5 * X.var(axis=0).sum()).fit(X, np.eye(3)[y])
    assert_allclose(ours.decision_function(X), theirs.predict(X), atol=1e-4)


@pytest.mark.parametrize(("landmarks", "tolerance"), [(900, 1e-4), (300, 0.05)])
def test_kernel_least_squares_is_kernel_ridge_regression(overlapping, landmarks, tolerance):
    X, y = overlapping
    targets = np.eye(3)[y]
    theirs = kernel_ridge.KernelRidge(1, kernel="rbf", gamma=0.5 / X.var(axis=0).sum()).fit(
        X, targets - targets.mean(0)
    )
    found = learn.LeastSquares(alpha=1, n_landmarks=landmarks).fit(X, y).decision_function(X)
    assert_allclose(found, theirs.predict(X) + targets.mean(0), atol=tolerance)


@pytest.mark.parametrize("kernel", ["linear", "polynomial", "rbf"])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_exact_svm_has_libsvms_margins(overlapping, kernel, classes):
    X, y = overlapping[0] - overlapping[0].mean(axis=0), np.minimum(overlapping[1], classes - 1)
    options = {"gamma": 1 / X.var(axis=0).sum(), "coef0": 1, "decision_function_shape": "ovo"}
    cost = options["gamma"] if kernel == "linear" else 1  # LIBSVM's linear kernel has no gamma.
    duels = svm.SVC(C=cost, kernel=kernel.removesuffix("nomial"), **options).fit(X, y).decision_function(X)
    found = learn.SVM(kernel, C=1).fit(X, y).decision_function(X)
    if classes == 2:
        assert_allclose(found / 2, duels, atol=0.1)
    else:
        assert_allclose(found[:, 0], duels[:, :2].min(axis=1), rtol=0.02, atol=0.1)
        assert_allclose(found[:, 2], (-duels[:, 1:]).min(axis=1), rtol=0.02, atol=0.1)


@pytest.mark.parametrize(("room", "agreement"), [(800, 0.99), (100, 0.88)])
def test_pairs_grown_from_a_few_rows_reach_the_whole_solution(overlapping, monkeypatch, room, agreement):
    X, y = overlapping
    whole = learn.SVM().fit(X, y).predict(X)
    monkeypatch.setattr(svm_module, "WORKING_ROWS", room)
    monkeypatch.setattr(svm_module, "FIRST_ROWS", 20)
    assert (learn.SVM().fit(X, y).predict(X) == whole).mean() >= agreement


def test_the_distributed_solver_finds_logistic_regression(overlapping):
    X, y = overlapping
    ours = learn.SVM("linear", loss="logistic", C=2).fit(X, y).decision_function(X)
    theirs = linear_model.LogisticRegression(C=2 / X.var(axis=0).sum()).fit(X, y).decision_function(X)
    assert_allclose(ours - ours[:, :1], theirs - theirs[:, :1], atol=0.1)


def test_the_distributed_solver_finds_the_linear_svm(overlapping):
    X, y = overlapping
    ours = learn.SVM("linear", solver="distributed", C=2).fit(X, y).decision_function(X)
    theirs = svm.LinearSVC(C=2 / X.var(axis=0).sum(), intercept_scaling=100, tol=1e-8).fit(X, y).decision_function(X)
    assert_allclose(ours, theirs, atol=0.05)


def test_the_perceptron_separates_what_a_heavily_penalised_hinge_does_not():
    X = np.random.default_rng(0).uniform(size=(300, 2))
    y = X @ [1, 2] > 2.3
    hinge, perceptron = (
        learn.SVM("linear", C=0.01, loss=loss, solver="distributed").fit(X, y).score(X, y)
        for loss in ("hinge", "perceptron")
    )
    assert perceptron > 0.99 > hinge


def test_nearest_neighbours_agree_with_brute_force(overlapping):
    X, y = overlapping
    theirs = neighbors.KNeighborsClassifier(1).fit(X[::2], y[::2]).predict(X[1::2])
    assert (learn.NearestNeighbours(1).fit(X[::2], y[::2]).predict(X[1::2]) == theirs).mean() > 0.96


def test_neighbours_search_an_approximate_index_that_survives_saving(blobs):
    X, y = blobs(9000, 15, 3)
    model = learn.Estimator.from_arrays(learn.ParzenWindows().fit(X, y).to_arrays())
    assert "tuning" in model.scorer_.index and model.score(X[:200] + 0.1, y[:200]) == 1


@pytest.mark.parametrize(
    "model",
    [
        learn.GaussianBayes("full"),
        learn.LeastSquares("polynomial"),
        learn.SVM("polynomial"),
        learn.SVM(solver="distributed", n_landmarks=40),
        learn.SVM(loss="logistic", n_landmarks=40),
        learn.SVM(loss="perceptron", n_landmarks=40),
        learn.ParzenWindows(),
        learn.MultilayerPerceptron((32, 16), noise=0.1, n_epochs=30),
        learn.RandomForest(20),
    ],
    ids=repr,
)
def test_curved_boundaries_are_learned_at_any_scale(model):
    X, y = make_circles(1200, noise=0.08, factor=0.4, random_state=0)
    for scaled in (X.astype(np.float32) * 1e-3, X.astype(np.float32) * 1e3 + 1e4):
        assert model.fit(scaled[:800], y[:800]).score(scaled[800:], y[800:]) > 0.97


def test_back_propagation_gives_the_numerical_gradient():
    random = np.random.default_rng(0)
    layers = [Linear(random.normal(size=shape), random.normal(size=shape[1])) for shape in ((3, 5), (5, 4), (4, 3))]
    rows, labels = random.normal(size=(7, 3)), random.integers(3, size=7)
    values = [array for layer in layers for array in (layer.weights, layer.offsets)]
    for value, slope in zip(values, gradients(layers, rows, labels), strict=True):
        direction, before = random.normal(size=value.shape), logistic(Network(layers)(rows), labels)[0]
        value += 1e-7 * direction
        change = (logistic(Network(layers)(rows), labels)[0] - before) / 1e-7 / len(rows)
        assert change == pytest.approx(np.vdot(slope, direction), abs=1e-3)


def test_a_network_stops_before_it_learns_noise_by_heart():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1000, 40)), random.integers(2, size=1000)
    options = {"hidden": (64,), "noise": 0, "n_epochs": 60}
    assert learn.MultilayerPerceptron(**options).fit(X[:999], y[:999]).score(X, y) > 0.95  # Too few rows to watch.
    assert learn.MultilayerPerceptron(**options).fit(X, y).score(X, y) < 0.8


def test_a_forest_of_one_tree_decides_as_that_tree_does(overlapping):
    from sklearn.tree import DecisionTreeClassifier

    X, y = overlapping
    seed = int(np.random.default_rng(0).integers(2**31))
    bag = np.random.default_rng(seed).integers(len(X), size=len(X))
    tree = DecisionTreeClassifier(max_features="sqrt", random_state=seed).fit(X[bag], y[bag])
    assert_array_equal(learn.RandomForest(1).fit(X, y).predict(X), tree.predict(X))


@pytest.mark.parametrize("name", sorted(set(MEMBERS) - {"bernoulli", "glyph_tree"}))
def test_rows_sorted_by_class_that_no_task_can_hold_are_learned(name, blobs, small_blocks, monkeypatch):
    monkeypatch.setattr(examples_module, "HELD_VALUES", 6 * 150)
    X, y = blobs(600, 6, 4)
    X, y = X[np.argsort(y)] - X.min(), np.sort(y)
    kind, settings = MEMBERS[name]
    model = getattr(learn, kind)(**settings)
    model.set_params(**{key: 50 for key in ("n_landmarks",) if key in model.get_params()})
    assert model.fit(X, y).score(X, y) > 0.97


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (learn.NaiveBayes("multinomial"), "takes counts or histograms"),
        (learn.SVM(loss="logistic", solver="exact"), "only the hinge"),
        (learn.SVM(C=0), "C must be a number above 0"),
        (learn.MultilayerPerceptron(learning_rate=1e9), "Lower its learning_rate"),
        (learn.MultilayerPerceptron(64), "a list of layer sizes"),
    ],
    ids=repr,
)
def test_impossible_settings_are_explained(model, message, blobs):
    with pytest.raises(UsageError, match=message):
        model.fit(*blobs(30, 3, 2))
