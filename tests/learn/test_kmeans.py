import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score

from imshard.errors import UsageError
from imshard.learn import KMeans, blocks, seeding, spans
from imshard.learn.assign import nearest_centre
from imshard.learn.lloyd import fit_centres
from imshard.learn.pruning import PrunedSearch, ReducedSpace, choose_space
from imshard.learn.spans import Block

either_search = pytest.mark.parametrize("work", [0, np.inf], ids=["pruned", "plain"])


def sizes(clustering):
    return np.bincount(clustering.labels, minlength=len(clustering.centres))


def decaying(count, width, seed=0):
    return np.random.default_rng(seed).standard_normal((count, width)) / np.arange(1, width + 1)


def test_nearest_centre_is_right_far_from_zero(blobs):
    X = (blobs(400, 8, 5)[0] + 5000).astype(np.float32)
    labels, distances = nearest_centre(X, X[:20])
    exact = cdist(X, X[:20], "sqeuclidean")
    assert (labels.dtype, distances.dtype) == (np.int32, np.float32)
    assert_allclose(distances, exact.min(axis=1), atol=0.05)
    assert_allclose(distances, exact[np.arange(400), labels], rtol=1e-5)
    with pytest.raises(UsageError, match=r"\(400, 8\).*\(20, 7\)"):
        nearest_centre(X, X[:20, :7])


@either_search
@pytest.mark.parametrize(("width", "k"), [(3, 5), (100, 90)])
def test_takes_scikit_learns_steps(small_blocks, work, width, k):
    X = decaying(1500, width)
    expected = cluster.KMeans(k, init=X[:k], max_iter=12, tol=0).fit(X)
    found = fit_centres(X, k, seed=0, init=X[:k], max_iter=12, tol=0, pruning_work=work)
    assert_array_equal(found.labels, expected.labels_)
    assert_allclose(found.centres, expected.cluster_centers_, atol=1e-9)
    assert found.inertia == pytest.approx(expected.inertia_)


def test_a_head_is_used_only_where_it_pays():
    steep, flat = decaying(1000, 200), np.random.default_rng(0).standard_normal((1000, 200))
    assert choose_space(steep, steep[:200] + 0.01).axes is not None
    assert choose_space(flat, flat[:200] + 0.01).axes is None


@settings(derandomize=True, deadline=None, max_examples=120)
@given(
    seed=st.integers(0, 2**32),
    k=st.integers(1, 70),
    head=st.sampled_from([0, 3, 12]),
    offset=st.sampled_from([0, 3, 1e4]),
    scale=st.sampled_from([1e-8, 1, 1e8]),
    dtype=st.sampled_from([np.float32, np.float64]),
    tied=st.booleans(),
)
def test_pruning_is_exact_and_needs_no_memory(seed, k, head, offset, scale, dtype, tied):
    random = np.random.default_rng(seed)
    X = 4 * decaying(200, 12, seed)
    X = (((X.round() if tied else X) + offset) * scale).astype(dtype)
    axes = np.linalg.qr(np.eye(12) + 0.1 * random.standard_normal((12, 12)))[0][:, :head].astype(dtype)
    block, search = Block(X, 0), PrunedSearch(X[:k], ReducedSpace(X.mean(axis=0), axes if head else None))
    for step in range(6):
        if step % 3:
            assert_array_equal(search.sums(block)[1], search.sums(Block(X, 0))[1])
        else:
            labels, distances = search.nearest(block)
            assert_array_equal(labels, search.nearest(Block(X, 0))[0])
            assert_allclose(distances, cdist(X, search.centres, "sqeuclidean").min(axis=1), rtol=1e-5)
        moves = random.standard_normal((k, 12)) * random.choice([0, 0, 0.01, 0.4], (k, 1))
        search = search.moved_to((search.centres + scale * (moves.round() if tied else moves)).astype(dtype))


@either_search
def test_rows_that_do_not_fit_give_the_same_bits(small_blocks, monkeypatch, work):
    X = decaying(900, 100).astype(np.float32)
    held = fit_centres(X, 60, seed=0, pruning_work=work)
    monkeypatch.setattr(blocks, "KEPT_SHARE", 0)
    assert_array_equal(fit_centres(X, 60, seed=0, pruning_work=work).centres, held.centres)


def test_seeds_do_not_depend_on_block_size(monkeypatch):
    X = decaying(900, 5)
    whole = fit_centres(X, 12, seed=3, max_iter=0).centres
    monkeypatch.setattr(spans, "BLOCK_ROWS", 64)
    assert_array_equal(fit_centres(X, 12, seed=3, max_iter=0).centres, whole)


@pytest.mark.parametrize("seed", range(3))
def test_seeding_finds_every_group_even_a_tiny_one(blobs, seed):
    X, labels = blobs(3000, 10, 20, gap=15)
    X[:3], labels[:3] = X[0] + 500, 20
    assert adjusted_rand_score(labels, fit_centres(X, 21, seed=seed).labels) == 1


def test_a_large_input_is_seeded_from_a_sample_of_all_its_rows(blobs, monkeypatch):
    monkeypatch.setattr(seeding, "SAMPLE_VALUES", 3000)
    X, labels = blobs(3000, 10, 8, gap=15)
    order = np.argsort(labels)
    assert adjusted_rand_score(labels[order], fit_centres(X[order], 8, seed=0, max_iter=0).labels) == 1


@either_search
def test_an_empty_cluster_is_repaired_as_scikit_learn_does(blobs, small_blocks, work):
    X = blobs(400, 3, 4)[0]
    init = np.vstack([X[:4], [[1e3] * 3]])
    found = fit_centres(X, 5, seed=0, init=init, tol=0, pruning_work=work)
    assert sizes(found).all()
    assert_array_equal(found.labels, cluster.KMeans(5, init=init, tol=0, max_iter=30).fit(X).labels_)


@either_search
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("different", [1, 3])
def test_fewer_different_rows_than_clusters_ends_at_once(work, dtype, different):
    X = np.tile(decaying(different, 6).astype(dtype), (500, 1))
    found = fit_centres(X, 8, seed=0, pruning_work=work)
    assert np.count_nonzero(sizes(found)) == different
    assert found.inertia < 1e-9
    assert found.iterations <= 3


def test_as_many_clusters_as_rows():
    assert sizes(fit_centres(decaying(150, 4), 150, seed=0)).tolist() == [1] * 150


@pytest.mark.parametrize("batch_size", [None, 64])
def test_spherical_mode_ignores_length(blobs, batch_size):
    X, labels = blobs(600, 16, 4)
    X *= np.random.default_rng(0).uniform(0.01, 100, (600, 1))
    model = KMeans(4, spherical=True, batch_size=batch_size).fit(X)
    assert adjusted_rand_score(labels, model.labels_) == 1
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    assert_array_equal(model.predict(X), model.labels_)
    assert model.score(X) == pytest.approx(-model.inertia_)


def test_mini_batches_come_close_to_lloyd_on_sorted_rows(small_blocks):
    X = decaying(5000, 8)
    X = X[np.argsort(X[:, 0])]
    assert KMeans(20, batch_size=128).fit(X).inertia_ < 1.05 * KMeans(20).fit(X).inertia_


def test_more_starts_keep_the_best():
    X = decaying(300, 6)
    assert KMeans(15, n_init=8).fit(X).inertia_ < KMeans(15).fit(X).inertia_
