import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from imshard.errors import UsageError
from imshard.neighbours import VectorIndex


def test_held_out_queries_reach_the_target_and_the_reported_recall_is_true(collection, recall_of):
    vectors, queries, index = collection
    recall = recall_of(index.search(queries)[0], queries, vectors)
    assert recall >= 0.95
    assert index.recall == pytest.approx(recall, abs=0.02)


@pytest.mark.parametrize("target", [0.7, 0.99])
def test_recall_follows_the_target(collection, recall_of, target):
    vectors, queries, _ = collection
    index = VectorIndex.build(vectors[:15_000], recall=target)
    assert index.recall >= target
    recall = recall_of(index.search(queries)[0], queries, vectors[:15_000])
    assert target - 0.005 <= recall <= target + 0.2  # 300 queries measure it to about 0.002.


@pytest.mark.parametrize("k", [1, 100, 400])
def test_recall_holds_for_other_k(collection, recall_of, k):
    vectors, queries, index = collection
    assert recall_of(index.search(queries, k)[0], queries, vectors) >= 0.94


@pytest.mark.parametrize("width", [1, 2, 7, 130, 768, 1100])
def test_any_width_reaches_the_target(make_vectors, recall_of, width):
    rows = make_vectors(8_600, width)
    index = VectorIndex.build(rows[200:])
    assert index.kind != "exact"
    assert recall_of(index.search(rows[:200])[0], rows[:200], rows[200:]) >= 0.94


@pytest.mark.parametrize(("clusters", "spread"), [(1, 100.0), (20, 0.03), (800, 0.3)])
def test_formless_and_tightly_clustered_data_reach_the_target(make_vectors, recall_of, clusters, spread):
    rows = make_vectors(10_500, clusters=clusters, spread=spread)
    found, _ = VectorIndex.build(rows[500:]).search(rows[:500])
    assert recall_of(found, rows[:500], rows[500:]) >= 0.94


def test_exact_search_is_brute_force(collection, recall_of):
    vectors, queries, index = collection
    rows, similarity = index.search(queries, 20, exact=True)
    assert recall_of(rows, queries, vectors) > 0.998  # Rounding to float16 can swap near ties.
    np.testing.assert_allclose(similarity, -np.sort(-queries @ vectors.T)[:, :20], atol=2e-4)


def test_small_collections_and_a_target_of_one_are_exact(collection):
    vectors = collection[0]
    for index in VectorIndex.build(vectors[:500]), VectorIndex.build(vectors[:9000], recall=1):
        assert (index.kind, index.recall) == ("exact", 1.0)


def test_every_stored_vector_finds_itself_even_in_a_burst_of_near_copies(collection, unit):
    vectors = collection[0][:12_000].copy()
    vectors[:400] = unit(vectors[0] + np.random.default_rng(0).normal(scale=3e-4, size=(400, 64)))
    rows, similarity = VectorIndex.build(vectors).search(vectors, 1)
    np.testing.assert_array_equal(rows[:, 0], np.arange(len(vectors)))
    assert 0.99999 < similarity.min() <= similarity.max() <= 1


def test_a_rare_crowd_of_near_copies_keeps_its_recall(collection, unit, recall_of):
    vectors = collection[0][:20_000].copy()
    crowd = unit(vectors[0] + np.random.default_rng(0).normal(scale=2e-3, size=(200, 64)))
    vectors[:150] = crowd[:150]
    assert recall_of(VectorIndex.build(vectors).search(crowd[150:])[0], crowd[150:], vectors) >= 0.95


@pytest.mark.parametrize("copies", [5_000, 10_000])
def test_thousands_of_identical_vectors_give_distinct_rows(collection, copies):
    vectors = collection[0][:10_000].copy()
    vectors[:copies] = vectors[0]
    index = VectorIndex.build(vectors)
    rows, similarity = index.search(np.concatenate([vectors, -vectors[:1]]))
    assert index.recall >= 0.95
    assert rows.min() >= 0
    assert (np.diff(np.sort(rows), axis=1) > 0).all()
    assert rows[:copies].max() < copies
    assert similarity[:copies].min() > 0.99999


@pytest.mark.parametrize(("width", "noise"), [(2, 1.0), (64, 0.0), (64, 3e-4), (64, 3e-3)])
@pytest.mark.parametrize("k", [1, 10, 300])
def test_single_queries_do_as_well_as_a_batch_in_crowds_and_short_lists(make_vectors, unit, recall_of, width, noise, k):
    vectors = make_vectors(9_000, width)
    vectors[:200] = unit(vectors[0] + np.random.default_rng(0).normal(scale=noise, size=(200, width)))
    index, queries = VectorIndex.build(vectors), vectors[100:300]
    rows, similarity = map(np.concatenate, zip(*(index.search(query, k) for query in queries), strict=True))
    assert rows.min() >= 0
    assert (np.diff(np.sort(rows), axis=1) > 0).all()
    np.testing.assert_array_equal(index.vectors[rows[:, 0]], index.vectors[100:300])
    assert (np.diff(similarity, axis=1) <= 0).all()
    assert recall_of(rows, queries, vectors) >= recall_of(index.search(queries, k)[0], queries, vectors) - 0.01


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    k=st.sampled_from([1, 2, 10, 12, 300, 3_000, 40_000]),
    share=st.sampled_from([0, 0.0001, 0.05, 0.3, 0.999, 1]),
    count=st.integers(0, 4),
    seed=st.integers(0, 1000),
)
def test_results_are_full_distinct_allowed_and_in_order(collection, unit, k, share, count, seed):
    vectors, _, index = collection
    random = np.random.default_rng(seed)
    queries, mask = unit(random.normal(size=(count, 64))), random.random(len(index)) < share
    rows, similarity = index.search_rows(queries, k, allowed=mask)
    assert rows.shape == similarity.shape == (count, min(k, mask.sum()))
    assert (rows >= 0).all()
    assert mask[rows].all()
    assert (np.diff(np.sort(rows), axis=1) > 0).all()
    assert (np.diff(similarity, axis=1) <= 0).all()
    np.testing.assert_allclose(similarity, np.einsum("qkd,qd->qk", vectors[rows], queries), atol=1e-3)


