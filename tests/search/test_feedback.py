import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.svm import LinearSVC

from imshard.errors import UsageError
from imshard.learn.supervised.weighted_svm import solve_squared_hinge
from imshard.search.feedback import METHODS, _spread_marks, probes, score_pool

NONE = np.empty((0, 16), np.float32)


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def subjects(*, offset=0.0):
    """Sixty vectors for each of four subjects, and a query halfway between the first two."""
    rng = np.random.default_rng(0)
    centres = np.eye(16)[:4] + offset
    return unit(centres[:, None] + rng.normal(0, 0.12, (4, 60, 16))), unit(centres[:2].mean(axis=0))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("offset", [0, 3])
@pytest.mark.parametrize("given_marks", ["both", "likes", "unlikes", "no query"])
def test_marks_settle_an_ambiguous_query(method, offset, given_marks):
    vectors, query = subjects(offset=offset)
    liked = NONE if given_marks == "unlikes" else vectors[0, :5]
    unliked = NONE if given_marks == "likes" else vectors[1, :5]
    query = None if given_marks == "no query" else query
    scores = score_pool(query, liked, unliked, vectors[:, 5:].reshape(-1, 16), method=method)
    assert np.mean(np.argsort(-scores)[:40] < 55) >= 0.9


def test_marks_travel_along_a_chain_of_neighbours():
    # Two arcs run side by side, so a point a little way along either is about as far from both marks.
    along = np.linspace(0, 2, 150)
    arcs = [unit(np.column_stack([np.cos(along), np.sin(along), np.full(150, height)])) for height in (0.05, -0.05)]
    liked, unliked = np.split(_spread_marks(arcs[0][:1], arcs[1][:1], np.vstack(arcs)), 2)
    assert (liked[0], unliked[0]) == (1, -0.5)
    assert liked[:30].min() > 0 > unliked[:30].max()


def test_probes_reach_a_like_that_is_unlike_the_rest():
    vectors, _ = subjects()
    found = probes(vectors[0, 0], np.vstack([vectors[0, 1:9], vectors[2, 0]]), NONE)
    assert ((found @ vectors.reshape(-1, 16).T).argmax(axis=1) // 60).tolist() == [0, 2]


def test_the_solver_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    rows, costs = rng.normal(size=(80, 5)), rng.uniform(0.1, 3, 80)
    sides = np.sign(rows[:, 0] + rng.normal(0, 0.5, 80))
    reference = LinearSVC(C=0.5, fit_intercept=False, tol=1e-10).fit(rows, sides, sample_weight=costs)
    np.testing.assert_allclose(solve_squared_hinge(rows @ rows.T, sides, costs) @ rows, reference.coef_[0], atol=1e-5)


def test_wrong_requests_are_explained():
    with pytest.raises(UsageError, match="one to like"):
        probes(None, NONE, NONE)
    with pytest.raises(UsageError, match="Did you mean 'svm'"):
        score_pool(None, NONE, NONE, NONE, method="svn")


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.sampled_from(list(METHODS)), st.integers(0, 3), st.integers(0, 3), st.integers(0, 30), st.booleans())
def test_scores_are_finite_and_bounded_for_any_small_pool(method, likes, unlikes, size, identical):
    rows = unit(np.ones((40, 16)) if identical else np.random.default_rng(size).normal(size=(40, 16)))
    scores = score_pool(rows[0], rows[1 : 1 + likes], rows[4 : 4 + unlikes], rows[10 : 10 + size], method=method)
    assert scores.shape == (size,)
    assert (np.abs(scores) <= 1.0001).all()
