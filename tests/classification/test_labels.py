"""Label files beside what people say."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imshard
from imshard.errors import StoreError, UsageError
from imshard.store import annotations, maintenance
from imshard.store.files import Store
from tests.support import build, column, fill, no_room, write


def table(path, **labels):
    rows = "".join(f"{int(name[1:]):05d}.jpg,{label}\n" for name, label in labels.items())
    return write(path, f"path,label\n{rows}".encode())


def shown(store):
    return {f"n{int(Path(path).stem)}": label for path, label in column(store, "label").items() if label is not None}


@pytest.fixture
def file(tmp_path, photos, store):
    """A label file that the store has read, and whose first row a person has since corrected to fox."""
    build(photos, store, labels=table(tmp_path / "labels.csv", n0="cat", n1="cat", n2="dog", n3="dog"))
    imshard.open(store).label({photos / "00000.jpg": "fox"})
    return tmp_path / "labels.csv"


CORRECTED = {"n0": "fox", "n1": "cat", "n2": "dog", "n3": "dog"}


def test_only_rows_that_change_apply_again(store, file):
    entries = len(list(store.glob("annotations/*/*")))
    build(None, store, labels=file)
    assert imshard.train(file, store=store, workers=1)["classes"] == ["cat", "dog", "fox"]
    assert (shown(store), len(list(store.glob("annotations/*/*")))) == (CORRECTED, entries)
    build(None, store, labels=table(file, n4="owl", n3="dog", n1="dog", n0="cat"))
    assert shown(store) == CORRECTED | {"n1": "dog", "n4": "owl"}
    for label in ("dog", "cat"):
        build(None, store, labels=table(file, n0=label))
        assert shown(store)["n0"] == label


def test_a_correction_stays_when_the_file_is_copied_or_its_paths_are_rewritten(tmp_path, photos, store, file, caplog):
    copy = shutil.copy(file, tmp_path / "labels-2.csv")
    write(file, file.read_bytes().replace(b"000", f"{photos}/000".encode(), 1))
    for each in (copy, file, copy):
        build(None, store, labels=each)
        assert shown(store) == CORRECTED
    assert caplog.text.count("has since been corrected") == 2


def test_a_file_of_corrections_wins_and_stays(tmp_path, store, file):
    build(None, store, labels=table(tmp_path / "corrections.csv", n0="cat", n1="owl"))
    build(None, store, labels=file)
    assert shown(store) == CORRECTED | {"n0": "cat", "n1": "owl"}


def test_a_row_waits_for_its_image_and_does_not_follow_its_name(tmp_path, photos, store, file):
    away = (photos / "00002.jpg").rename(tmp_path / "away.jpg")
    build(None, store, labels=table(file, n0="cat", n1="cat", n2="owl", n3="dog", n40="eel", n41="eel"))
    imshard.open(store).label({photos / "00005.jpg": "mine"})
    away.rename(photos / "00002.jpg")
    fill(photos, [40])
    (photos / "00005.jpg").rename(photos / "00041.jpg")
    (photos / "00001.jpg").rename(away), (photos / "00003.jpg").rename(photos / "00001.jpg")
    away.rename(photos / "00003.jpg")
    build(None, store, labels=file)
    assert shown(store) == {"n0": "fox", "n1": "dog", "n2": "owl", "n3": "cat", "n40": "eel", "n41": "mine"}


def test_a_row_that_fits_two_sources_is_refused(tmp_path, photos, store):
    fill(tmp_path / "more", [0, 50])
    with pytest.raises(UsageError) as refusal:
        build([photos, tmp_path / "more"], store, labels=table(tmp_path / "labels.csv", n1="cat", n0="dog"))
    assert str(photos / "00000.jpg") in str(refusal.value) and str(tmp_path / "more/00000.jpg") in str(refusal.value)
    build([photos, tmp_path / "more"], store, labels=table(tmp_path / "more/labels.csv", n0="dog", n1="cat"))
    assert [path for path, label in column(store, "label").items() if label] == [str(tmp_path / "more/00000.jpg")]


@pytest.mark.parametrize("nothing", [None, "", " \t"])
def test_an_empty_label_takes_one_back_for_good(photos, store, file, nothing):
    imshard.open(store).label({photos / "00000.jpg": nothing, photos / "00001.jpg": nothing})
    build(None, store, labels=file)
    assert shown(store) == {"n2": "dog", "n3": "dog"}
    build(None, store, labels="folders")
    assert shown(store)["n0"] == "photos"


@pytest.mark.parametrize("wrong", [["cat", "dog"], 7, 0.5, b"cat", "\ud800"])
def test_what_is_not_text_is_refused_whole(photos, store, file, wrong):
    with pytest.raises(UsageError, match="A label"):
        imshard.open(store).label({photos / "00001.jpg": "owl", photos / "00002.jpg": wrong})
    assert shown(store) == CORRECTED


def test_a_table_gives_no_empty_class_and_no_list(tmp_path, photos, store):
    paths = [str(photos / "00000.jpg"), str(photos / "00001.jpg")]
    pq.write_table(pa.table({"path": paths, "label": ["", "cat"]}), tmp_path / "list.parquet")
    build(tmp_path / "list.parquet", store, labels=tmp_path / "list.parquet")
    assert shown(store) == {"n1": "cat"}
    pq.write_table(pa.table({"path": paths, "label": [["a"], ["b"]]}), tmp_path / "many.parquet")
    with pytest.raises(UsageError, match="one piece of text"):
        build(None, store, labels=tmp_path / "many.parquet")


@pytest.mark.parametrize("where", ["annotations/", "manifest.json", "snapshots/"])
def test_labels_and_snapshot_appear_together_or_not_at_all(photos, store, file, where):
    fill(photos, [40])
    table(file, n0="owl", n40="eel")
    with no_room(lambda path: where in path), pytest.raises(StoreError, match="No space"):
        build(None, store, labels=file)
    assert (imshard.open(store).snapshot, shown(store)) == (1, CORRECTED)
    assert (build(None, store).snapshot, shown(store)) == (2, CORRECTED)
    imshard.gc(store, keep_days=0)
    assert len(list(store.glob("annotations/*/*"))) == 2
    build(None, store, labels=file)
    assert shown(store) == CORRECTED | {"n0": "owl", "n40": "eel"}


def test_labels_outlive_damage_to_the_snapshot_that_brought_them(store, file):
    build(None, store, refit=True)
    (store / "snapshots/00000001.json").write_text("noise")
    imshard.gc(store, keep_days=0)
    assert shown(store) == CORRECTED


def test_the_later_word_wins_on_a_machine_whose_clock_is_behind(photos, store, file, monkeypatch):
    monkeypatch.setattr(annotations.time, "time_ns", lambda: 5)
    imshard.open(store).label({photos / "00000.jpg": "owl"})
    assert shown(store)["n0"] == "owl"


@pytest.fixture
def many_writes(photos, store, file):
    for number in range(annotations.MANY_ENTRIES):
        imshard.open(store).label({photos / "00004.jpg": f"try {number}"})
    return CORRECTED | {"n4": f"try {number}"}


def test_gc_merges_many_writes_into_two_copies_that_keep_their_authors(photos, store, file, many_writes):
    imshard.gc(store)
    first, _ = sorted(store.glob("annotations/*/*"))
    build(None, store, labels=table(file, n0="cat", n1="owl"))
    imshard.open(store).label({photos / "00004.jpg": "last"})
    first.write_bytes(b"noise")
    assert shown(store) == many_writes | {"n1": "owl", "n4": "last"}
    assert imshard.check(store, repair=True).damaged == [str(first.relative_to(store))]
    assert imshard.check(store).damaged == []
    next(store.glob("annotations/merged-spare/*")).unlink()
    imshard.gc(store)
    assert len(list(store.glob("annotations/*/*"))) == 2 and shown(store)["n4"] == "last"


@pytest.mark.parametrize("listed_before", [0, 100])
def test_a_merge_that_is_cut_short_or_meets_a_reader_loses_nothing(store, many_writes, monkeypatch, listed_before):
    files = Store(str(store))
    before, listed = annotations.read_log(files, annotations.LABEL), annotations.counted_entries
    with no_room(lambda path: "merged-spare" in path):
        imshard.gc(store)
    assert annotations.read_log(files, annotations.LABEL).to_pylist() == before.to_pylist()

    def merging_after_the_listing(files):
        monkeypatch.undo()
        entries = listed(files)
        imshard.gc(store)
        return entries[:listed_before]

    monkeypatch.setattr(annotations, "counted_entries", merging_after_the_listing)
    assert annotations.read_log(files, annotations.LABEL).to_pylist() == before.to_pylist()
    assert len(list(store.glob("annotations/*/*"))) == 2


def test_labels_outlive_the_loss_of_the_snapshot_that_brought_them(store, file):
    build(None, store, refit=True)
    (store / "snapshots/00000001.json").unlink()
    imshard.gc(store, keep_days=0)
    assert shown(store) == CORRECTED


def test_a_file_inside_a_source_never_labels_another_while_its_image_is_away(tmp_path, photos, store):
    fill(tmp_path / "more", [0])
    write(tmp_path / "more/00000.jpg", 50)
    build([photos, tmp_path / "more"], store, labels=table(photos / "labels.csv", n0="cat"))
    away = (photos / "00000.jpg").rename(tmp_path / "away.jpg")
    build(None, store, labels=table(photos / "labels.csv", n0="dog"))
    assert shown(store) == {}
    away.rename(photos / "00000.jpg")
    build(None, store, labels=photos / "labels.csv")
    assert {path: each for path, each in column(store, "label").items() if each} == {str(photos / "00000.jpg"): "dog"}


def test_a_correction_stays_when_files_and_rows_are_renumbered_together(photos, store, file):
    for number in reversed(range(12)):
        (photos / f"{number:05d}.jpg").rename(photos / f"{number + 2:05d}.jpg")
    build(None, store, labels=table(file, n2="cat", n3="cat", n4="dog", n5="dog"))
    assert shown(store) == {"n2": "fox", "n3": "cat", "n4": "dog", "n5": "dog"}


def test_check_beside_a_merge_finds_no_damage(store, many_writes, monkeypatch):
    listed = maintenance.counted_entries
    monkeypatch.setattr(
        maintenance, "counted_entries", lambda files: (listed(files), annotations.merge_entries(files))[0]
    )
    assert imshard.check(store).damaged == []