@pytest.mark.parametrize("share", [0.01, 0.3, 0.9, 0.995])
@pytest.mark.parametrize("regional", [False, True])
def test_filters_keep_recall(collection, recall_of, share, regional):
    vectors, queries, index = collection
    key = vectors[:, 0] if regional else np.random.default_rng(0).random(len(index))
    mask = key < np.quantile(key, share)
    rows, _ = index.search(queries, allowed=index.select(mask))
    assert recall_of(rows, queries, vectors, mask) >= 0.94


def test_a_deleted_vector_does_not_find_itself(collection):
    vectors, _, index = collection
    assert index.search(vectors[:50], allowed=np.arange(len(index)) >= 50)[0].min() >= 50


def test_a_selection_is_unaffected_by_later_changes_to_the_mask(collection):
    _, queries, index = collection
    mask = np.arange(len(index)) < 3
    selection = index.select(mask)
    mask[:] = True
    assert set(index.search(queries[0], allowed=selection)[0][0]) == {0, 1, 2}


def test_single_queries_on_many_threads_agree_with_a_batch(collection):
    _, queries, index = collection
    options = [{}, {"k": 50}, {"allowed": index.select(np.arange(len(index)) % 2 == 0)}]
    with ThreadPoolExecutor(4) as pool:
        pending = [[pool.submit(index.search, query, **each) for each in options] for query in queries]
    for place, each in enumerate(options):
        singles = np.concatenate([futures[place].result()[0] for futures in pending])
        assert (singles == index.search(queries, **each)[0]).mean() > 0.98  # Rounding differs between the two.


@pytest.mark.parametrize("ids", [[2**62 + 1, 7, 3], ["a", "bb", "c"], np.array(["a", "bb", "c"], object)])
def test_ids_name_the_rows(ids):
    index = VectorIndex.build(np.eye(3).tolist(), ids)
    assert index.search(np.eye(3), 1)[0].ravel().tolist() == list(ids)
    assert len(index) == 3


def test_one_vector_is_enough():
    rows, similarity = VectorIndex.build(np.ones((1, 1))).search([-1.0], 5)
    assert (rows.tolist(), similarity.tolist()) == ([[0]], [[-1.0]])


@pytest.mark.parametrize(
    ("vectors", "options", "message"),
    [
        ([[1, 0], [np.nan, 0]], {}, "Row 1 .* NaN"),
        ([[1, 0], [0, 0]], {}, "Row 1 .* length 0"),
        ([[3, 4]], {}, "length 5"),
        ([["a", "b"]], {}, "numbers"),
        (np.ones(4), {}, "shape"),
        (np.ones((0, 4)), {}, "at least 1"),
        (np.eye(3), {"ids": [1, 2]}, "3 numbers or strings"),
        (np.eye(3), {"recall": 95}, "at most 1"),
    ],
)
def test_bad_vectors_are_refused_with_the_cause(vectors, options, message):
    with pytest.raises(UsageError, match=message):
        VectorIndex.build(vectors, **options)


def test_a_bad_row_in_a_late_block_is_named(collection):
    vectors = collection[0].copy()
    vectors[29_000, 5] = np.inf
    with pytest.raises(UsageError, match=r"Row 29000 .* infinity"):
        VectorIndex.build(vectors)


@pytest.mark.parametrize(
    ("queries", "options", "message"),
    [
        ([1, 0], {}, "2 dimensions, but the index has 3"),
        ([np.nan, 0, 0], {}, "NaN"),
        ([2, 0, 0], {}, "length 2"),
        ([[[1, 0, 0]]], {}, "shape"),
        ([1, 0, 0], {"k": 0}, "at least 1"),
        ([1, 0, 0], {"k": 2.5}, "whole number"),
        ([1, 0, 0], {"allowed": [0, 1, 2]}, "3 booleans"),
        ([1, 0, 0], {"allowed": [True]}, "3 booleans"),
        ([1, 0, 0], {"allowed": VectorIndex.build(np.eye(3)).select([True] * 3)}, "another index"),
    ],
)
def test_bad_queries_are_refused_with_the_cause(queries, options, message):
    with pytest.raises(UsageError, match=message):
        VectorIndex.build(np.eye(3)).search(queries, **options)


def test_importing_the_index_loads_no_other_heavy_library():
    code = "import sys, imshard.neighbours; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"dask", "numba", "PIL", "pyarrow", "scipy", "sklearn", "zarr"} & set(loaded)
