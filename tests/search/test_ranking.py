import numpy as np
import pytest
from PIL import Image

import imshard
from imshard.errors import ImageError, UsageError
from imshard.views.demonstration import write_samples
from tests.support import build, encoded, fill, picture, write


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("search")
    write_samples(root / "pictures", root / "query.jpg")
    imshard.index(root / "pictures", store=root / "store", profile="fast", labels="folders", workers=1)
    return root


@pytest.fixture
def collection(root):
    return imshard.open(root / "store")


def paths(table):
    return table["path"].to_pylist()


def test_a_query_may_be_a_path_bytes_an_image_an_array_an_id_or_a_vector(root, collection):
    file = root / "pictures/coffee/whole.jpg"
    row = paths(collection.images()).index(str(file))
    stored_id, pixels = collection.images()["id"][row].as_py(), np.asarray(Image.open(file))
    queries = [file, file.read_bytes(), Image.fromarray(pixels), pixels, pixels / 255, stored_id, str(stored_id)]
    found = collection.search([*queries, collection.vectors()[row].compute()], k=1)
    assert paths(found) == [str(file)] * 8
    assert found.column_names == ["query", "rank", "id", "path", "similarity"]


def test_every_stored_image_finds_itself_first_and_scores_fall(root, collection):
    found = collection.search(root / "pictures", k=5)
    assert paths(found)[::5] == found["query"].to_pylist()[::5] and len(found) == 5 * len(collection)
    assert (np.diff(found["similarity"].to_numpy().reshape(-1, 5)) <= 0).all()


def test_a_picture_from_outside_finds_its_subject(root, collection):
    assert all("motorcycle" in path for path in paths(collection.search(root / "query.jpg", k=5)))


def test_of_identical_files_the_one_asked_for_comes_first(tmp_path, photos, store):
    twins = [write(photos / f"twin{number}.jpg", 3) for number in range(30)]
    build(photos, store)
    assert paths(imshard.open(store).search(twins, k=1)) == list(map(str, twins))


def test_a_filter_applies_before_the_search(root, collection):
    found = collection.search(root / "query.jpg", k=10, where="label = 'moon' AND path LIKE '%top%'")
    assert sorted(paths(found)) == [str(root / f"pictures/moon/top-{side}.jpg") for side in ("left", "right")]
    assert len(collection.search(root / "query.jpg", k=5, where="label = 'brick' AND blur <= 1")) == 5
    assert len(collection.search(root / "query.jpg", where="width < 0")) == 0


@pytest.mark.parametrize(
    "condition",
    [
        "wdith > 3",
        "label = ",
        "width > 0; COPY (SELECT 1) TO '{folder}/out.csv'",
        "width IN (SELECT * FROM read_csv('{folder}/in.csv'))",
        "EXISTS (FROM glob('{folder}/*'))",
        "EXISTS (FROM images)",
        "1 = 1 OR " * 20_000 + "1 = 1",
    ],
    ids=lambda condition: condition[:30],
)
def test_a_condition_that_is_wrong_or_reaches_for_files_is_refused(tmp_path, collection, condition):
    write(tmp_path / "in.csv", b"480\n")
    with pytest.raises(UsageError, match="condition"):
        collection.images(where=condition.format(folder=tmp_path))
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize("method", [None, "movement", "svm", "mixture"])
def test_feedback_moves_towards_the_liked_and_never_returns_the_unliked(root, collection, method):
    liked = [root / f"pictures/rocket/{name}.jpg" for name in ("whole", "dim", "top-left")]
    unliked = paths(collection.search(root / "query.jpg", k=4))
    found = paths(collection.search(root / "query.jpg", k=8, like=liked, unlike=unliked, feedback=method))
    assert not set(found) & set(unliked)
    assert sum("rocket" in path for path in found) >= 5
    assert "rocket" in paths(collection.search(like=liked, k=1, feedback=method))[0]


def test_a_region_is_found_with_its_box(root, collection):
    found = collection.search(root / "pictures/astronaut/bottom-right.jpg", region=(20, 20, 200, 200), k=20).to_pylist()
    boxes = {row["path"].removeprefix(f"{root}/pictures/"): row["box"] for row in found if row["box"]}
    np.testing.assert_allclose(boxes["astronaut/whole.jpg"], [212, 212, 200, 200], atol=4)
    assert all(name.startswith("astronaut") for name in boxes)
    assert all(row["box"] for row in found[: len(boxes)])


def test_bad_queries_get_clear_errors(root, collection, tmp_path, caplog):
    broken = write(tmp_path / "broken.jpg", b"<html>")
    with pytest.raises(ImageError, match=r"broken\.jpg as a query: .*HTML"):
        collection.search(broken)
    refused = [
        (tmp_path / "absent.jpg", {}, "no image at"),
        (12345, {}, "not the path or id"),
        (np.ones(5), {}, "128 finite values"),
        (np.ones((4, 4, 7)), {}, "shape"),
        (root / "query.jpg", {"k": 0}, "at least 1"),
        (root / "query.jpg", {"region": "0,0,9000,10"}, "region"),
        (root / "query.jpg", {"like": [root / "query.jpg"], "feedback": "magic"}, "magic"),
    ]
    for query, options, message in refused:
        with pytest.raises(UsageError, match=message):
            collection.search(query, **options)
    fill(tmp_path, [1])
    assert len(collection.search(tmp_path, k=1)) == 1
    assert "broken.jpg" in caplog.text


def test_evaluate_agrees_with_a_count_by_hand(root, collection):
    report = collection.evaluate(k=7)
    found = collection.search(root / "pictures", k=8).to_pylist()
    hits = [row["path"].split("/")[-2] == row["query"].split("/")[-2] for row in found if row["rank"] > 1]
    assert report["precision"] == report["recall"] == pytest.approx(np.mean(hits), abs=0.01)
    assert 0.7 < report["map"] <= report["precision"]
    assert (report["index_recall"], report["queries"]) == (1, 128)
    assert report["nmi"] > 0.5 and report["silhouette"] > 0


def test_labels_given_in_python_are_kept(photos, store):
    build(photos, store)
    collection = imshard.open(store)
    assert "map" not in collection.evaluate()
    collection.label({photos / "00001.jpg": "cat"})
    collection.label({photos / "00001.jpg": "dog"})
    for each in (collection, imshard.open(store)):
        assert paths(each.search(encoded(picture(5)), where="label = 'dog'")) == [str(photos / "00001.jpg")]
