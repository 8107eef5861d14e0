import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from sklearn import metrics

from imshard.errors import UsageError
from imshard.learn import choose_k, cluster_criteria, label_agreement, match_clusters


def test_criteria_match_scikit_learn(blobs, small_blocks):
    X, labels = blobs(450, 5, 6, gap=1.5)
    labels = 7 * labels
    labels[0] = 99
    found = cluster_criteria(X, labels)
    assert found.within + found.between == pytest.approx(X.var(axis=0).sum() * 450)
    assert found.calinski_harabasz == pytest.approx(metrics.calinski_harabasz_score(X, labels))
    assert found.davies_bouldin == pytest.approx(metrics.davies_bouldin_score(X, labels))
    assert found.silhouette == pytest.approx(metrics.silhouette_score(X, labels))
    assert (found.clusters[-1], found.sizes[-1], found.spreads[-1]) == (99, 1, 0)


def test_one_cluster_has_no_ratios(blobs):
    found = cluster_criteria(blobs(30, 2, 2)[0], np.zeros(30))
    assert (found.calinski_harabasz, found.davies_bouldin, found.silhouette) == (None, None, None)


def test_agreement_of_a_worked_example():
    found = label_agreement(list("aabbbb"), [5, 5, 5, 9, 9, 9])
    assert found.purity == pytest.approx(5 / 6)
    assert found.ari == pytest.approx((4 - 7 * 6 / 15) / (6.5 - 7 * 6 / 15))
    assert label_agreement(list("aab"), [1, 1, 0]).nmi == 1
    with pytest.raises(UsageError, match=r"\(2,\) and \(1,\)"):
        label_agreement([1, 2], [1])


@pytest.mark.parametrize("groups", [2, 7, 18])
def test_choose_k_finds_the_number_of_groups(blobs, groups):
    assert choose_k(blobs(400, 16, groups)[0], seed=0, most=40) == groups


@pytest.mark.parametrize("X", [np.eye(1), np.eye(5), np.ones((100, 3))])
def test_choose_k_leaves_whole_what_cannot_be_split(X):
    assert choose_k(X, seed=0) == 1


def test_ids_follow_splits_merges_and_new_rows():
    old = np.array([4] * 5 + [7] * 3 + [2] * 2 + [-1] * 4)
    new = np.array([3, 3, 3, 0, 0] + [1] * 5 + [2] * 4)
    ids, next_id = match_clusters(old, new, 4, next_id=10)
    assert (ids.tolist(), next_id) == ([11, 7, 10, 4], 12)


def test_a_first_fit_numbers_clusters_by_size():
    ids, next_id = match_clusters(np.full(3, -1), np.array([0, 2, 2]), 3, next_id=0)
    assert (ids.tolist(), next_id) == ([1, 2, 0], 3)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(-1, 8), st.integers(0, 5)), min_size=1), st.permutations(range(6)))
def test_ids_are_distinct_never_revived_and_survive_renumbering(rows, renumbering):
    old, labels = np.array(rows).T
    ids, next_id = match_clusters(old, labels, 6, next_id=20)
    assert len(set(ids)) == 6
    assert set(ids) <= set(old[old >= 0]) | set(range(20, next_id))
    renumbered = np.array(renumbering)[labels]
    again, _ = match_clusters(ids[labels], renumbered, 6, next_id=next_id)
    assert (again[renumbered] == ids[labels]).all()


def test_choose_k_is_not_lured_by_a_long_cloud(blobs):
    X, labels = blobs(600, 32, 12, gap=1)
    X[:, 0] += 2 * labels
    assert metrics.silhouette_score(X, labels > 5) > 0.9 * metrics.silhouette_score(X, labels)
    assert 10 <= choose_k(X, seed=0, most=40) <= 14
