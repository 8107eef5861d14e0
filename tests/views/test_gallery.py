import io
import shutil

import pytest
from hypothesis import given, settings, strategies as st
from PIL import Image

import imshard
from imshard.errors import ImageError, StoreError
from imshard.gallery import Filter, Gallery
from imshard.search import browsing
from imshard.snapshot import columns
from tests.support import build, segments_in, write


@pytest.fixture(scope="module")
def gallery(trained):
    return Gallery(trained)


def test_a_batch_of_thumbnails_keeps_its_order_across_segments(gallery, trained):
    assert len(segments_in(trained)) > 1
    ids = sorted(gallery.images()["id"].to_pylist()) * 2
    assert gallery.thumbnails(ids) == [gallery.thumbnail(each) for each in ids]
    assert gallery.details(ids)["id"].to_pylist() == ids
    assert gallery.thumbnails([]) == []


def test_damaged_thumbnails_are_refused(own_store):
    file = own_store / segments_in(own_store)[0].tables["thumbnails"].name
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    gallery = Gallery(own_store)
    with pytest.raises(StoreError, match="damaged"):
        gallery.thumbnails(gallery.images()["id"].to_pylist())


def test_only_stored_ids_are_found(gallery):
    ids = gallery.images()["id"].to_pylist()
    assert all(each in gallery for each in ids)
    assert not any(each in gallery for each in (-1, 0, min(ids) + 1, max(ids) + 1, 2**63, 10**30))


sides = st.none() | st.integers(100, 220)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.sampled_from(["red", "green", "x' OR '1'='1"])), st.lists(st.integers(0, 5)), sides, sides)
def test_a_filter_picks_what_a_loop_would(gallery, labels, clusters, least, most):
    expected = {
        row["id"]
        for row in gallery.images().to_pylist()
        if (not labels or row["label"] in labels)
        and (not clusters or row["cluster"] in clusters)
        and (least or 0) <= max(row["width"], row["height"]) <= (most or 999)
    }
    only = Filter(tuple(labels), tuple(clusters), None, least, most)
    pages = [gallery.browse(only, offset=offset, count=10) for offset in range(0, 50, 10)]
    assert sorted(each for page in pages for each in page.images["id"].to_pylist()) == sorted(expected)
    assert pages[0].total == len(expected)
    assert set(gallery.search(gallery.images()["id"][0].as_py(), 50, where=only)["id"].to_pylist()) == expected


@pytest.mark.parametrize("limit", [2, 32])
def test_the_mosaic_covers_every_image_once(album, monkeypatch, limit):
    monkeypatch.setattr(browsing, "MOSAIC_SIDE", limit)
    gallery = Gallery(album.store)
    side, cells = gallery.mosaic()
    assert side <= limit and sum(cells["count"].to_pylist()) == album.count
    for cell in cells.to_pylist():
        inside = gallery.browse(Filter(cell=cell["cell"]))
        assert cell["cell"] < side**2
        assert (inside.total, inside.images["id"][0].as_py()) == (cell["count"], cell["id"])


def test_first_suggestions_visit_every_cluster_and_prefer_those_without_labels(own_store):
    gallery = Gallery(own_store)
    clusters = gallery.counts("cluster")["value"].to_pylist()
    first = gallery.typical_unlabelled(len(clusters))
    assert sorted(first["cluster"].to_pylist()) == clusters
    gallery.label({first["id"][0].as_py(): "seen"})
    assert first["cluster"][0] not in gallery.typical_unlabelled(len(clusters) - 1)["cluster"]


def test_an_original_is_given_only_while_it_is_what_was_indexed(photos, store):
    build(photos, store)
    gallery, path = Gallery(store), photos / "00003.jpg"
    assert gallery.original(path) == path.read_bytes()
    assert Image.open(io.BytesIO(gallery.preview(path, 24))).size == (24, 18)
    write(path, 99)
    with pytest.raises(ImageError, match="has changed"):
        gallery.original(path)
    path.unlink()
    with pytest.raises(ImageError, match="Cannot read"):
        gallery.preview(path)

    assert not gallery.is_outdated()
    shutil.rmtree(store)
    build(photos, store)
    assert gallery.is_outdated()


def test_a_label_given_while_another_thread_reads_the_log_is_seen(own_store, monkeypatch):
    gallery, read = Gallery(own_store), columns.given_labels
    image = imshard.open(own_store).images()["id"][0].as_py()

    def overtaken(store):
        monkeypatch.undo()
        before = read(store)
        gallery.label({image: "late"})
        return before

    monkeypatch.setattr(columns, "given_labels", overtaken)
    gallery.details([image])
    assert gallery.details([image])["label"].to_pylist() == ["late"]
