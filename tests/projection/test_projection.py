import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from imshard.errors import UsageError
from imshard.learn.blocks import RowBlocks
from imshard.projection import ColumnGroup, Projection, fit_projection

WIDTH = 200


def features(count, seed=0):
    """Like a network's: positive, with a large mean and a falling spectrum."""
    mixing = np.random.default_rng(99).normal(size=(WIDTH, WIDTH)) / np.arange(1, WIDTH + 1)[:, None] ** 0.7
    return np.maximum(np.random.default_rng(seed).normal(size=(count, WIDTH)) @ mixing, 0).astype(np.float16)


def fit(rows, blocks=None, dimensions=32, **options):
    return fit_projection(rows, blocks or [ColumnGroup(rows.shape[1])], dimensions=dimensions, seed=0, **options)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    count=st.integers(1, 40),
    width=st.integers(1, 30),
    dimensions=st.integers(2, 20),
    size=st.sampled_from([0, 1e-6, 1, 1e4]),
    standardise=st.booleans(),
    taught=st.booleans(),
)
def test_any_collection_gives_unit_vectors_for_any_row(count, width, dimensions, size, standardise, taught):
    random = np.random.default_rng(count)
    rows = (size * random.normal(size=(count, width))).astype(np.float16)
    lesson = (rows, random.normal(size=(count, 5))) if taught else None
    projection = fit(rows, [ColumnGroup(width, 1, standardise)], dimensions, lesson=lesson)
    queries = np.vstack([rows, projection.mean, *(np.full(width, value) for value in (0, 6e4, np.inf, np.nan))])
    vectors = projection.apply(queries)
    assert (vectors.shape, vectors.dtype) == ((len(queries), dimensions), np.float32)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert ((projection.residual(queries) >= 0) & (projection.residual(queries) <= 1)).all()


@pytest.mark.parametrize("taught", [False, True])
@pytest.mark.parametrize("standardise", [False, True])
@pytest.mark.parametrize(("different", "copies"), [(1, 1), (2, 1), (3, 1), (7, 1), (1, 3000), (2, 1500)])
def test_tiny_and_uniform_collections_tell_copies_from_strangers(different, copies, standardise, taught):
    originals = features(different)
    rows = np.repeat(originals, copies, axis=0)
    lesson = (rows[:: 1 + copies // 50], rows[:: 1 + copies // 50, :50]) if taught else None
    projection = fit(rows, [ColumnGroup(WIDTH, 1, standardise)], 128, lesson=lesson)
    stored = projection.apply(originals)
    assert (stored @ stored.T - np.eye(different)).max() < 0.8
    assert (projection.apply(features(50, seed=1)) @ stored.T).max() < 0.9
    assert (projection.apply(originals * np.float16(1.005)) * stored).sum(axis=1).min() > 0.9


def test_one_feature_still_orders_images_by_distance():
    rows = np.linspace(0, 1, 50, dtype=np.float32)[:, None]
    vectors = fit(rows).apply(rows)
    assert (np.diff(vectors @ vectors[0]) < 0).all()


def test_explained_variance_and_residual_are_those_of_pca():
    rows = features(2000)
    projection = fit(rows)
    variances = np.linalg.eigvalsh(np.cov(rows.astype(float), rowvar=False))[::-1]
    np.testing.assert_allclose(projection.explained, variances[:31] / variances.sum(), rtol=1e-3)
    assert projection.residual(rows).mean() == pytest.approx(1 - projection.explained.sum(), abs=0.04)


def test_rows_of_a_new_kind_have_a_larger_residual():
    projection = fit(features(1000))
    familiar = features(200, seed=1)
    assert projection.residual(familiar[:, ::-1]).mean() > 2 * projection.residual(familiar).mean()


def test_each_block_gets_its_share_whatever_its_units():
    random = np.random.default_rng(0)
    rows = np.hstack([1000 * random.normal(size=(500, 50)), random.normal(size=(500, 3)) * [1e-3, 1, 50]])
    shares = (rows * fit(rows, [ColumnGroup(50, 1, False), ColumnGroup(3, 3, True)]).scale).var(axis=0)
    np.testing.assert_allclose([shares[:50].sum(), *shares[50:]], 0.25, rtol=1e-3)


def test_the_way_rows_are_cut_does_not_matter():
    rows = features(900)
    pieces = np.split(rows, [1, 400])
    cut = RowBlocks([piece.copy for piece in pieces], [len(piece) for piece in pieces], WIDTH)
    np.testing.assert_allclose(fit(cut).apply(rows), fit(rows).apply(rows), atol=1e-3)


@pytest.mark.parametrize("taught", [False, True])
def test_stored_arrays_give_back_the_same_projection(taught):
    rows = features(600)
    projection = fit(rows, lesson=(rows[:80], rows[:80, :9]) if taught else None)
    np.testing.assert_array_equal(Projection.from_arrays(projection.arrays()).apply(rows), projection.apply(rows))
    assert projection.apply(rows[:0]).shape == (0, 32)


def test_unusable_rows_are_refused():
    rows = features(10)
    with pytest.raises(UsageError, match="199 features"):
        fit(rows, [ColumnGroup(199)])
    with pytest.raises(UsageError, match="rows of 200 features"):
        fit(rows).apply(rows[:, :5])
    with pytest.raises(UsageError, match="10 rows of features but 9"):
        fit(rows, lesson=(rows, rows[:9]))
    rows[3, 3] = np.nan
    with pytest.raises(UsageError, match="NaN"):
        fit(rows)


def test_applying_needs_no_learning_code():
    code = "import sys; from imshard.projection import Projection; print({'imshard.learn', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
