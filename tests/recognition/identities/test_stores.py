"""Irises and faces, from indexing to the command line."""

from pathlib import Path

import numpy as np
import pytest

import imshard
from imshard.errors import ImageError, StoreError, UsageError
from imshard.recognition.identities.verification import evaluate_identities
from tests.portraits import eye, face, save_people
from tests.support import PIXELS, build, cli, records, write


def enrol(source, store, profile, **options):
    return imshard.index(source, store=store, profile=profile, workers=1, **options)


def evaluated(store):
    collection = imshard.open(store)
    return evaluate_identities(collection._state, collection._images.table(["label"]).drop_null())


def people(found):
    return [Path(path).parent.name for path in found["path"].to_pylist()]


@pytest.fixture(scope="module")
def eyes(tmp_path_factory):
    root = tmp_path_factory.mktemp("eyes")
    write(save_people(root / "known", eye, range(5), range(2)) / "p0" / "photo.jpg", 0)
    enrol(root / "known", root / "store", "iris", labels="folders")
    return root


@pytest.fixture(scope="module")
def faces(tmp_path_factory):
    root = tmp_path_factory.mktemp("faces")
    enrol(save_people(root / "known", face, range(18), range(4)), root / "store", "faces", labels="folders")
    return root


def test_a_picture_with_no_iris_is_a_failed_row_and_a_refused_query(eyes):
    collection = imshard.open(eyes / "store")
    (row,) = collection.errors().to_pylist()
    assert (Path(row["path"]).name, row["status"]) == ("photo.jpg", "no_iris")
    with pytest.raises(ImageError, match=r"photo\.jpg as a query: no"):
        collection.search(row["path"])
    assert len(collection.search(eyes / "known", k=1)) == 10


def test_search_identifies_an_enrolled_eye_and_no_stranger(eyes):
    collection = imshard.open(eyes / "store")
    found = collection.search(eye(3, 9), k=3)
    assert people(found)[:2] == ["p3", "p3"]
    assert found["match"].to_pylist() == [True, True, False]
    assert not any(collection.search(eye(77, 0))["match"].to_pylist())


def test_a_condition_narrows_the_gallery_and_so_eases_the_threshold(eyes):
    collection = imshard.open(eyes / "store")
    everyone, one = collection.search(eye(3, 9)), collection.search(eye(3, 9), where="label = 'p1'")
    assert people(one) == ["p1", "p1"]
    assert one["threshold"][0].as_py() > everyone["threshold"][0].as_py()
    assert not len(collection.search(eye(3, 9), where="false"))


def test_a_stored_id_stands_for_its_code(eyes):
    collection = imshard.open(eyes / "store")
    first = collection.images().to_pylist()[0]
    assert collection.search(first["id"]).drop_columns("query") == collection.search(first["path"]).drop_columns(
        "query"
    )


def test_the_command_verifies_eyes_with_a_store_or_with_none(eyes, tmp_path):
    same, again, other = (eyes / "known" / name for name in ("p1/0.png", "p1/1.png", "p2/0.png"))
    (alone,) = records("match", same, again, "--profile", "iris", cwd=tmp_path)
    (stored,) = records("match", same, other, "--store", eyes / "store", "--false-match-rate", "1e-9")
    assert (alone["match"], stored["match"]) == (True, False)
    assert alone["distance"] < stored["threshold"] < alone["threshold"] < stored["distance"]
    assert not list(tmp_path.iterdir())
    assert "single images" in cli("match", same, same.parent, "--profile", "iris", status=2).stderr


@pytest.mark.parametrize("kind", ["eyes", "faces"])
def test_evaluation_reports_error_rates(kind, request):
    report = evaluated(request.getfixturevalue(kind) / "store")
    assert report["eer"] < 0.05 and report["top_match"] > 0.95 and report["decidability"] > 3
    assert report["det"][0]["false_match_rate"] == 0


def test_faces_are_verified_and_identified(faces):
    collection = imshard.open(faces / "store")
    assert collection.match(face(2, 8), face(2, 9))["match"]
    assert not collection.match(face(2, 8), face(3, 9))["match"]
    found = collection.search([face(person, 9) for person in range(18)], k=1)
    assert people(found) == [f"p{person}" for person in range(18)]
    assert np.mean(found["match"].to_pylist()) > 0.7
    assert sum(collection.search([face(person, 0) for person in range(50, 70)], k=1)["match"].to_pylist()) <= 1


def test_new_labels_refit_the_projection_once_and_decode_nothing(tmp_path, store):
    folder = save_people(tmp_path / "known", face, range(6), range(3))
    enrol(folder, store, "faces")
    before = imshard.open(store).match(face(1, 8), face(1, 9))["distance"]
    labels = tmp_path / "labels.csv"
    labels.write_text("path,label\n" + "".join(f"{path},{path.parent.name}\n" for path in folder.glob("*/*")))
    labelled = enrol(folder, store, "faces", labels=labels)
    assert (labelled.refit, labelled.decoded) == ("labels", 0)
    assert imshard.open(store).match(face(1, 8), face(1, 9))["distance"] < before
    assert enrol(folder, store, "faces").snapshot == labelled.snapshot


def test_a_few_faces_are_searched_but_not_judged(tmp_path, store):
    enrol(save_people(tmp_path / "known", face, range(7), [0]), store, "faces")
    assert imshard.open(store).search(face(1, 1), k=1)["match"].to_pylist() == [None]
    with pytest.raises(StoreError, match="at least 8 images"):
        imshard.open(store).match(face(1, 0), face(1, 1))
    enrol(save_people(tmp_path / "known", face, [7], [0]), store, "faces")
    assert imshard.open(store).match(face(1, 0), face(1, 0))["match"]


def test_other_stores_are_not_of_identities_even_when_supervised(photos, store):
    build(photos, store, labels="folders", settings=PIXELS | {"projection.supervised": True})
    assert evaluated(store) is None
    assert "match" not in imshard.open(store).search(photos, k=1).column_names
    with pytest.raises(UsageError, match="neither irises nor faces"):
        imshard.open(store).match(face(1, 0), face(1, 1))


def test_codes_alone_are_refused_with_the_remedy(eyes, store):
    with pytest.raises(UsageError, match="Add a descriptor such as iris_gabor"):
        build(eyes / "known" / "p1", store, settings={"descriptors": "iris_phase"})
