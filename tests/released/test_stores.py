"""A store that a release wrote opens whole, gives the same answers, and takes the next night."""

import os
import pickle
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import faiss
import pytest
from faiss.contrib.inspect_tools import get_invlist

import imshard
from imshard.errors import UsageError
from imshard.neighbours import packing
from imshard.store import annotations
from tests.miniature import miniature
from tests.released import histories
from tests.released.histories import KINDS, answers
from tests.support import column, with_comment, write


@pytest.fixture(scope="module")
def written(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    paths = os.pathsep.join(map(str, [release / "pipeline", release / "flows", Path(__file__).parents[2]]))
    command = [sys.executable, histories.__file__, release]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


def assert_holds(new, old):
    """Later versions may add fields, and round differently."""
    if isinstance(old, dict):
        for name in old:
            assert_holds(new[name], old[name])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == old or (isinstance(old, float) and new == pytest.approx(old, abs=1e-4, nan_ok=True))


@pytest.mark.parametrize("kind", KINDS)
def test_it_gives_the_same_answers(written, kind):
    told = pickle.loads((written / kind / "answers.pickle").read_bytes())
    assert told[None]["stored"] and {row["label"] for row in told[None]["images"]} >= {"a", "b"}
    assert told[None]["status"][0]["index"].startswith("inverted lists") == (kind == "vectors")
    assert len(told[None]["duplicates"]) == 2 or kind != "images"
    assert imshard.check(written / kind / "store").damaged == []
    for snapshot, old in told.items():
        assert_holds(answers(written / kind / "store", snapshot), old)


@pytest.mark.parametrize("kind", KINDS)
def test_it_takes_the_next_night_without_extracting_again(written, kind, tmp_path):
    store = shutil.copytree(written / kind / "store", tmp_path / "store")
    before = {name: column(store, name) for name in ("id", "label")}
    copies = imshard.open(store).duplicates()["id"].to_pylist()
    quiet = imshard.index(store=store, workers=1)
    assert (quiet.decoded, quiet.added, quiet.removed, quiet.refit) == (0, 0, 0, None)
    assert imshard.open(store).duplicates()["id"].to_pylist() == copies

    (tmp_path / "more").mkdir()
    KINDS[kind][0](tmp_path / "more", 2)
    night = imshard.index(tmp_path / "more", store=store, workers=1)
    assert night.indexed - quiet.indexed == night.added > 0 and night.decoded in (0, night.added)
    imshard.gc(store, keep_days=0)
    for name, old in before.items():
        assert column(store, name).items() >= old.items()
    assert imshard.check(store).damaged == [] and len(imshard.open(store).predict()) == night.indexed


@pytest.mark.parametrize("dying", ["extract", "index", "link", "publish"])
def test_a_migration_that_dies_loses_nothing(written, dying, tmp_path):
    def crash(job, draft):
        raise KeyboardInterrupt

    def said():
        photos = imshard.open(store)
        return column(store, "id"), column(store, "label"), photos.duplicates(), imshard.check(store).damaged

    store = shutil.copytree(written / "images/store", tmp_path / "store")
    before = said()
    with miniature(2):
        with pytest.raises(KeyboardInterrupt):
            imshard.index(store=store, workers=1, wrap=lambda stage: crash if stage.__name__ == dying else stage)
        imshard.gc(store, keep_days=0)
        assert said() == before and imshard.open(store).status()["format"] == 1
        assert imshard.index(store=store, workers=1).decoded == 0
        imshard.gc(store, keep_days=0)
        assert said() == before and imshard.open(store).status()["format"] == 2


@pytest.mark.parametrize("change", ["refuses", "misreads"])
def test_a_faiss_with_another_layout_gives_the_same_answers(written, change, monkeypatch):
    def read_otherwise(reader):
        if change == "refuses":
            raise RuntimeError("fourcc not recognized")
        ours, theirs = read(reader), faiss.ArrayInvertedLists(2, 8)
        for number in range(2):
            ids, codes = get_invlist(ours, number)
            theirs.add_entries(number, len(ids), faiss.swig_ptr(ids), faiss.swig_ptr(codes[::-1].copy()))
        return theirs.this.disown() or theirs

    read, told = faiss.read_InvertedLists, pickle.loads((written / "vectors/answers.pickle").read_bytes())
    monkeypatch.setattr(faiss, "read_InvertedLists", read_otherwise)
    monkeypatch.setattr(packing, "_trusted_way", cache(packing._trusted_way.__wrapped__))
    assert_holds(answers(written / "vectors/store"), told[None])
    assert packing._trusted_way() is packing._rebuilt


def test_this_faiss_reads_the_lists_in_place():
    assert packing._trusted_way() is packing._in_place


@pytest.mark.parametrize("kind", ["images", "irises"])
def test_its_corrections_outlast_the_label_file(written, kind, tmp_path):
    store = shutil.copytree(written / kind / "store", tmp_path / "store")
    before = column(store, "label")
    for _ in range(2):
        imshard.index(store=store, labels=written / kind / "labels.csv", workers=1)
        assert column(store, "label") == before
    with pytest.raises(UsageError, match="labels"):
        imshard.open(written / kind / "store").export(written / kind / "labels.csv")


def test_its_images_are_known_again_when_retagged_and_renamed(written, tmp_path):
    store = shutil.copytree(written / "images/store", tmp_path / "store")
    source, before = shutil.copytree(written / "images/in", tmp_path / "in"), column(store, "id")
    write(source / "tagged.jpg", with_comment((source / "renamed.jpg").read_bytes(), b"holiday"))
    (source / "renamed.jpg").unlink()
    imshard.index(store=store, move_sources={written / "images/in": source}, workers=1)
    assert column(store, "id")[str(source / "tagged.jpg")] == before[str(written / "images/in/renamed.jpg")]


def test_its_annotations_are_merged_only_once_the_release_can_no_longer_open_it(written, tmp_path, monkeypatch):
    store = shutil.copytree(written / "images/store", tmp_path / "store")
    before, copies = column(store, "label"), imshard.open(store).duplicates()
    monkeypatch.setattr(annotations, "MANY_ENTRIES", 2)
    imshard.gc(store)
    assert list(store.glob("annotations/labels/*")) and imshard.open(store).status()["format"] == 1
    imshard.index(store=store, refit=True, workers=1)
    imshard.gc(store)
    imshard.index(store=store, labels=written / "images/labels.csv", workers=1)
    assert not list(store.glob("annotations/labels/*"))
    assert (column(store, "label"), imshard.open(store).duplicates()) == (before, copies)
