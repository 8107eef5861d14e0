"""A large store is read a part at a time, with the answers that it would give whole."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imshard
from imshard.snapshot import state
from tests.miniature import miniature

CONDITIONS = [None, "label = 'cat' OR score > 100", "note = '3'", "score IS NULL", "false"]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Three tables whose own columns differ in name and in type."""
    root, random = tmp_path_factory.mktemp("parts"), np.random.default_rng(0)
    own = [{"score": range(150), "note": range(150)}, {"score": np.arange(150) / 2, "note": ["x"] * 150}, {}]
    (root / "in").mkdir()
    for number, more in enumerate(own):
        pq.write_table(pa.table({"vector": list(random.normal(size=(150, 4)))} | more), root / f"in/{number}.parquet")
    with miniature(10):
        imshard.index(root / "in", store=root / "store", workers=1, settings={"shard_size": 1})
    imshard.open(root / "store").label({f"{root}/in/{number}.parquet#70": "cat" for number in range(3)})
    return root / "store"


def answers(store, condition, folder):
    photos, folder = imshard.open(store), folder.mkdir() or folder
    counts = [photos.export(folder / name, vectors=True, where=condition) for name in ("a.parquet", "a.csv")]
    tables = [
        photos.images(where=condition),
        photos.search(f"{store.parent}/in/2.parquet#9", where=condition),
        pq.read_table(folder / "a.parquet"),
    ]
    return counts, (folder / "a.csv").read_text(), tables


@pytest.mark.parametrize("condition", CONDITIONS)
def test_parts_give_what_the_whole_does(large, condition, tmp_path, monkeypatch):
    whole = answers(large, condition, tmp_path / "whole")
    assert whole[0] == [[450, 52, 1, 150, 0][CONDITIONS.index(condition)]] * 2
    monkeypatch.setattr(state, "ROWS_A_PART", 100)
    assert len(list(imshard.open(large)._images.in_parts())) > 3
    assert answers(large, condition, tmp_path / "parts") == whole


def test_a_value_that_the_common_type_cannot_hold_is_an_error(tmp_path, store):
    for number, value in enumerate([pa.array([2**63 + 1], pa.uint64()), pa.array([-1])]):
        pq.write_table(pa.table({"vector": [[1.0, number]], "hash": value}), tmp_path / f"{number}.parquet")
    imshard.index(tmp_path / "*.parquet", store=store, workers=1)
    with pytest.raises(imshard.ImshardError, match="'hash' as uint64"):
        imshard.open(store).images()
