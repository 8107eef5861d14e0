"""Training on a store, and keeping its predictions through later runs."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import imshard
from imshard.errors import StoreError, UsageError
from tests.support import build, cli, column, encoded, manifest_of, picture, records, segments_in, write

CLASSES = ("007", "NA", "cat")
LIGHT = {"duplicates.find": False, "outliers.method": None}


def specimen(kind, seed):
    """One of three scenes, half hidden by one of its own."""
    return encoded(Image.blend(picture(1000 + kind), picture(100 * kind + seed), 0.35), "PNG")


def sort_into(folder, seeds):
    for kind, name in enumerate(CLASSES):
        for seed in seeds:
            write(folder / name / f"{seed}.png", specimen(kind, seed))


def label_file(file, rows):
    file.write_text("path,label\n" + "".join(f"{path},{label}\n" for path, label in rows), "utf-8")
    return file


def first(count):
    return [(f"{name}/{seed}.png", name) for name in CLASSES for seed in range(count)]


def train(store, labels=None, **settings):
    return imshard.train(labels, store=store, workers=1, settings={"classifier": settings})


def assert_each_is_its_folder(predictions):
    assert len(predictions)
    assert predictions["best"].to_pylist() == [Path(path).parent.name for path in predictions["path"].to_pylist()]


@pytest.fixture
def source(tmp_path, store):
    sort_into(tmp_path / "in", range(10))
    build(tmp_path / "in", store, settings=LIGHT)
    return tmp_path / "in"


@pytest.fixture
def trained(source, store, tmp_path):
    return train(store, label_file(tmp_path / "labels.csv", first(5)))


def test_five_labels_a_class_label_the_rest_without_the_source(source, store, tmp_path):
    shutil.move(source, tmp_path / "elsewhere")
    report = train(store, label_file(tmp_path / "labels.csv", first(5)))
    assert (report["accuracy"], report["classes"], report["examples"]) == (1, list(CLASSES), 15)
    assert report["confusion"] == (5 * np.eye(3)).tolist()
    collection = imshard.open(store)
    assert_each_is_its_folder(collection.predict())
    assert collection.predict().column_names == ["path", "best", "confidence", "label", "id"]
    assert (
        collection.evaluate()["classifier"]
        == collection.classifier()
        == {key: report[key] for key in list(report)[:-2]}
    )
    assert len(collection.images(where="best = 'cat' and label is null")) == 5
    assert len(collection.predict(where="best = 'NA'")) == 10
    collection.export(tmp_path / "all.parquet")
    assert {"best", "confidence", "predicted"} < set(pq.read_schema(tmp_path / "all.parquet").names)


@pytest.mark.parametrize("kind", ["vectors", "features"])
def test_given_images_get_the_stored_predictions_and_a_stranger_gets_none(source, store, kind):
    train(store, "folders", input=kind, members="gaussian, svm")
    collection = imshard.open(store)
    stored, given = collection.predict().sort_by("path"), collection.predict(source).sort_by("path")
    assert given.drop_columns("confidence") == stored.drop_columns(["confidence", "id"])
    np.testing.assert_allclose(given["confidence"], stored["confidence"], atol=1e-3)
    mixed = collection.predict([specimen(2, 77), picture(5555), stored["id"][0].as_py()])
    assert mixed["label"].to_pylist() == ["cat", None, "007"] and not mixed["best"].null_count
    assert len(collection.predict([])) == 0


def test_a_nightly_run_labels_only_what_it_adds(source, store, trained):
    before, first = manifest_of(store), segments_in(store)[0]
    assert build(None, store).snapshot == train(store)["snapshot"] == trained["snapshot"]
    sort_into(source, [10])
    (source / "cat/9.png").unlink()
    build(None, store)
    after = manifest_of(store)
    assert after.models["classifier"] == before.models["classifier"]
    assert segments_in(store)[0].tables["predictions"] == first.tables["predictions"]
    assert len(imshard.open(store).predict()) == 32
    assert_each_is_its_folder(imshard.open(store).predict())


def test_a_refit_trains_again_on_labels_that_followed_a_rename(source, store, trained):
    (source / "cat/0.png").rename(source / "cat/renamed.png")
    build(None, store, settings={"projection.dimensions": 12})
    collection = imshard.open(store)
    assert collection.classifier()["examples"] == 15
    assert_each_is_its_folder(collection.predict())
    assert_each_is_its_folder(collection.predict(source))


def test_labels_outlive_a_rollback(store, trained):
    imshard.rollback(store)
    assert imshard.open(store).classifier() is None
    with pytest.raises(StoreError, match=r"no classifier.*imshard train"):
        imshard.open(store).predict()
    assert train(store)["confusion"] == trained["confusion"]


def test_a_damaged_classifier_is_named_and_then_made_again(source, store, trained):
    (store / manifest_of(store).models["classifier"].arrays["scorer"].chunk.name).write_bytes(b"{}")
    with pytest.raises(StoreError, match="damaged"):
        imshard.open(store).predict(source)
    imshard.check(store, repair=True)
    build(None, store)
    assert_each_is_its_folder(imshard.open(store).predict(source))


def test_a_run_that_cannot_train_again_drops_the_classifier_and_says_so(source, store, trained, caplog):
    for name in CLASSES[1:]:
        shutil.rmtree(source / name)
    assert build(None, store, refit=True, allow_deletions=True).indexed == 10
    assert "no classifier for now. The labels name only one class, '007'" in caplog.text
    assert "best" not in imshard.open(store).images().column_names


def test_training_leaves_the_other_build_settings_alone(store, trained):
    imshard.train(store=store, workers=1, settings={"profile": "shapes", "classifier.options.parzen.k": "3"})
    assert build(None, store).decoded == 0 and imshard.open(store).status()["profile"] == "balanced"


def test_the_loss_matrix_and_the_confidence_limit_decide(store, trained):
    train(store, loss={"cat": {"007": 1e9, "NA": 1e9}}, min_confidence=0.5)
    predictions = imshard.open(store).predict()
    assert set(predictions["best"].to_pylist()) == {"cat"}
    assert_each_is_its_folder(predictions.drop_null())


def test_the_two_lists_name_the_wrong_label_and_the_ambiguous_image(source, store, tmp_path):
    between = encoded(Image.blend(picture(1000), picture(1001), 0.5), "PNG")
    for name in ("between.png", "between again.png"):
        write(source / name, between)
    build(None, store)
    train(store, label_file(tmp_path / "labels.csv", [*first(8), ("cat/8.png", "NA")]))
    collection = imshard.open(store)
    (suspect,) = collection.suspect_labels().to_pylist()
    assert (suspect["path"], suspect["label"], suspect["best"]) == (str(source / "cat/8.png"), "NA", "cat")
    wanted = collection.to_label()["path"].to_pylist()
    assert "between" in wanted[0] and len(wanted) == 6 and len(collection.to_label(2)) == 2
    collection.label({suspect["id"]: "cat", wanted[0]: "NA"})
    assert not len(collection.suspect_labels()) and len(collection.to_label()) == 5
    assert train(store)["examples"] == 26


def test_copies_stay_on_one_side_and_their_conflicts_are_reported(tmp_path, store, caplog):
    for seed in range(40):
        for copy in range(3):
            write(tmp_path / f"in/{seed % 2}/{seed}-{copy}.png", encoded(picture(seed), "PNG"))
    shutil.copy(tmp_path / "in/0/0-0.png", tmp_path / "in/1/misfiled.png")
    build(tmp_path / "in", store, settings={"outliers.method": None})
    assert train(store, "folders", members=["neighbours"], options={"neighbours": {"k": 1}})["accuracy"] < 0.75
    assert "conflicting labels" in caplog.text and "misfiled.png" in caplog.text


def test_label_paths_may_start_anywhere_sensible(source, store, tmp_path, caplog):
    spellings = [source / "cat/0.png", "in/cat/1.png", "../in/cat/2.png", "./cat/3.png", "cat\\4.png", "cat//5.png"]
    rows = [*((path, "cat") for path in spellings), ("NA/0.png", "NA"), ("nowhere.png", "NA")]
    with caplog.at_level(logging.WARNING):
        assert train(store, label_file(tmp_path / "labels.csv", rows))["examples"] == 7
    assert caplog.text.count("match no indexed image, such as nowhere.png") == 1
    assert "only one example is learned but cannot be tested. Label more of: 'NA'" in caplog.text


def test_accents_and_spaces_that_look_alike_are_alike(tmp_path, store):
    for seed, name in enumerate(["\u00e9 0", "e\u0301 1", "2", "3"]):
        write(tmp_path / f"in/{name}.jpg", seed)
    build(tmp_path / "in", store, settings=LIGHT)
    rows = [("e\u0301 0.jpg", "caf\u00e9"), ("\u00e9 1.jpg", "cafe\u0301"), ("2.jpg", "a b"), ("3.jpg", "a\u00a0b")]
    report = train(store, label_file(tmp_path / "labels.csv", rows))
    assert (report["classes"], report["examples"]) == (["a b", "caf\u00e9"], 4)


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (None, {}, "No image has a label"),
        ([("a.png", "x")], {}, "No row of .* names an indexed image"),
        (first(5)[:5], {}, "only one class, '007'"),
        (first(1), {}, "at least two a class"),
        ([*first(2), ("in/cat/0.png", "NA")], {}, "both 'cat' and 'NA'"),
        (first(2), {"members": ["forrest"]}, "Did you mean 'forest'"),
        (first(2), {"priors": {"cta": 0.5}}, "Did you mean 'cat'"),
        (first(2), {"members": ["multinomial"]}, "counts or histograms"),
    ],
)
def test_a_refused_training_changes_nothing(source, store, tmp_path, rows, settings, message):
    with pytest.raises(UsageError, match=message):
        train(store, rows and label_file(tmp_path / "labels.csv", rows), **settings)
    assert imshard.open(store).snapshot == 1 and set(column(store, "label").values()) == {None}


def test_separate_workers_train_on_more_rows_than_are_cross_validated(tmp_path, store, cluster):
    labels = np.arange(12_000) // 4000
    rows = np.random.default_rng(0).normal(3 * np.eye(3, 8)[labels]).astype(np.float32)
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), 8)
    table = pa.table({"path": np.arange(len(rows)).astype(str), "label": labels, "vector": vectors})
    pq.write_table(table, tmp_path / "vectors.parquet")
    imshard.index(tmp_path / "vectors.parquet", store=store, workers=1, settings=LIGHT | {"clusters.k": 2})
    report = imshard.train(store=store, client=cluster, settings={"classifier.options.network.hidden": [16]})
    assert 2000 <= report["held_out"] < 2010 and report["accuracy"] > 0.95
    assert report["accuracy"] > max(member["accuracy"] for member in report["members"]) - 0.005
    assert imshard.open(store).predict(rows[5000])["best"].to_pylist() == ["1"]


def test_the_commands_train_as_a_flow_and_predict(source, store):
    (report,) = records("train", "--labels", "folders", "--store", store, "--workers", "1")
    assert report["accuracy"] == 1 and len(report["classes"]) == len(report["members"]) == 3
    (found,) = records("predict", source / "NA/3.png", "--store", store)
    assert found == {"path": str(source / "NA/3.png"), "best": "NA", "confidence": found["confidence"], "label": "NA"}
    assert len(records("predict", "--store", store)) == 30
    shown = cli("evaluate", "--store", store).stdout
    assert "ensemble" in shown and "3. cat   0   0  10" in shown
    assert "only one of" in cli("predict", source, "--suspects", "3", "--store", store, status=2).stderr
