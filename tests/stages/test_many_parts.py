"""A store of many pages, partitions and ranges of keys behaves as one that has one of each."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import get_task_stream
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test
from PIL import Image

import imshard
from imshard.errors import StoreError
from imshard.gallery import Filter, Gallery
from imshard.snapshot.graph import read_graph
from imshard.store.backends import LocalObjects
from imshard.views import sections
from tests.miniature import miniature
from tests.stages import test_any_history as histories
from tests.support import build, column, contents, encoded, fill, manifest_of, picture, segments_in, statuses, write

SETTINGS = {"shard_size": 4, "index.recall": 1}
COUNTED = {"listed", "indexed", "failed", "skipped", "added", "changed", "moved", "removed", "returned", "decoded"}


def large(seed):
    return picture(seed, (160, 120))


def three_nights(root, store):
    """What each run said and left. Files move, change, go and come back, from one end of the tree to the other."""
    source, told = root / "in", []

    def night():
        summary = build(source, store, settings=SETTINGS, labels="folders", workers=2)
        groups = imshard.open(store).duplicates().select(["kind", "path", "keep"]).sort_by("path")
        columns = [column(store, name) for name in ("id", "label")]
        told.append((summary.model_dump(include=COUNTED), contents(store), statuses(store), columns, groups))

    shutil.rmtree(source, ignore_errors=True)
    for seed in range(66):
        write(source / "abc"[seed % 3] / f"{seed:02d}.png", encoded(large(seed), "PNG"))
    write(source / "a/broken.jpg", b"no picture"), write(source / "b/notes.txt", b"")
    write(source / "c/twin.png", (source / "a/00.png").read_bytes())
    write(source / "c/smaller.jpg", encoded(large(3).resize((120, 90)), quality=80))
    night()
    (source / "a/06.png").rename(source / "c/moved.png")
    (source / "b/01.png").rename(root / "away.png")
    write(source / "b/04.png", encoded(large(104), "PNG"))
    write(source / "a/turned.png", encoded(large(62).transpose(Image.Transpose.ROTATE_90), "PNG"))
    night()
    (root / "away.png").rename(source / "c/back.png")
    (source / "a/00.png").unlink()
    write(source / "a/copy.jpg", encoded(large(65), quality=70))
    night()
    return told


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    root = tmp_path_factory.mktemp("parts")
    whole = three_nights(root, root / "whole")
    with miniature(2), patch("imshard.stages.index.REBUILD_SHARE", 0.5):
        in_parts = three_nights(root, root / "parts")
    return root, whole, in_parts


def test_runs_end_the_same(stores):
    root, whole, in_parts = stores
    manifest = manifest_of(root / "parts")
    assert len(manifest.pages) > 5 and len(manifest.tiers[0].partitions) > 2 and len(manifest.tiers) > 1
    assert [night[0]["moved"] + night[0]["returned"] for night in whole] == [0, 1, 1]
    assert {"smaller.jpg", "turned.png", "copy.jpg"} < {Path(path).name for path in whole[-1][-1]["path"].to_pylist()}
    for ours, theirs in zip(in_parts, whole, strict=True):
        assert ours == theirs


def test_every_partition_is_searched_and_linked(stores):
    with miniature(2):
        collection = imshard.open(stores[0] / "parts")
        vectors, images = collection.vectors().compute(), collection.images()
        found = collection.search(list(vectors), k=5, rerank=False)["similarity"].to_numpy().reshape(-1, 5)
        nearest = np.concatenate([graph.distances[:, 0] for _, graph in read_graph(collection._state)])
        chosen = collection.search(vectors[0], k=100, where="label = 'b'")["path"].to_pylist()
    cosines = -np.sort(-vectors @ vectors.T, axis=1)
    np.testing.assert_allclose(found, cosines[:, :5], atol=3e-3)
    np.testing.assert_allclose(nearest, 1 - cosines[:, 1], atol=3e-3)
    assert sorted(chosen) == sorted(path for path in images["path"].to_pylist() if "/b/" in path)


def test_readers_give_in_parts_what_they_give_whole(stores, tmp_path):
    store = shutil.copytree(stores[0] / "parts", tmp_path / "store")
    paths = list(column(store, "id"))
    imshard.open(store).label({path: Path(path).parent.name for path in paths[::2]})
    imshard.index(store=store, settings={"folder_labels": False}, workers=1)
    imshard.train(store=store, workers=1)

    def answers():
        gallery = Gallery(store)
        filters = [Filter(), Filter(labels=("a", "c")), Filter(clusters=(0, 1), min_side=130)]
        tables = [gallery.browse(each, offset=2, count=9) for each in filters]
        tables += [gallery.typical_unlabelled(9), gallery.counts("label"), gallery.counts("cluster")]
        tables += [gallery.to_label(1), gallery.errors(1), gallery.search(paths[:3], where=filters[1])]
        tables += [gallery.duplicates(similar=0.5, across="label = 'a'"), gallery.thumbnail(paths[-1])]
        shown = {name: section(gallery) for name, section in sections.REPORT.items()}
        return tables, json.loads(json.dumps(shown), parse_float=lambda text: round(float(text), 4))

    whole = answers()
    with miniature(2):
        assert len(list(Gallery(store)._state.in_parts())) > 5
        assert answers() == whole


@pytest.mark.parametrize("lost", ["one page", "both pages", "lookup", "partition"])
def test_damage_to_what_ties_the_parts_together_is_repaired(stores, tmp_path, lost):
    store = shutil.copytree(stores[0] / "whole", tmp_path / "store")
    with miniature(4):
        build(None, store, refit=True)
        manifest, before = manifest_of(store), (contents(store), column(store, "id"))
        files = {
            "one page": manifest.pages[1].copies[:1],
            "both pages": manifest.pages[1].copies,
            "lookup": [manifest.lookups["paths"].tables[0].file],
            "partition": [manifest.tiers[0].partitions[-1].vectors.chunk],
        }[lost]
        for file in files:
            (store / file.name).write_bytes(b"noise")
        with pytest.raises(StoreError) if lost == "both pages" else nullcontext():
            imshard.open(store).images()
        assert imshard.check(store, repair=True).damaged == [file.name for file in files]
        assert bool(build(None, store).decoded) == (lost == "both pages")
        imshard.gc(store, keep_days=0)
    assert (contents(store), column(store, "id")) == before and imshard.check(store).damaged == []


def test_a_night_reads_no_segment_that_it_does_not_change(tmp_path, store):
    fill(tmp_path / "in", range(120))
    with miniature(8):
        build(tmp_path / "in", store, settings={"shard_size": 8}, workers=2)
        old, read, get = segments_in(store), [], LocalObjects.get
        write(tmp_path / "in/new.jpg", 500)
        with patch.object(LocalObjects, "get", lambda objects, name: read.append(name) or get(objects, name)):
            assert build(None, store).added == 1
    touched = [each for each in old if {file.name for file in each.files()} & set(read)]
    assert len(old) >= 15 and len(touched) <= 3  # A suspected copy's row is looked up.


def test_cells_keep_the_recall_that_was_asked_for(tmp_path, store):
    random = np.random.default_rng(0)
    values = (random.normal(size=(40, 16))[random.integers(40, size=6200)] + random.normal(size=(6200, 16))).astype("f")
    pq.write_table(pa.table({"vector": list(values[200:])}), tmp_path / "v.parquet")
    with miniature(50):
        imshard.index(tmp_path / "v.parquet", store=store, workers=2, settings={"duplicates.find": False})
    (tier,), collection = manifest_of(store).tiers, imshard.open(store)
    found, true = (collection.search(list(values[:200]), exact=each, rerank=False) for each in (False, True))
    hits = found["similarity"].to_numpy().reshape(-1, 10) >= true["similarity"].to_numpy().reshape(-1, 10)[:, -1:]
    assert len(tier.partitions) == 10 and tier.reach < 0.5 and 0.95 <= hits.mean() < 1


@pytest.mark.parametrize("machine", [histories.AnyFiles, histories.WhatPeopleSaid])
def test_any_history(machine):
    with miniature():
        run_state_machine_as_test(machine, settings=settings(histories.FIXED, max_examples=3, stateful_step_count=16))


def test_a_moved_root_with_a_new_file_keeps_every_id(tmp_path, store):
    fill(tmp_path / "in", range(40))
    with miniature():
        build(tmp_path / "in", store, settings={"shard_size": 2, "duplicates.find": False})
        before, moved = set(column(store, "id").values()), (tmp_path / "in").rename(tmp_path / "moved")
        write(moved / "new.jpg", 50)
        summary = build(None, store, move_sources={tmp_path / "in": moved})
    assert (summary.moved, summary.decoded) == (40, 1) and before < set(column(store, "id").values())


def test_separate_workers_list_what_the_driver_leaves(tmp_path, store, cluster):
    files = [write(tmp_path / f"in/{seed % 3}/{seed % 7}/{seed}.jpg", seed) for seed in range(21)]
    with miniature(), get_task_stream(cluster) as stream:
        build(tmp_path / "in", store, client=cluster, settings={"duplicates.find": False})
    assert any(task["key"].startswith("walk") for task in stream.data)
    assert list(column(store, "id")) == sorted(map(str, files))
