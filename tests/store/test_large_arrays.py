"""Arrays that are verified, and fetched, a block at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

import imshard
from imshard.errors import StoreError
from imshard.store import large_arrays
from imshard.store.buckets import RemoteObjects
from imshard.store.files import Store
from imshard.store.large_arrays import open_large, write_large
from tests.support import manifest_of

QUICK = settings(derandomize=True, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(large_arrays, "BLOCK_BYTES", 64)


@QUICK
@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.sampled_from([1, 3, 40]), st.data())
def test_any_rows_read_as_they_were_written(tmp_path_factory, small_blocks, lengths, width, data):
    store, values = Store(str(tmp_path_factory.mktemp("store"))), np.arange(sum(lengths) * width, dtype=np.int16)
    values = values.reshape(-1, width)
    array = write_large(store, "a/b", np.split(values, np.cumsum(lengths)[:-1]), "int16", values.shape)
    rows = np.array(data.draw(st.lists(st.integers(0, len(values) - 1))), np.int64)
    for key in (rows, data.draw(st.slices(len(values)).filter(lambda each: each.step is None)), values[:, 0] % 3 == 0):
        np.testing.assert_array_equal(open_large(store, array)[key], values[key])


def test_damage_is_met_only_by_those_who_use_its_block(place, small_blocks):
    store, values = Store(place / "store", cached=True), np.arange(0, 40_000, 2)
    array = write_large(store, "a/b", [values], "int64", values.shape)
    wanted = np.array([-1, 0, 1, 20_001, 39_998, 50_000])
    assert open_large(store, array).searchsorted(wanted).tolist() == values.searchsorted(wanted).tolist()
    place.put(f"store/{array.chunk.name}", np.where(values == 2600, 7, values).tobytes())
    assert open_large(store, array)[np.array([0, 5000])].tolist() == [0, 10_000]
    with pytest.raises(StoreError, match=array.chunk.name):
        open_large(store, array)[np.array([1300])]


def test_a_search_of_a_remote_store_fetches_a_small_part_of_the_index(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(large_arrays, "BLOCK_BYTES", 2048)  # As small beside this index as they are beside a real one.
    random = np.random.default_rng(0)
    values = (random.normal(size=(300, 64))[np.arange(30_000) // 100] + random.normal(0, 0.3, (30_000, 64))).astype(
        "f4"
    )
    pq.write_table(pa.table({"vector": pa.FixedSizeListArray.from_arrays(values.ravel(), 64)}), tmp_path / "v.parquet")
    imshard.index(tmp_path / "v.parquet", store=tmp_path / "store", workers=1, settings={"duplicates.find": False})
    files = [each.name for each in manifest_of(tmp_path / "store").files()]
    for file in [*map((tmp_path / "store").joinpath, files), *tmp_path.glob("store/*/**/*.json")]:
        bucket.put(str(file.relative_to(tmp_path)), file.read_bytes())
    fetched, get_range = [], RemoteObjects.get_range
    monkeypatch.setattr(
        RemoteObjects, "get_range", lambda *asked: fetched.append(asked[3] - asked[2]) or get_range(*asked)
    )
    for _ in range(2):
        assert imshard.open(bucket / "store").search(values[7]) == imshard.open(tmp_path / "store").search(values[7])
        fetched.append(0)
    (tier,) = manifest_of(tmp_path / "store").tiers[0].partitions
    assert 0 < sum(fetched) < 0.25 * sum(each.chunk.size for each in [tier.vectors, tier.places, *tier.arrays.values()])
    assert fetched[-2:] == [0, 0]
