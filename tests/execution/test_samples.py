"""What a model is fitted on depends on the images alone, however the work is cut."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings, strategies as st

import imshard
from imshard.config import resolve
from imshard.errors import UsageError
from imshard.execution import samples
from imshard.execution.job import Job, Request
from imshard.execution.progress import no_progress
from imshard.store.files import Store
from imshard.store.parts import VECTORS
from imshard.store.rows import content_keys, gather_rows
from imshard.store.selection import Selection
from imshard.store.snapshots import latest_snapshot
from tests.support import build, column, fill, manifest_of, segments_in


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Over 700 vectors in segments of 64, some of them identical and some failed."""
    root, values = tmp_path_factory.mktemp("samples"), np.random.default_rng(0).normal(size=(800, 4))
    values[::7], values[::50] = values[1], 0
    pq.write_table(pa.table({"vector": list(values)}), root / "vectors.parquet")
    imshard.index(root / "vectors.parquet", store=root / "store", workers=1, settings={"shard_size": 1})
    store = Store(str(root / "store"))
    job = Job.of(resolve([{"workers": 2}]), Request(), store, latest_snapshot(store), None, no_progress)
    with job.workers:
        yield job


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(1, 900), st.integers(1, 300), st.integers(0, 3), st.sampled_from([2, 1000]))
def test_a_sample_is_the_lowest_lots_in_blocks_of_one_length(job, count, rows, seed, scattered):
    job, segments = replace(job, config=resolve([{"seed": seed}])), segments_in(job.store.location)
    images = gather_rows(job.store, segments, ["digest"])
    lots = content_keys(images).view(np.uint64) * np.uint64(2 * seed + 1)
    places = np.sort(images["place"].to_numpy()[np.argsort(lots, kind="stable")[:count]])
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(samples, "_SCATTERED_SEGMENTS", scattered)
        blocks = samples.sample_blocks(job, manifest_of(job.store.location).pages, [VECTORS], count, rows)
    assert {len(block) for block in blocks[:-1]} <= {rows}
    expected = Selection.of(job.store, segments, [VECTORS], places)()
    np.testing.assert_array_equal(np.concatenate([block() for block in blocks]), expected)


def test_samples_and_clusters_grow_with_the_collection():
    default, sizes = resolve([]), [20_000, 10**7, 10**9]
    assert [default.projection.sample_size(each) for each in sizes] == [10_000, 100_000, 10**7]
    assert [default.clusters.count(each) for each in sizes] == [100, 2236, 22361]
    assert [default.clusters.sample_size(each) for each in sizes] == [20_000, 223_600, 2_236_100]
    assert resolve([{"clusters.sample": "100000"}]).clusters.count(10**9) == 224
    with pytest.raises(UsageError, match=r"Setting 'clusters\.sample' cannot be 'most'"):
        resolve([{"clusters.sample": "most"}])


def test_fits_on_all_the_images_do_not_depend_on_the_workers(tmp_path, cluster):
    fill(tmp_path / "in", range(60))
    everything = {"projection.sample": "all", "clusters.sample": "all"}
    build(tmp_path / "in", tmp_path / "one", settings=everything)
    build(tmp_path / "in", tmp_path / "two", settings=everything | {"shard_size": 7}, client=cluster)
    build(tmp_path / "in", tmp_path / "few", settings={"projection.sample": 20, "clusters.sample": 20})
    one, two, few = (imshard.open(tmp_path / name).vectors().compute() for name in ("one", "two", "few"))
    assert np.allclose(one, two, atol=2e-3) and not np.allclose(one, few, atol=2e-3)
    assert column(tmp_path / "one", "cluster") == column(tmp_path / "two", "cluster")
