"""Every kind of source, through a whole run."""

import gzip
import io
import json
import os
import struct
import tarfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings, strategies as st

import imshard
from imshard.errors import RunError, SourceError, UsageError
from imshard.sources import folders
from imshard.sources.roots import list_source
from imshard.store.records import Source
from tests.support import (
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


def listed(location, **filters):
    listing = list_source(Source(number=0, location=str(location), **filters), store="", retries=0)
    return sorted(Path(path).name for path in listing["path"].to_pylist())


def tar_of(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def parquet_of(table):
    buffer = io.BytesIO()
    pq.write_table(table, buffer, row_group_size=7)
    return buffer.getvalue()


def jpeg(seed):
    return encoded(picture(seed))


def test_suffixes_in_any_case_and_misnamed_formats_are_indexed(tmp_path, store):
    names = {"a/1.jpg": "GIF", "b/1.jpg": "PNG", "a/1.png": "WEBP", "x.Jpg": "JPEG", "y.TIF": "TIFF", "z.jfif": "JPEG"}
    for seed, (name, kind) in enumerate(names.items()):
        write(tmp_path / "in" / name, encoded(picture(seed), kind))
    assert build(tmp_path / "in", store).indexed == 6
    assert column(store, "format") == {str(tmp_path / "in" / name): kind.lower() for name, kind in names.items()}


def test_clutter_is_skipped_and_a_store_inside_its_source_is_not_listed(photos):
    for name in ("._x.jpg", ".git/objects/1.jpg", "@eaDir/thumb.jpg", "notes.txt", "clip.mp4"):
        write(photos / name, 99)
    os.mkfifo(photos / "pipe.jpg")
    first = build(photos, photos / "store")
    assert (first.listed, first.indexed, first.failed, first.skipped) == (18, 12, 0, 6)
    assert build(photos, photos / "store").snapshot == 1


def test_each_file_is_one_row_however_it_is_reached(tmp_path, store):
    root = tmp_path / "in"
    files = [*fill(root, [1]), *fill(root / "inner", [2]), *fill(tmp_path / "outside", [3])]
    (root / "0-link.jpg").symlink_to(files[1])
    (root / "inner" / "loop").symlink_to(root)
    (root / "linked").symlink_to(tmp_path / "outside")
    (root / "self.jpg").symlink_to(root / "self.jpg")
    (tmp_path / "alias").symlink_to(root)
    write(tmp_path / "list.csv", b"path\nin/00001.jpg\nin/00001.jpg\nalias/inner/00002.jpg\n")
    build([root, root / "inner", tmp_path / "alias", tmp_path / "list.csv"], store)
    assert set(contents(store)) == {str(files[0]), str(files[1]), str(root / "linked" / files[2].name)}


def test_globs_and_filters(tmp_path):
    for name in ("a/1.jpg", "a/2.PNG", "a/raw/3.jpg", "b/4.JPG", "scan[1]/5.jpg", "6[1].jpg"):
        write(tmp_path / name, b"")
    assert listed(tmp_path / "**/*.jpg") == ["1.jpg", "3.jpg", "4.JPG", "5.jpg", "6[1].jpg"]
    assert listed(tmp_path / "[ab]/*.jpg") == ["1.jpg", "4.JPG"]
    assert listed(tmp_path / "scan[1]") == listed(tmp_path / "scan[1]/*") == ["5.jpg"]
    assert listed(tmp_path, include=("*.png", "b")) == ["2.PNG", "4.JPG"]
    assert listed(tmp_path, exclude=("raw/", "*[1]*", "/b")) == ["2.PNG"]
    assert listed(tmp_path, include=(f"{tmp_path}/a/raw",)) == ["3.jpg"]


def test_filters_stay_with_their_source(tmp_path, photos, store):
    fill(tmp_path / "more", range(100, 103))
    assert build(photos, store, settings={"exclude": ["00000.jpg"]}).indexed == 11
    assert build(tmp_path / "more", store, settings={"exclude": ["00100.jpg"]}).indexed == 13
    assert build(None, store).snapshot == 2


def test_a_list_keeps_its_columns_and_reports_missing_files(tmp_path, photos, store):
    text = "Stock\n\nPath;label;price;width\nphotos/00001.jpg;007;{};1\nphotos/00002.jpg;NA;30;2\ngone.jpg;x;1;3\n"
    write(tmp_path / "list.csv", text.format(10).encode())
    build(tmp_path / "list.csv", store)
    assert statuses(store) == {"gone.jpg": "missing"}
    assert list(column(store, "label").values()) == ["007", "NA"]
    assert list(column(store, "source_width").values()) == [1, 2]
    assert build(None, store).snapshot == 1
    write(tmp_path / "list.csv", text.format(50).encode())
    assert build(None, store).decoded == 0
    assert imshard.open(store).images(where="price > 40")["label"].to_pylist() == ["007"]


def test_a_parquet_list(tmp_path, photos, store):
    pq.write_table(pa.table({"path": [str(photos / "00003.jpg")], "tags": [["a", "b"]]}), tmp_path / "list.parquet")
    build(tmp_path / "list.parquet", store)
    assert column(store, "tags") == {str(photos / "00003.jpg"): ["a", "b"]}


def test_containers_on_every_backend(place):
    samples = {
        f"x/{n}.{kind}": jpeg(n) if kind == "jpg" else b"%d\n" % (n % 2) for n in range(4) for kind in ("jpg", "cls")
    }
    place.put("in/a.tar", tar_of(samples))
    place.put("in/b.tar.gz", tar_of({f"{n}.jpg": jpeg(n) for n in range(10, 14)}, "w:gz"))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {"d/": b"", "d/é#1.jpg": jpeg(20), "__MACOSX/._1.jpg": b"x", "bad.jpg": b"x"}.items():
            archive.writestr(name, content)
    place.put("in/c.zip", buffer.getvalue())
    images = [{"bytes": jpeg(n), "path": None} for n in range(30, 50)]
    names = json.dumps({"info": {"features": {"label": {"names": ["cat", "dog"]}}}})
    place.put(
        "in/d.parquet", parquet_of(pa.table({"image": images, "label": [0, 1] * 10}, metadata={"huggingface": names}))
    )
    pixels = np.stack([picture(n).convert("L") for n in range(60, 65)])
    place.put("in/t-images-idx3-ubyte.gz", gzip.compress(struct.pack(">4I", 0x803, *pixels.shape) + pixels.tobytes()))
    place.put("in/t-labels-idx1-ubyte.gz", gzip.compress(struct.pack(">2I", 0x801, 5) + bytes([7, 2, 1, 0, 4])))

    summary = build(place / "in", place / "store", settings={"shard_size": 6})
    assert (summary.indexed, summary.failed, summary.skipped) == (34, 1, 6)
    labels = column(place / "store", "label")
    members = ["a.tar#x/3.jpg", "b.tar.gz#12.jpg", "c.zip#d/é#1.jpg", "d.parquet#17", "t-images-idx3-ubyte.gz#4"]
    assert [labels[place / f"in/{member}"] for member in members] == ["1", None, None, "dog", "4"]
    assert_each_finds_itself(place / "store", [place / f"in/{member}" for member in members])
    found = imshard.open(place / "store").search([jpeg(47), pixels[4]], k=1)
    assert found["path"].to_pylist() == [place / f"in/{member}" for member in members[3:]]
    assert build(None, place / "store").snapshot == 1

    before = column(place / "store", "id")
    place.put("in/a.tar", tar_of({"new.jpg": jpeg(70), **samples}))
    place.put("in/d.parquet", parquet_of(pa.table({"image": images[1:]})))
    summary = build(None, place / "store")
    assert (summary.decoded, summary.added, summary.moved, summary.removed) == (1, 1, 19, 1)
    assert column(place / "store", "id")[place / "in/d.parquet#0"] == before[place / "in/d.parquet#1"]


def test_a_half_copied_archive_keeps_its_images(tmp_path, store):
    whole = tar_of({f"{n}.jpg": jpeg(n) for n in range(8)})
    write(tmp_path / "in/a.tar", whole)
    build(tmp_path / "in", store)
    write(tmp_path / "in/a.tar", whole[:4096])
    assert (build(None, store).indexed, statuses(store)) == (8, {"a.tar": "corrupt"})
    write(tmp_path / "in/a.tar", whole)
    summary = build(None, store)
    assert (summary.indexed, summary.failed, summary.decoded) == (8, 0, 0)


def vector_list(path, vectors, /, **columns):
    pq.write_table(pa.table({"vector": [list(row) for row in vectors], **columns}), path, row_group_size=50)
    return path


def test_given_vectors_skip_extraction_and_keep_their_cosines(tmp_path, store):
    vectors = np.random.default_rng(0).normal(size=(120, 24)) + 0.5
    rows = [*vectors, np.zeros(24), np.ones(3), np.full(24, np.nan)]
    source = vector_list(tmp_path / "v.parquet", rows, path=[f"pictures/{n}.jpg" for n in range(123)], year=range(123))
    summary = imshard.index(source, store=store, workers=1)
    assert (summary.indexed, summary.failed, summary.decoded) == (120, 3, 0)
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    best = np.argsort(-unit @ unit[5])[:4]
    for query in (vectors[5], tmp_path / "pictures/5.jpg"):
        found = imshard.open(store).search(query, k=4, rerank=False)
        assert found["path"].to_pylist() == [str(tmp_path / f"pictures/{n}.jpg") for n in best]
        np.testing.assert_allclose(found["similarity"], (unit @ unit[5])[best], atol=2e-3)
    assert imshard.index(store=store).snapshot == 1
    with pytest.raises(UsageError, match="given vectors"):
        imshard.open(store).search(jpeg(1))


def test_vectors_and_images_are_never_mixed(tmp_path, photos, store):
    source = vector_list(photos / "export.parquet", np.eye(4))
    assert build(photos, store).skipped == 1
    source = source.rename(tmp_path / "v.parquet")
    with pytest.raises(UsageError, match="both given vectors and images"):
        build(source, store)
    with pytest.raises(UsageError, match="vectors of 4 and of 5"):
        build([source, vector_list(tmp_path / "w.parquet", np.eye(5))], tmp_path / "other")


def test_no_images_is_a_clear_message(tmp_path, store):
    write(tmp_path / "in/notes.txt", b"")
    with pytest.raises(RunError, match=r"No images were found .* only 1 other"):
        build(tmp_path / "in", store)
    with pytest.raises(SourceError, match="There is nothing at"):
        build(tmp_path / "typo", store)
    with pytest.raises(UsageError, match="nothing to index"):
        build(None, store)
    with pytest.raises(UsageError, match="credentials"):
        build("https://user:secret@127.0.0.1:1/a.jpg", store)


def labelled_tar(seeds):
    return tar_of({f"{n}.{kind}": jpeg(n) if kind == "jpg" else b"x%d" % n for n in seeds for kind in ("jpg", "cls")})


@pytest.mark.parametrize("lost", ["rows", "columns", "clusters"])
def test_a_repair_brings_back_a_containers_members_and_labels(tmp_path, store, lost):
    build(write(tmp_path / "a.tar", labelled_tar(range(12))), store, settings={"shard_size": 4})
    labels, manifest = column(store, "label"), manifest_of(store)
    files = {"rows": segments_in(store)[-1].rows, "clusters": manifest.models["clusters"].arrays["centres"].chunk}
    (store / files.get(lost, next(iter(manifest.columns.values()))[0]).name).unlink()
    imshard.check(store, repair=True)
    build(None, store)
    assert column(store, "label") == labels


def test_a_container_keeps_its_labels_while_out_of_reach_and_is_listed_once(tmp_path, store):
    write(tmp_path / "nas/a.tar", labelled_tar(range(4)))
    fill(tmp_path / "in", [9])
    (tmp_path / "in/link").symlink_to(tmp_path / "nas")
    (tmp_path / "alias").symlink_to(tmp_path / "in")
    assert build([tmp_path / "in", tmp_path / "alias"], store).indexed == 5
    labels = column(store, "label")
    for old, new in (("nas", "away"), ("away", "nas")):
        (tmp_path / old).rename(tmp_path / new)
        build(None, store)
        assert column(store, "label") == labels


def test_filters_reach_into_containers(tmp_path, store):
    source = write(tmp_path / "in/a.tar", labelled_tar(range(4)))
    assert build(source.parent, store, settings={"include": ["*.jpg"], "exclude": ["1.jpg"]}).listed == 3
    assert build(None, store).snapshot == 1
    assert build(None, store, settings={"exclude": []}).decoded == 1


def test_an_export_saved_among_the_sources_is_not_one(tmp_path, store):
    write(tmp_path / "in/a.tar", labelled_tar(range(4)))
    build(tmp_path / "in", store)
    imshard.open(store).export(tmp_path / "in/all.parquet", vectors=True)
    for each in (store, tmp_path / "fresh"):
        build(tmp_path / "in", each)
        assert (contents(each), statuses(each)["all.parquet"]) == (contents(store), "skipped")


def test_vectors_hidden_by_an_earlier_file_appear_when_it_goes(tmp_path, store):
    (tmp_path / "in").mkdir()
    first = vector_list(tmp_path / "in/1.parquet", np.eye(8)[:3], path=["a", "b", "c"])
    vector_list(tmp_path / "in/2.parquet", np.eye(8)[3:], path=["c", "d", "e", "f", "f"])
    assert imshard.index(tmp_path / "in", store=store, workers=1).indexed == 6
    first.unlink()
    assert imshard.index(store=store, workers=1).indexed == 4
    assert imshard.open(store).search(list(np.eye(8, dtype=np.float32)[3]), k=1)["path"][0].as_py().endswith("/c")


def test_columns_of_several_lists_are_joined_whatever_their_types(tmp_path, photos, store):
    paths = [str(photos / f"0000{n}.jpg") for n in range(2)]
    pq.write_table(pa.table({"path": paths[:1], "label": [[1, 2]], "note": [["a"]]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"path": paths, "camera": ["x", "y"], "note": [3, 4]}), tmp_path / "2.parquet")
    build([tmp_path / "1.parquet", tmp_path / "2.parquet"], store)
    found = imshard.open(store).images().select(["source_label", "camera", "note"]).to_pydict()
    assert found == {"source_label": [[1, 2], None], "camera": ["x", "y"], "note": ["['a']", "4"]}


def test_given_vectors_get_a_graph(tmp_path, store):
    vectors = np.random.default_rng(0).normal(size=(300, 8)) + 4
    source = vector_list(tmp_path / "v.parquet", [*vectors, vectors[0], -vectors[1]])
    imshard.index(source, store=store, workers=1)
    assert imshard.open(store).outliers(1)["path"].to_pylist() == [f"{source}#301"]
    assert imshard.open(store).duplicates()["kind"].to_pylist() == ["identical"] * 2
    assert "similar" in imshard.open(store).duplicates(similar=0.99)["kind"].to_pylist()


def test_a_key_that_cannot_be_addressed_is_one_failed_row(bucket, store):
    for seed, name in enumerate(["a.jpg", "b//c.jpg", "d/e.jpg"]):
        bucket.put(f"in/{name}", encoded(picture(seed)))
    bucket.put("in2/other.jpg", encoded(picture(9)))
    summary = build(bucket / "in", store)
    assert (summary.indexed, statuses(store)) == (2, {"c.jpg": "unreadable"})
    assert build(None, store).snapshot == summary.snapshot


def test_idx_labels_that_come_later_are_read_without_decoding_again(place, store):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 8, 8), np.uint8)
    place.put("in/t-images-idx3-ubyte", struct.pack(">4I", 0x803, *pixels.shape) + pixels.tobytes())
    build(place / "in/t-images-idx3-ubyte", store)
    for labels in ([7, 2, 1], [7, 2, 5]):
        place.put("in/t-labels-idx1-ubyte", struct.pack(">2I", 0x801, 3) + bytes(labels))
        assert build(None, store).decoded == 0
        assert list(column(store, "label").values()) == list(map(str, labels))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.sets(st.lists(st.sampled_from("abc"), max_size=4).map(tuple), min_size=1), st.sampled_from([0, 1e9]))
def test_a_tree_is_listed_in_one_order_however_slow_its_disk(tmp_path_factory, tree, slow):
    root = tmp_path_factory.mktemp("tree")
    for folder in tree:
        write(root.joinpath(*folder, "x.jpg"), b"")
    with mock.patch.multiple(folders, _WAITING=slow, _FOLDERS_AT_ONCE=3):
        listed = list_source(Source(number=0, location=str(root)), store="", retries=0)["path"].to_pylist()
    assert listed == [str(root.joinpath(*folder, "x.jpg")) for folder in sorted(tree)]


def test_new_limits_and_sources_reach_the_members_of_an_unchanged_container(tmp_path, store):
    inner = write(tmp_path / "in/inner/a.tar", labelled_tar(range(3))).parent
    assert build([inner.parent, inner], store, settings={"limits.max_pixels": 100}).failed == 3
    assert build(None, store, settings={"limits.max_pixels": 10_000}).indexed == 3
    assert build(None, store, remove_sources=[inner.parent]).decoded == 0
    assert set(column(store, "source").values()) == {str(inner)}
