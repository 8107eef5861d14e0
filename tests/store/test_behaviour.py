"""One behaviour, on disk and on S3."""

import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from distributed import Client

import imshard
from imshard.errors import RunError, SourceError, StoreError, UsageError
from imshard.features import create_descriptor
from imshard.images.decode import Picture
from imshard.store.files import Store
from imshard.store.leases import hold_lease
from tests.conftest import KEY, SECRET
from tests.support import (
    assert_each_finds_itself,
    build,
    column,
    contents,
    encoded,
    manifest_of,
    picture,
    segments_in,
    write,
)


def put(place, *seeds):
    for seed in seeds:
        place.put(f"in/{seed} é#[1]%20.jpg", encoded(picture(seed)))


def test_objects_are_whole_listed_and_created_once(place):
    objects = Store(place / "store").objects
    objects.put("a/b/one", [b"12", b"3"])
    assert (objects.get("a/b/one"), b"".join(objects.stream("a/b/one"))) == (b"123", b"123")
    assert [objects.create("a/two", content) for content in (b"first", b"second")] == [True, False]
    assert {(entry.name, entry.size) for entry in objects.list("a")} == {("a/b/one", 3), ("a/two", 5)}
    objects.delete("a/b/one")
    objects.delete("a/b/one")
    assert list(objects.list("a/b")) == []
    with pytest.raises(FileNotFoundError):
        objects.get("a/b/one")
    assert SECRET.encode() not in pickle.dumps(objects)


def test_one_of_many_racing_writers_wins(place, request):
    if "moto" in request.node.name:
        pytest.skip("moto's conditional writes are not atomic")
    objects = Store(place / "store").objects
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda number: objects.create("snapshots/1", b"%d" % number), range(8)))
    assert won.count(True) == 1
    assert objects.get("snapshots/1") == b"%d" % won.index(True)


def test_nights_rollback_and_gc(place):
    store = place / "store"
    put(place, *range(8))
    build(place / "in", store)
    first, reader = contents(store), imshard.open(store)
    put(place, 8)
    place.delete("in/0 é#[1]%20.jpg")
    place.put("in/moved.jpg", place.get("in/1 é#[1]%20.jpg"))
    place.delete("in/1 é#[1]%20.jpg")
    night = build(None, store)
    assert (night.added, night.removed, night.moved, night.decoded) == (1, 1, 1, 1)
    assert_each_finds_itself(store, place / "in")

    imshard.gc(store)
    assert reader.search(picture(0), k=1)["path"].to_pylist() == [place / "in/0 é#[1]%20.jpg"]
    assert (imshard.rollback(store).snapshot, contents(store)) == (3, first)
    foretold = imshard.gc(store, keep_days=0, dry_run=True)
    assert imshard.gc(store, keep_days=0) == foretold and foretold.bytes > 0
    files = Store(store).objects
    left = {entry.name for kind in ("segments", "models", "indexes", "runs") for entry in files.list(kind)}
    assert left <= {file.name for file in manifest_of(store).files()}
    assert (imshard.check(store).damaged, contents(store)) == ([], first)
    with pytest.raises(StoreError, match="no longer whole"):
        imshard.rollback(store, 2)
    with pytest.raises(UsageError, match="no snapshot 9"):
        imshard.rollback(store, 9)
    assert build(None, store).indexed == 8


