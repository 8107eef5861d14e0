"""Nightly runs over a collection that changes."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image

import imshard
from imshard.errors import RunError, UsageError
from imshard.stages.compact import SMALL_SEGMENTS
from tests.support import (
    PIXELS,
    after_scan,
    assert_each_finds_itself,
    build,
    column,
    contents,
    encoded,
    fill,
    manifest_of,
    picture,
    segments_in,
    statuses,
    write,
)


def changes(summary):
    return {
        name: count for name in ("added", "changed", "moved", "removed", "decoded") if (count := getattr(summary, name))
    }


def vectors_by_path(store):
    collection = imshard.open(store)
    return dict(zip(collection.images()["path"].to_pylist(), collection.vectors().compute(), strict=True))


def assert_exact_search_is_brute_force(store, queries):
    vectors = vectors_by_path(store)
    for query in map(str, queries):
        expected = sorted(vectors, key=lambda path: -vectors[path] @ vectors[query])[:5]
        assert imshard.open(store).search(query, k=5, exact=True, rerank=False)["path"].to_pylist() == expected


@pytest.mark.parametrize("count", [1, 2, 7, 255])
def test_a_collection_of_any_size_works_with_default_settings(tmp_path, store, count):
    fill(tmp_path / "in", range(count))
    assert imshard.index(tmp_path / "in", store=store).indexed == count
    collection = imshard.open(store)
    assert_each_finds_itself(store, tmp_path / "in")
    assert len(collection.search(picture(999), k=1000)) == sum(collection.clusters()["size"].to_pylist()) == count


def test_odd_and_identical_pictures_give_no_nan(tmp_path, store):
    for name, size in {"dot": (1, 1), "line": (1, 5000), "flat": (64, 64)}.items():
        write(tmp_path / f"odd/{name}.png", encoded(Image.new("RGB", size, name == "flat" and "teal"), "PNG"))
    assert imshard.index(tmp_path / "odd", store=store, profile="fast", workers=1).indexed == 3
    assert np.isfinite(imshard.open(store).vectors().compute()).all()
    same = encoded(picture(1))
    for number in range(2000):
        write(tmp_path / f"same/{number}.jpg", same)
    assert build(tmp_path / "same", tmp_path / "second").indexed == 2000
    assert len(set(column(tmp_path / "second", "id").values())) == 2000
    assert imshard.open(tmp_path / "second").search(same, k=3)["similarity"].to_pylist() == pytest.approx(
        [1] * 3, abs=2e-3
    )


def test_bad_files_are_rows_and_disturb_no_others(photos, store):
    bad = {"00003a.jpg": b"", "00005a.jpg": b"<html>", "00007a.jpg": encoded(picture(1, (300, 300)))[:1500]}
    for name, content in {**bad, "00008a.jpg": bytes(20_001)}.items():
        write(photos / name, content)
    summary = build(photos, store, settings={"limits.max_file_bytes": 20_000})
    assert (summary.listed, summary.indexed, summary.failed) == (16, 12, 4)
    assert statuses(store) == dict.fromkeys(bad, "corrupt") | {"00008a.jpg": "too_large"}
    assert_each_finds_itself(store, list(column(store, "id")))
    assert changes(build(None, store)) == {}


def test_corrupt_files_never_block_a_night(tmp_path, store):
    for number in range(150):
        write(tmp_path / f"in/{number}.jpg", b"<html>")
    assert (build(tmp_path / "in", store, settings={"shard_size": 8}).failed, len(imshard.open(store))) == (150, 0)
    fill(tmp_path / "in", [500])
    assert changes(build(None, store)) == {"added": 1, "decoded": 1}
    assert_each_finds_itself(store, tmp_path / "in/00500.jpg")


def test_work_follows_the_change_and_the_index_keeps_its_recall(tmp_path, store):
    files = fill(tmp_path / "in", range(10_000))
    build(tmp_path / "in", store, workers=2)
    before, segments = manifest_of(store), segments_in(store)
    unchanged = build(None, store)
    assert (changes(unchanged), unchanged.snapshot) == ({}, 1)
    new = fill(tmp_path / "in", range(10_000, 10_010))
    assert changes(build(None, store)) == {"added": 10, "decoded": 10}
    after = manifest_of(store)
    assert segments_in(store)[: len(segments)] == segments
    assert (after.tiers[0], after.tiers[1].rows) == (before.tiers[0], 10)
    assert after.models["clusters"] == before.models["clusters"]
    for file in files[:300]:
        file.unlink()
    assert changes(build(None, store)) == {"removed": 300}
    assert_each_finds_itself(store, new + files[300:400])
    collection, queries = imshard.open(store), [picture(seed) for seed in range(200, 400)]
    found, exact = (
        collection.search(queries, rerank=False, exact=each).select(["query", "path"]) for each in (False, True)
    )
    assert collection.status()["index"] != "exact"
    assert len(found.join(exact, ["query", "path"], join_type="inner")) >= 0.9 * len(exact)
    assert all(map(os.path.exists, found["path"].to_pylist()))


def test_add_overwrite_delete_rename_and_repair(tmp_path, store):
    root = tmp_path / "in"
    files = fill(root, range(60))
    write(root / "broken.jpg", b"")
    write(tmp_path / "labels.csv", b"path,label\n00002.jpg,cat\nin/00000.jpg,dog\n")
    build(root, store, labels=tmp_path / "labels.csv")
    before = column(store, "id")
    write(root / "new.jpg", 100)
    write(files[0], 101)
    files[1].unlink()
    renamed = files[2].rename(root / "renamed.jpg")
    write(root / "broken.jpg", 102)
    assert changes(build(None, store)) == {"added": 1, "changed": 2, "moved": 1, "removed": 1, "decoded": 3}
    after, labels = column(store, "id"), column(store, "label")
    assert set(after) == set(map(str, root.iterdir()))
    assert (after[str(renamed)], after[str(files[0])]) == (before[str(files[2])], before[str(files[0])])
    assert (labels[str(renamed)], labels[str(files[0])]) == ("cat", "dog")
    assert_exact_search_is_brute_force(store, [files[0], renamed, root / "new.jpg", root / "broken.jpg"])


def test_content_decides_what_happened_to_a_file(tmp_path, store):
    root = tmp_path / "in"
    a, b, c, d = (write(root / f"{name}.bmp", encoded(picture(seed), "BMP")) for seed, name in enumerate("abcd"))
    build(root, store)
    before = column(store, "id")
    a.rename(root / "swap")
    b.rename(a)
    (root / "swap").rename(b)
    dates = c.stat()
    write(c, encoded(picture(9), "BMP"))
    os.utime(c, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    d.touch()
    assert changes(build(None, store)) == {"moved": 2, "changed": 1, "decoded": 1}
    assert column(store, "id") == before | {str(a): before[str(b)], str(b): before[str(a)]}
    assert_each_finds_itself(store, root)
    d.rename(root / "e.bmp")
    build(None, store)
    shutil.copy(root / "e.bmp", d)
    build(None, store)
    ids = column(store, "id")
    assert len(set(ids.values())) == 5
    assert ids[str(root / "e.bmp")] == before[str(d)]


@pytest.mark.parametrize("left", [None, 0, 3])
def test_a_source_that_is_mostly_gone_is_refused_until_confirmed(photos, store, left):
    build(photos, store)
    for file in sorted(photos.iterdir())[left:]:
        file.unlink()
    if left is None:
        photos.rmdir()
    with pytest.raises(RunError, match="--allow-deletions"):
        build(None, store)
    assert len(imshard.open(store)) == 12
    assert build(None, store, allow_deletions=True).indexed == (left or 0)


@pytest.mark.parametrize("announced", [True, False])
def test_a_moved_root_decodes_nothing_and_keeps_ids_and_labels(tmp_path, photos, store, announced):
    write(tmp_path / "labels.csv", b"path,label\n00002.jpg,cat\n")
    build(photos, store, labels=tmp_path / "labels.csv")
    before = column(store, "id")
    moved = shutil.copytree(photos, tmp_path / "elsewhere")
    shutil.rmtree(photos)
    summary = build(None, store, move_sources={photos: moved}) if announced else build(moved, store)
    assert changes(summary) == {"moved": 12}
    assert column(store, "id") == {path.replace(str(photos), str(moved)): each for path, each in before.items()}
    assert column(store, "label")[str(moved / "00002.jpg")] == "cat"
    assert imshard.open(store).status()["sources"] == [str(photos)] * (not announced) + [str(moved)]


def test_sources_accumulate_and_can_be_removed(tmp_path, photos, store):
    fill(photos / "inner", [50, 51])
    build(photos, store)
    fill(tmp_path / "more", [60])
    assert build([tmp_path / "more", photos / "inner"], store).indexed == 15
    assert changes(build(None, store, remove_sources=[photos])) == {"removed": 12}
    assert set(column(store, "source").values()) == {str(tmp_path / "more"), str(photos / "inner")}
    with pytest.raises(UsageError, match="not a source"):
        build(None, store, remove_sources=[photos])


def test_a_file_that_vanishes_before_it_is_read_is_missing(photos, store):
    build(photos, store, wrap=after_scan((photos / "00004.jpg").unlink))
    assert statuses(store) == {"00004.jpg": "missing"}
    fill(photos, [4])
    assert (changes(build(None, store)), statuses(store)) == ({"added": 1, "decoded": 1}, {})


def test_an_unreadable_folder_keeps_its_images(photos, store, monkeypatch):
    fill(photos / "locked/deep", range(100, 130))
    build(photos, store)
    open_path = os.open

    def refusing(path, *arguments, **options):  # Permissions would not stop root, who may be running the tests.
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return open_path(path, *arguments, **options)

    with monkeypatch.context() as patched:
        patched.setattr(os, "open", refusing)
        assert (build(None, store).indexed, statuses(store)) == (42, {"locked": "unreadable"})
    assert (changes(build(None, store)), statuses(store)) == ({}, {})


def test_an_edited_file_that_cannot_be_read_keeps_its_row_until_it_can(photos, store):
    build(photos, store)
    before, file = contents(store), write(photos / "00001.jpg", 77)
    assert build(None, store, wrap=after_scan(lambda: (file.unlink(), file.mkdir()))).snapshot == 1
    assert contents(store) == before
    file.rmdir()
    write(file, 77)
    assert changes(build(None, store)) == {"changed": 1, "decoded": 1}


def test_a_run_in_which_most_reads_fail_is_refused(photos, store):
    build(photos, store)
    fill(photos / "mount", range(100, 220))
    with pytest.raises(RunError, match="120 of the 120 files tried could not be read"):
        build(None, store, wrap=after_scan(lambda: shutil.rmtree(photos / "mount")))
    assert imshard.open(store).snapshot == 1
    fill(photos / "mount", range(100, 220))
    assert build(None, store).indexed == 132


def test_other_features_of_the_same_width_are_never_mixed(tmp_path, photos, store):
    build(photos, store, settings={"descriptors": {"troublesome": {"power": 1}}})
    fill(photos, [40])
    changed = {"descriptors": {"troublesome": {"power": 3}}}
    assert build(None, store, settings=changed).decoded == 13
    build(photos, tmp_path / "fresh", settings=changed)
    assert contents(store) == contents(tmp_path / "fresh")
    assert_each_finds_itself(store, photos)


def test_adding_a_descriptor_computes_only_that_one(tmp_path, photos, store):
    build(photos, store)
    (photos / "00003.jpg").unlink()
    build(None, store)
    before, segments = manifest_of(store), segments_in(store)
    both = {"descriptors": {**PIXELS["descriptors"], "troublesome": {}}}
    assert changes(build(None, store, settings=both)) == {"decoded": 11}
    for old, new in zip(segments, segments_in(store), strict=True):
        key = before.descriptors[0].key
        assert (new.arrays[key], new.tables["thumbnails"]) == (old.arrays[key], old.tables["thumbnails"])
    build(photos, tmp_path / "fresh", settings=both)
    assert contents(store) == contents(tmp_path / "fresh")
    reweighted = imshard.index(store=store, settings={"descriptors.pixels.weight": 3})
    assert (reweighted.decoded, reweighted.refit) == (0, "settings")


def test_shard_size_and_workers_change_nothing(tmp_path, cluster):
    fill(tmp_path / "in", range(300))
    a, b = tmp_path / "a", tmp_path / "b"
    build(tmp_path / "in", a, settings={"shard_size": 17})
    build(tmp_path / "in", b, client=cluster)
    assert contents(a) == contents(b)
    assert (column(a, "id"), column(a, "cluster")) == (column(b, "id"), column(b, "cluster"))
    np.testing.assert_allclose(imshard.open(a).vectors(), imshard.open(b).vectors(), atol=2e-3)


def test_a_store_that_began_small_ends_as_a_fresh_one(tmp_path, store):
    fill(tmp_path / "in", range(10))
    build(tmp_path / "in", store)
    fill(tmp_path / "in", range(10, 600))
    grown = build(None, store)
    assert (grown.refit, grown.decoded) == ("growth", 590)
    build(tmp_path / "in", tmp_path / "fresh")
    np.testing.assert_allclose(imshard.open(store).vectors(), imshard.open(tmp_path / "fresh").vectors(), atol=2e-3)
    again = build(None, store, refit=True)
    assert (again.refit, again.decoded, again.reread) == ("requested", 0, 0)


def test_a_new_kind_of_picture_brings_a_refit(tmp_path, store):
    for seed in range(1500):
        write(tmp_path / f"in/{seed}.png", encoded(picture(seed).convert("L"), "PNG"))
    build(tmp_path / "in", store, settings={"projection.dimensions": 32})
    for seed in range(1500, 1720):
        write(tmp_path / f"in/{seed}.png", encoded(picture(seed).convert("L"), "PNG"))
    assert build(None, store).refit is None
    fill(tmp_path / "in", range(2000, 2220))
    assert build(None, store).refit == "drift"


def test_the_teacher_sees_each_image_once_and_nights_do_not_need_it(photos, store):
    taught = PIXELS | {"teacher": {"troublesome": {}}}
    assert build(photos, store, settings=taught).reread == 12
    fill(photos, [20])
    assert build(None, store, settings=taught).reread == 0
    assert build(None, store, settings=taught, refit=True).reread == 1
    assert imshard.open(store).status()["models"]["projection"]["taught"] == 13
    assert_each_finds_itself(store, photos)


def test_small_segments_and_deleted_rows_are_compacted(tmp_path, store):
    root = tmp_path / "in"
    files = fill(root, range(200))
    write(root / "broken.jpg", b"")
    build(root, store, settings={"shard_size": 2})
    before, thumbnail = column(store, "id"), imshard.open(store).thumbnail(files[150])
    assert len(segments_in(store)) > SMALL_SEGMENTS
    fill(root, [300])
    assert changes(build(None, store)) == {"added": 1, "decoded": 1}
    assert len(segments_in(store)) == 2
    for file in files[:80]:
        file.unlink()
    build(None, store)
    assert sum(segment.slots for segment in segments_in(store)) == 122
    build(root, tmp_path / "fresh")
    assert contents(store) == contents(tmp_path / "fresh")
    assert (column(store, "id")[str(files[150])], statuses(store)) == (
        before[str(files[150])],
        {"broken.jpg": "corrupt"},
    )
    assert imshard.open(store).thumbnail(files[150]) == thumbnail
    assert_each_finds_itself(store, files[80:])


def test_a_dry_run_foretells_the_run_and_writes_nothing(photos, store):
    first = build(photos, store, dry_run=True)
    assert (first.added, store.exists()) == (12, False)
    assert first.estimated_seconds >= 0 and first.estimated_bytes > 12 * 500
    build(photos, store)
    fill(photos, [20, 21])
    write(photos / "00000.jpg", 22)
    (photos / "00001.jpg").unlink()
    (photos / "00002.jpg").rename(photos / "moved.jpg")
    files = set(store.rglob("*"))
    foretold = build(None, store, dry_run=True)
    assert set(store.rglob("*")) == files
    counts = {"listed", "indexed", "failed", "skipped", "added", "changed", "moved", "removed"}
    assert foretold.model_dump(include=counts) == build(None, store).model_dump(include=counts)


def test_labels_from_folders_and_from_a_file(tmp_path, store, caplog):
    (cat,), (dog,) = fill(tmp_path / "in/007", [1]), fill(tmp_path / "in/NA", [2])
    build(tmp_path / "in", store, labels="folders")
    assert column(store, "label") == {str(cat): "007", str(dog): "NA"}
    write(tmp_path / "l.csv", b"Path;Label\r\n007\\00001.jpg;cat\r\nnowhere.jpg;x\r\n")
    build(None, store, labels=tmp_path / "l.csv")
    assert "1 of the 2 rows" in caplog.text and "nowhere.jpg" in caplog.text
    assert column(store, "label") == {str(cat): "cat", str(dog): "NA"}
    write(tmp_path / "l.csv", b"path,label\na.jpg,cat\na.jpg,dog\n")
    with pytest.raises(UsageError, match="both 'cat' and 'dog'"):
        build(None, store, labels=tmp_path / "l.csv")


def test_a_source_that_is_absent_for_a_night_is_not_forgotten(tmp_path, photos, store):
    (arrival,) = fill(tmp_path / "inbox", [50])
    build([photos, tmp_path / "inbox"], store)
    arrival.rename(photos / arrival.name)
    (tmp_path / "inbox").rmdir()
    assert changes(build(None, store)) == {"moved": 1}
    fill(tmp_path / "inbox", [51])
    assert changes(build(None, store)) == {"added": 1, "decoded": 1}


def test_a_mount_inside_a_source_may_go_offline(tmp_path, photos, store):
    fill(photos / "named", range(100, 106))
    fill(tmp_path / "nas", range(200, 203))
    (photos / "linked").symlink_to(tmp_path / "nas")
    build([photos, photos / "named"], store)
    shutil.rmtree(tmp_path / "nas")
    assert (build(None, store).indexed, statuses(store)) == (21, {"linked": "unreadable"})
    shutil.rmtree(photos / "named")
    with pytest.raises(RunError, match="6 of the 6 images"):
        build(None, store)


def test_a_first_run_merges_its_own_small_shards(tmp_path, store, monkeypatch):
    fill(tmp_path / "in", range(60))
    monkeypatch.setattr(
        "imshard.stages.scan.plan.cut_shards", lambda sizes, *_: np.arange(len(sizes), dtype=np.int32) // 2
    )
    build(tmp_path / "in", store)
    assert len(segments_in(store)) == 1
    assert_each_finds_itself(store, tmp_path / "in")
