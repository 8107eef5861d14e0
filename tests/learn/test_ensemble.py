"""Splits, calibration, decisions and the held-out report."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from imshard.errors import UsageError
from imshard.learn import Ensemble, Estimator
from imshard.learn.blocks import as_blocks
from imshard.learn.supervised import ensemble, folds as folds_module
from imshard.learn.supervised.decision import Decisions
from imshard.learn.supervised.examples import FOLDS, Examples, assign_folds
from imshard.learn.supervised.report import decision_report

QUICK = {"gaussian": {}, "least_squares": {"n_landmarks": 64}}


@pytest.fixture(params=["cross-validated", "held out"])
def either_split(request, monkeypatch, small_blocks):
    if request.param == "held out":
        monkeypatch.setattr(ensemble, "CROSS_VALIDATED_ROWS", 0)
        monkeypatch.setattr(ensemble, "HELD_ROWS", (500, 500))


def two_normals(count, seed):
    """One column, with unit deviations around -1 and 1: the true log odds of class 1 are 2x."""
    y = np.arange(count) % 2
    return np.random.default_rng(seed).normal(2 * y - 1.0)[:, None], y


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 25)), min_size=1, max_size=60), st.sampled_from([0.2, 1.0]))
def test_folds_keep_groups_whole_and_leave_every_class_something_to_learn_from(rows, share):
    labels, groups = np.array(rows).T
    folds = assign_folds(labels, groups, share, 0)
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    for training in [folds != fold for fold in range(FOLDS)] if share == 1 else [folds < 0]:
        assert set(labels[training]) == set(labels)


def test_folds_and_samples_take_from_every_class_in_proportion():
    labels = np.repeat([0, 1, 2], [1000, 100, 5])
    folds = assign_folds(labels, None, 1.0, 0)
    assert all(np.bincount(labels[folds == fold]).tolist() == [200, 20, 1] for fold in range(FOLDS))
    positions = Examples.of(np.zeros((len(labels), 1)), labels, 3).positions(111, 0)
    assert np.bincount(labels[positions]).tolist() == [100, 10, 1]


def test_copies_do_not_flatter_the_report(either_split):
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(300), 4)
    X, y = random.normal(size=(300, 8))[groups], random.integers(2, size=300)[groups]
    model = Ensemble({"neighbours": {"k": 1}})
    assert model.fit(X, y).report_["accuracy"] > 0.9
    assert model.fit(X, y, groups).report_["accuracy"] < 0.62


@pytest.mark.parametrize("method", ["stacking", "voting", "bagging"])
def test_probabilities_are_the_true_ones_even_from_members_that_have_none(either_split, method):
    X, y = two_normals(3000, 0)
    model = Ensemble(["adaline", "naive_bayes"], method=method).fit(X, y)
    points = np.linspace(-2, 2, 9)
    assert_allclose(model.predict_proba(points[:, None])[:, 1], 1 / (1 + np.exp(-2 * points)), atol=0.06)
    held = assign_folds(y, None, model.report_["held_out"] / len(y), 0) >= 0
    assert model.report_["accuracy"] == pytest.approx(((X[held, 0] > 0) == y[held]).mean(), abs=0.015)
    assert model.report_["calibration_error"] < 0.05


def test_stacking_drops_a_member_that_knows_nothing(either_split):
    X = np.random.default_rng(0).normal(size=(1500, 2))
    report = Ensemble(QUICK).fit(X, X[:, 0] * X[:, 1] > 0).report_
    linear, curved = report["members"]
    assert linear["accuracy"] < 0.7 and not linear["used"] and curved["used"]
    assert report["accuracy"] >= curved["accuracy"] - 0.01 > 0.9


@pytest.mark.parametrize(
    ("rule", "boundary"),
    [
        ({}, 0),
        ({"priors": {1: 0.9}}, -np.log(9) / 2),
        ({"priors": {"0": 9, "1": 1}}, np.log(9) / 2),
        ({"loss": {1: {0: 20}}}, -np.log(20) / 2),
    ],
)
def test_the_boundary_lies_where_bayes_risk_is_least(rule, boundary):
    model = Ensemble(["gaussian"], **rule).fit(*two_normals(4000, 1))
    assert model.predict([[boundary - 0.15], [boundary + 0.15]]).tolist() == [0, 1]


def test_equal_priors_undo_the_imbalance_of_the_labels():
    X, y = two_normals(8000, 2)
    kept = (y == 0) | (np.arange(len(y)) < 800)
    usual, equal = (Ensemble(["gaussian"], priors=each).fit(X[kept], y[kept]) for each in (None, "equal"))
    assert usual.predict([[0.3]]) == 0 and equal.predict([[0.3], [-0.3]]).tolist() == [1, 0]


def test_it_abstains_on_low_confidence_and_far_from_every_class():
    model = Ensemble(["gaussian"], min_confidence=0.8).fit(*two_normals(1000, 0))
    assert model.accepts([[0.0], [1.5], [30.0]]).tolist() == [False, True, False]
    assert model.report_["coverage"] < 0.8 and model.report_["accepted_accuracy"] > model.report_["accuracy"]
    assert Ensemble(["gaussian"], novelty=0).fit(*two_normals(1000, 0)).accepts([[0.0], [30.0]]).all()


@pytest.mark.parametrize("classes", [2, 12])
def test_five_examples_a_class_tell_a_stranger(blobs, classes):
    X, y = blobs(100 * (classes + 3), 32, classes + 3, gap=2.5)
    few = np.concatenate([np.flatnonzero(y == label)[:5] for label in range(classes)])
    model = Ensemble().fit(X[few], y[few])
    assert model.accepts(X[y < classes]).mean() > 0.95 and model.accepts(X[y >= classes]).mean() < 0.05
    assert model.score(X[y < classes], y[y < classes]) == 1


def test_wrong_labels_head_the_suspects(either_split, blobs):
    X, y = blobs(1500, 6, 3)
    wrong, given_labels = np.arange(0, 1500, 100), y.copy()
    given_labels[wrong] = (y[wrong] + 1) % 3
    model = Ensemble(QUICK | {"neighbours": {"k": 1}}).fit(X, given_labels)
    assert set(model.suspects_[:15]) == set(wrong)
    assert_array_equal(model.suspect_classes_[:15], y[model.suspects_[:15]])


def test_a_class_with_one_example_is_learned_but_not_tested(blobs):
    X, y = blobs(30, 4, 3)
    kept = (y < 2) | (np.arange(30) == np.flatnonzero(y == 2)[0])
    model = Ensemble().fit(X[kept], y[kept])
    assert model.report_["per_class"][2] == {"label": "2", "held_out": 0, "precision": None, "recall": None, "f1": None}
    assert model.score(X, y) > 0.9


def test_the_report_has_scikit_learns_figures():
    random = np.random.default_rng(0)
    labels, best = random.integers(3, size=(2, 200))
    decisions = Decisions(best, np.where(labels == best, 0.95, 0.25), np.ones(200, bool))
    report = decision_report(labels, decisions, ["a", "b", "c"])
    assert report["confusion"] == metrics.confusion_matrix(labels, best).tolist()
    found = [[each[name] for each in report["per_class"]] for name in ("precision", "recall", "f1", "held_out")]
    assert_allclose(found, metrics.precision_recall_fscore_support(labels, best))
    assert report["calibration_error"] == pytest.approx(0.05 * report["accuracy"] + 0.25 * (1 - report["accuracy"]))


def test_mistakes_are_the_confusion_matrix_off_its_diagonal_commonest_first():
    labels, best = np.array([[0, 0, 1, 2, 2, 2], [0, 1, 1, 0, 0, 2]])
    report = decision_report(labels, Decisions(best, np.ones(6), np.ones(6, bool)), ["a", "b", "c"])
    assert report["mistakes"] == [[2, 0, 2], [0, 1, 1]]


def test_thousands_of_classes_never_hold_a_score_for_every_row(monkeypatch):
    monkeypatch.setattr(folds_module, "SAMPLE_ROWS", 20)
    random, y = np.random.default_rng(0), np.arange(9000) // 3
    X = (random.normal(size=(3000, 16))[y] + 0.1 * random.normal(size=(9000, 16))).astype(np.float32)
    tracemalloc.start()
    model = Ensemble(["gaussian"], loss={0: {1: 5}}).fit(X, y)
    accepted, peak = model.accepts(np.vstack([X, 30 * X[:1]])), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 3000**2
    assert model.report_["accuracy"] > 0.99 and model.report_["confusion"] is None
    assert accepted[:-1].mean() > 0.98 and not accepted[-1]


def test_rows_that_owe_their_places_to_the_labels_are_tested_without_them(either_split):
    random = np.random.default_rng(0)
    y, noise = random.integers(2, size=1500), random.normal(size=(1500, 2))
    examples = Examples.of(noise + 9 * y[:, None], y, 2)

    def respace(held):
        return as_blocks(noise + 9 * np.where(held, random.integers(2, size=1500), y)[:, None])

    model = Ensemble(["gaussian"])
    assert model.fit_examples(examples, np.arange(2)).report_["accuracy"] == 1
    assert model.fit_examples(examples, np.arange(2), respace=respace).report_["accuracy"] < 0.6


def test_binary_members_read_glyphs_and_survive_saving():
    random = np.random.default_rng(0)
    y = np.arange(90) % 3
    X = (random.integers(2, size=(3, 64))[y] ^ (random.random((90, 64)) < 0.1)).astype(np.float32)
    model = Ensemble(["glyph_tree", "bernoulli"], method="voting").fit(X, y)
    assert [member["accuracy"] for member in model.report_["members"]] == [1, 1]
    assert_array_equal(Estimator.from_arrays(model.to_arrays()).predict_proba(X), model.predict_proba(X))


def test_a_saved_ensemble_decides_without_scikit_learn(blobs, tmp_path):
    X, y = blobs(120, 4, 3)
    np.savez(
        tmp_path / "model.npz", X=X, **Ensemble(["svm", "network", "forest"], method="voting").fit(X, y).to_arrays()
    )
    script = (
        "import sys, numpy\n"
        "from imshard.learn.supervised.decision import DecisionRule\n"
        "saved = numpy.load(sys.argv[1])\n"
        "rule = DecisionRule.from_arrays(saved)\n"
        "print(rule.decide(saved['X']).best.tolist(), {'sklearn', 'scipy'} & set(sys.modules))"
    )
    found = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.npz"], text=True)
    assert found.strip() == f"{y.tolist()} set()"


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, "aaaaaa", "one class, a"),
        ({}, "abcdef", "Label at least two a class"),
        ({"members": ["svn"]}, "aaabbb", "Did you mean 'svm'"),
        ({"members": {"svm": {"kernal": "rbf"}}}, "aaabbb", "no setting 'kernal'. Did you mean 'kernel'"),
        ({"members": {"svm": {"C": -1}}}, "aaabbb", "C must be"),
        ({"priors": {"c": 0.5}}, "aaabbb", "names the class 'c'"),
        ({"priors": {"a": 1.5}}, "aaabbb", "leave a share"),
        ({"loss": {"a": {"b": -1}}}, "aaabbb", "at least 0"),
    ],
)
def test_impossible_requests_are_explained(options, labels, message):
    with pytest.raises(UsageError, match=message):
        Ensemble(**options).fit(np.eye(6), list(labels))