def test_damage_is_named_and_repaired(place, tmp_path):
    store = place / "store"
    put(place, *range(12))
    build(place / "in", store, settings={"shard_size": 4})
    before, ids, manifest = contents(store), column(store, "id"), manifest_of(store)
    features = [segment.arrays[manifest.descriptors[0].key].chunk.name for segment in segments_in(store)]
    vectors, thumbnails = (
        manifest.tiers[0].partitions[0].vectors.chunk.name,
        segments_in(store)[2].tables["thumbnails"].name,
    )
    place.put(f"store/{features[0]}", place.get(f"store/{features[1]}"))
    place.delete(f"store/{thumbnails}")
    place.put(f"store/{vectors}", bytes([place.get(f"store/{vectors}")[0] ^ 1]) + place.get(f"store/{vectors}")[1:])
    assert set(imshard.check(store).damaged) == {features[0], thumbnails, vectors}
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    with pytest.raises(StoreError, match=vectors):
        imshard.open(store).search(picture(1))
    with pytest.raises(StoreError, match=features[0]):
        build(None, store, refit=True)
    assert imshard.check(store, repair=True).repaired
    assert build(None, store).decoded == 8
    assert (contents(store), column(store, "id"), imshard.check(store).damaged) == (before, ids, [])
    assert_each_finds_itself(store, place / "in")


