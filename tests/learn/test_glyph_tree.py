import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from imshard.errors import UsageError
from imshard.learn import Estimator
from imshard.learn.glyph_tree import GlyphTree
from imshard.learn.glyph_tree_kernels import CHILDREN, PIXEL, VISITS

quick = settings(derandomize=True, deadline=None, max_examples=25)
seeds, splits = st.integers(0, 10_000), st.sampled_from(["first", "balanced"])


def patterns(seed, count, pixels=100):
    return np.random.default_rng(seed).random((count, pixels)) < 0.4


@quick
@given(seeds, splits)
def test_finds_every_glyph_that_it_learned_without_backing_up(seed, split):
    X = patterns(seed, 60)
    np.testing.assert_array_equal(
        GlyphTree(split=split, budget=1).fit(X, np.arange(60) % 7).predict(X), np.arange(60) % 7
    )


@quick
@given(seeds, splits)
def test_meets_the_nearest_pattern_given_the_budget(seed, split):
    X, queries = patterns(seed, 20), patterns(seed + 1, 30)
    distances = (queries[:, None] != X).sum(axis=2)
    shares = GlyphTree(split=split, budget=20).fit(X, np.arange(20)).predict_proba(queries)
    np.testing.assert_array_equal(distances[np.arange(30), shares.argmax(axis=1)], distances.min(axis=1))
    np.testing.assert_allclose(shares.sum(axis=1), 1)


@quick
@given(seeds, splits)
def test_learning_one_at_a_time_gives_the_same_tree_and_counts_visits(seed, split):
    X, y = patterns(seed, 40, 6), np.array(["m", "zz", "a", "long"])[np.arange(40) % 4]
    whole, grown = GlyphTree(split=split).fit(X, y), GlyphTree(split=split)
    for row in range(40):
        grown.partial_fit(X[row : row + 1], y[row : row + 1])
    np.testing.assert_array_equal(grown.predict_proba(X), whole.predict_proba(X))
    nodes = grown.nodes_[: grown.n_nodes_]
    inner = nodes[nodes[:, PIXEL] >= 0]
    assert nodes[0, VISITS] == 40
    np.testing.assert_array_equal(
        inner[:, VISITS], nodes[inner[:, CHILDREN], VISITS] + nodes[inner[:, CHILDREN] + 1, VISITS]
    )


def test_splits_on_the_first_differing_pixel_in_column_order():
    glyphs = np.zeros((2, 4, 4))
    glyphs[0, 0, 3] = glyphs[1, 2, 1] = 1
    assert GlyphTree(split="first").fit(glyphs.reshape(2, 16), ["a", "b"]).nodes_[0, PIXEL] == 2 * 4 + 1


def test_a_leaf_counts_each_label_seen_with_its_pattern():
    X = patterns(0, 2)[[0, 0, 0, 0, 1]]
    np.testing.assert_allclose(GlyphTree().fit(X, list("Ob00c")).predict_proba(X[:1]), [[0.5, 0.25, 0.25, 0]])


def test_goes_on_learning_after_it_is_saved():
    X = patterns(0, 3)
    tree = Estimator.from_arrays(GlyphTree().fit(X[:2], ["b", "c"]).to_arrays())
    assert tree.partial_fit(X[2:], ["a"]).predict(X).tolist() == ["b", "c", "a"]


def test_refuses_other_widths_other_kinds_of_label_and_nan():
    tree = GlyphTree().fit(patterns(0, 2), ["a", "b"])
    with pytest.raises(UsageError, match="100 features"):
        tree.predict(patterns(0, 1, 99))
    with pytest.raises(UsageError, match="same type"):
        tree.partial_fit(patterns(1, 1), [3])
    with pytest.raises(UsageError, match="NaN"):
        tree.predict(np.full((1, 100), np.nan))
