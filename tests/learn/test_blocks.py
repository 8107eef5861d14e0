from functools import partial

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from threadpoolctl import threadpool_limits

from imshard.errors import UsageError
from imshard.learn import blocks
from imshard.learn.blocks import RowBlocks, as_blocks, kept, map_reduce, map_rows, sample_rows
from imshard.learn.runners import fold, subtrees


def pieces_of(X, cuts):
    pieces = np.split(X, cuts)
    return RowBlocks([partial(np.array, piece) for piece in pieces], [len(piece) for piece in pieces], X.shape[1])


def column_sums(block):
    return block.rows.sum(axis=0)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 200), st.integers(1, 64))
def test_any_grouping_follows_the_same_tree(count, least):
    def tree(items):
        return fold(items, lambda item: item, lambda *pair: pair)

    items = list(range(count))
    groups = subtrees(items, least)
    assert len(groups) >= min(count, least)
    assert tree([tree(group) for group in groups]) == tree(items)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.integers(0, 30_000), max_size=12).map(sorted))
def test_rows_and_samples_do_not_depend_on_the_cuts(cuts):
    X = np.arange(60_000, dtype=np.float32).reshape(-1, 2)
    rows = pieces_of(X, cuts)
    np.testing.assert_array_equal(map_rows(rows, np.negative), -X)
    np.testing.assert_array_equal(sample_rows(rows, 50, seed=1), sample_rows(as_blocks(X), 50, seed=1))


def test_small_loaders_are_read_together_and_large_ones_are_cut(small_blocks):
    rows = pieces_of(np.ones((1000, 2), np.float16), list(range(10, 501, 10)))
    found = map_reduce(rows, lambda block: [(len(block.rows), block.rows.dtype)])
    assert all(75 <= length <= 150 and dtype == np.float32 for length, dtype in found)


def test_threads_do_not_change_a_sum(small_blocks):
    rows = as_blocks(np.random.default_rng(0).standard_normal((2345, 3), dtype=np.float32))
    found = []
    for threads in (1, 3):
        with threadpool_limits(threads):
            found.append(map_reduce(rows, column_sums))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize(("share", "expected"), [(0.25, 1), (0, 3)])
def test_blocks_are_kept_only_if_they_fit(monkeypatch, share, expected):
    monkeypatch.setattr(blocks, "KEPT_SHARE", share)
    loads = []
    with kept(RowBlocks([lambda: loads.append(1) or np.ones((5, 2))], [5], 2)) as rows:
        for _ in range(3):
            assert map_reduce(rows, column_sums).tolist() == [5, 5]
    assert len(loads) == expected


def test_a_filtered_dask_array_of_unknown_length_works():
    X = da.arange(40, chunks=8).reshape(20, 2)
    assert map_reduce(as_blocks(X[X[:, 0] >= 30]), column_sums).tolist() == [170, 175]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: as_blocks(np.ones(3)), "2-D"),
        (lambda: as_blocks(da.ones((0, 3))), "at least one row"),
        (lambda: as_blocks([["a"]]), "real numbers"),
        (lambda: as_blocks(np.full((2, 2), 1e30, np.float32)), "too large to square"),
        (lambda: RowBlocks([np.ones], [1, 2], 3), "1 loaders but 2 lengths"),
        (lambda: RowBlocks([partial(np.ones, (4, 2))], [4], 3), r"shape \(4, 3\), but loaded as \[\(4, 2\)\]"),
    ],
)
def test_bad_rows_are_refused(make, message):
    with pytest.raises(UsageError, match=message):
        map_reduce(make(), column_sums)