def test_no_damaged_file_gives_a_wrong_answer(photos, store):
    def answers():
        collection = imshard.open(store)
        tables = [collection.search(picture(3)), collection.images(), collection.clusters(), collection.duplicates()]
        return [table.to_pylist() for table in tables], collection.vectors().compute().tolist()

    write(photos.parent / "labels.csv", b"path,label\n00001.jpg,cat\n")
    build(photos, store, labels=photos.parent / "labels.csv")
    expected = answers()
    for name in [file.name for file in manifest_of(store).files()] + [
        str(each.relative_to(store)) for each in store.glob("annotations/*/*")
    ]:
        whole = (store / name).read_bytes()
        (store / name).write_bytes(
            whole[: len(whole) // 2] + bytes([whole[len(whole) // 2] ^ 4]) + whole[len(whole) // 2 + 1 :]
        )
        assert imshard.check(store).damaged == [name]
        try:
            assert answers() == expected
        except StoreError as error:
            assert name in str(error)
        (store / name).write_bytes(whole)


def test_a_damaged_or_newer_snapshot_is_refused(photos, store):
    build(photos, store)
    build(None, store, refit=True)
    newest = store / "snapshots/00000002.json"
    document = json.loads(newest.read_text())
    newest.write_text(json.dumps(document | {"format": 99}))
    with pytest.raises(StoreError, match="Upgrade imshard"):
        imshard.open(store)
    newest.write_text(json.dumps(document).replace('"indexed": 12', '"indexed": 13'))
    with pytest.raises(StoreError, match=r"00000002\.json is damaged"):
        imshard.open(store)
    assert imshard.rollback(store).indexed == len(imshard.open(store)) == 12


def test_rollback_waits_for_gc_and_keeps_labels(photos, store):
    build(photos, store)
    write(photos.parent / "labels.csv", b"path,label\n00001.jpg,cat\n")
    build(None, store, refit=True, labels=photos.parent / "labels.csv")
    with hold_lease(Store(str(store)), 3, "gc"), pytest.raises(RunError, match="is running"):
        imshard.rollback(store)
    imshard.rollback(store)
    write(store / "segments/notes.txt", b"not ours")
    imshard.gc(store, keep_days=0)
    assert column(store, "label")[str(photos / "00001.jpg")] == "cat"
    assert (store / "segments/notes.txt").exists()


def test_plain_zarr_and_duckdb_read_the_store(photos, store):
    build(photos, store, settings={"shard_size": 5})
    manifest, found = manifest_of(store), {}
    for segment in segments_in(store):
        features = zarr.open_array((store / segment.arrays[manifest.descriptors[0].key].chunk.name).parent, mode="r")
        rows = duckdb.read_parquet(str(store / segment.rows.name)).project("path, slot").fetchall()
        found |= {path: features[slot].tobytes() for path, slot in rows}
    assert found == contents(store)
    for array in manifest.tiers[0].partitions[0].arrays.values():
        np.testing.assert_array_equal(
            zarr.open_array((store / array.chunk.name).parent, mode="r"), Store(str(store)).read_array(array)
        )


def test_credentials_and_endpoint_come_from_a_profile_and_are_not_stored(bucket, moto, tmp_path, monkeypatch):
    put(bucket, 1, 2)
    lines = [f"aws_access_key_id = {KEY}", f"aws_secret_access_key = {SECRET}", f"endpoint_url = {moto}"]
    write(tmp_path / "aws", "\n".join(["[profile night]", "region = us-east-1", *lines]).encode())
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    for name, value in {
        "CONFIG_FILE": tmp_path / "aws",
        "SHARED_CREDENTIALS_FILE": os.devnull,
        "PROFILE": "night",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", str(value))
    assert build(bucket / "in", bucket / "store").indexed == 2
    objects = Store(bucket / "store").objects
    names = [entry.name for kind in ("snapshots", "tables", "segments", "runs") for entry in objects.list(kind)]
    assert names and not any(SECRET.encode() in objects.get(name) for name in names)


def test_a_remote_store_is_searched_from_the_local_cache(bucket):
    put(bucket, *range(6))
    build(bucket / "in", bucket / "store")
    expected = imshard.open(bucket / "store").search(picture(2))
    for file in manifest_of(bucket / "store").files():
        bucket.delete(f"store/{file.name}")
    assert imshard.open(bucket / "store").search(picture(2)) == expected
    assert imshard.check(bucket / "store").damaged


@pytest.mark.parametrize("copy", ["rows", "spare"])
def test_a_damaged_table_of_rows_is_mended_with_its_ids_and_labels(photos, store, copy):
    build(photos, store)
    imshard.open(store).label({photos / "00003.jpg": "cat"})
    (photos / "00003.jpg").rename(photos / "renamed.jpg")
    build(None, store)
    before = imshard.open(store).images()
    (store / getattr(segments_in(store)[0], copy).name).write_bytes(b"noise")
    assert imshard.check(store, repair=True).repaired
    assert build(None, store).decoded == 0
    imshard.gc(store, keep_days=0)
    assert (imshard.open(store).images(), imshard.check(store).damaged) == (before, [])
    assert column(store, "label")[str(photos / "renamed.jpg")] == "cat"


def test_a_refit_and_gc_erase_a_deleted_image(photos, store):
    def traces():
        found = 0
        for file in filter(Path.is_file, store.rglob("*")):
            read = {".parquet": pq.read_table, ".arrows": lambda file: pa.ipc.open_stream(file).read_all()}.get(
                file.suffix
            )
            cells = read(file).to_pydict().values() if read else [[file.read_bytes()]]
            values = [each for cell in cells for each in cell]
            found += path in values or any(mark in each for each in values if type(each) is bytes for mark in marks)
        return found

    build(photos, store, settings={"teacher": {"hsv": {}}})
    path = str(photos / "00003.jpg")
    taught = create_descriptor("hsv")
    lesson = taught.describe(taught.prepare(Picture(Path(path).read_bytes()))[None]).astype(taught.dtype).tobytes()
    marks = [imshard.open(store).thumbnail(path), contents(store)[path], lesson]
    os.unlink(path)
    build(None, store)
    imshard.gc(store, keep_days=0)
    assert traces() == len(marks)
    build(None, store, refit=True)
    imshard.gc(store, keep_days=0)
    assert traces() == 0


def test_a_refused_first_run_leaves_no_folder(tmp_path, store):
    with pytest.raises(SourceError):
        build(tmp_path / "absent", store)
    assert not store.exists()


@pytest.mark.parametrize("remote_workers", [False, True])
def test_workers_keep_no_copy_of_a_remote_index(bucket, tmp_path, remote_workers):
    put(bucket, *range(6))
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, processes=False, set_as_default=False, **loopback) as client:
        for seed in range(3):
            options = {"client": client} if remote_workers else {}
            build(bucket / "in", bucket / "store", settings={"seed": seed}, **options)
            assert not [file for file in (tmp_path / "cache").glob("imshard/stores/**/*") if file.is_file()]
