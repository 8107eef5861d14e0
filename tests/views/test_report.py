import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imshard
from imshard.errors import UsageError
from imshard.gallery import Gallery
from imshard.views import sections
from imshard.views.report import write_report
from tests.support import cli, records


def parts_of(store, tmp_path):
    write_report(Gallery(store), tmp_path / "report.html")
    found = re.findall(r'<section id="(\w+)"(.*?)</section>', (tmp_path / "report.html").read_text(), re.DOTALL)
    assert [name for name, _ in found] == list(sections.REPORT)
    return dict(found)


def test_the_report_shows_what_the_store_holds(trained, tmp_path):
    parts = parts_of(trained, tmp_path)
    assert "Since snapshot 1" in parts["summary"] and "<dd>44</dd>" in parts["summary"]
    assert "2 identical files" in parts["duplicates"] and "shortest path" in parts["duplicates"]
    assert "Very dark" in parts["quality"] and "night.jpg" in parts["quality"]
    assert "Confusion matrix" in parts["classifier"] and "Labelled red; looks like green" in parts["classifier"]
    assert "the file is empty" in parts["failures"] and "page.jpg" in parts["failures"]
    assert "<dt>extract</dt>" in parts["timing"] and "<dt>train</dt>" in parts["timing"]
    assert "<polyline" in parts["variance"]
    assert all("data:image/jpeg" in parts[name] for name in ("mosaic", "clusters", "duplicates", "outliers"))


@pytest.mark.parametrize("kind", ["own_store", "vectors", "emptied"])
def test_a_section_without_data_names_a_command(kind, request, tmp_path):
    parts = parts_of(request.getfixturevalue(kind), tmp_path)
    assert "<code>imshard train" in parts["classifier"]
    for part in parts.values():
        assert 'class="empty"' not in part or "<code>imshard " in part
        assert "None" not in re.sub(r"base64,[^\"]+", "", part)


def test_a_section_is_cut_to_its_count_and_says_how_many_there_are(album):
    gallery = Gallery(album.store)
    shown = sections.clusters(gallery, offset=1, count=2)
    assert shown["total"] == len(gallery.clusters()) > 3
    assert [each["cluster"] for each in shown["clusters"]] == gallery.clusters()["cluster"][1:3].to_pylist()
    assert all(image["cluster"] == each["cluster"] for each in shown["clusters"] for image in each["typical"])


def test_the_command_writes_the_file_and_overwrites_nothing_but_html(album, tmp_path):
    (written,) = records("report", tmp_path / "new" / "report.html", "--store", album.store)
    assert written["bytes"] == (tmp_path / "new" / "report.html").stat().st_size
    assert ".html" in cli("report", album.photos / "red" / "1.jpg", "--store", album.store, status=2).stderr


@pytest.mark.parametrize("stored", [True, False])
def test_a_notebook_shows_any_result_table(album, stored, markup):
    photos = imshard.open(album.store)
    store = photos if stored else None
    for table in (photos.search(album.photos / "red" / "0.jpg", 5), photos.duplicates(), photos.outliers(3)):
        html = imshard.show(table, store)._repr_html_()
        assert html.count("data:image/jpeg") == len(table) and markup not in html
    assert "Cluster 0" in imshard.show(photos.clusters(), store)._repr_html_()
    assert "the file is empty" in imshard.show(photos.errors(), store)._repr_html_()
    assert "40 more rows" in imshard.show(photos.images(), store, limit=4)._repr_html_()
    assert "no rows" in imshard.show(photos.images()[:0], store)._repr_html_()
    with pytest.raises(UsageError, match="needs a column `path`"):
        imshard.show(photos.images().select(["width"]), store)


def test_hundreds_of_classes_are_reported_by_their_commonest_mistakes(tmp_path, store):
    random = np.random.default_rng(0)
    rows = random.normal(size=(300, 1, 8)) + 0.5 * random.normal(size=(300, 5, 8))
    labels = [f"class {number}" for number in range(300) for _ in range(5)]
    pq.write_table(pa.table({"vector": list(rows.reshape(-1, 8)), "label": labels}), tmp_path / "given.parquet")
    imshard.index(tmp_path / "given.parquet", store=store, workers=1)
    assert "Commonest mistakes" in cli("train", "--store", store, "--no-prefect", "--workers", "1").stdout
    shown = sections.classifier(Gallery(store))
    assert (shown["class_count"], len(shown["classes"])) == (300, 24)
    confusion = np.array(shown["confusion"])
    assert 0 < confusion.trace() < confusion.sum() and (confusion.sum(axis=1) <= shown["held_out"]).all()
