import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.metrics import average_precision_score

from imshard.errors import UsageError
from imshard.search.metrics import count_relevant, score_rankings


def test_scores_of_a_known_ranking():
    scores = score_rankings(np.array(["a"]), np.array([["a", "b", "a", "a"]]), np.array([5]), k=3)
    assert np.ravel(scores) == pytest.approx([2 / 3, 2 / 5, (1 + 2 / 3) / 3])


def test_missing_results_are_wrong_and_a_lone_image_has_no_score():
    labels = np.array([1, 1, 2])
    scores = score_rankings(labels, np.array([[1, 2], [2, 1], [1, 1]]), count_relevant(labels), k=10)
    np.testing.assert_allclose(scores, [[0.1, 0.1, 0], [1, 1, np.nan], [1, 0.5, np.nan]])


def test_k_must_be_positive():
    with pytest.raises(UsageError, match="at least 1"):
        score_rankings(np.ones(1), np.ones((1, 1)), np.ones(1, int), k=0)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.booleans(), min_size=2, max_size=30).filter(any))
def test_a_whole_ranking_agrees_with_scikit_learn(hits):
    scores = score_rankings(np.array([True]), np.array([hits]), np.array([sum(hits)]), k=len(hits))
    assert scores.average_precision[0] == pytest.approx(average_precision_score(hits, -np.arange(len(hits))))
