"""Each way of projecting, clustering and scoring outliers, chosen by a setting and run by the stages."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image

import imshard
from tests.support import assert_each_finds_itself, build, column, encoded, picture, write


def fill_kinds(folder, kinds, seeds):
    for kind in kinds:
        for seed in seeds:
            write(
                folder / f"{kind}/{seed}.png",
                encoded(Image.blend(picture(kind), picture(1000 * (kind + 1) + seed), 0.2), "PNG"),
            )


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    fill_kinds(folder, range(4), range(40))
    return folder


def cluster_of_kind(store):
    clusters = {}
    for path, cluster in column(store, "cluster").items():
        clusters.setdefault(path.split("/")[-2], Counter())[cluster] += 1
    assert all(len(counts) == 1 for counts in clusters.values())
    return {kind: next(iter(counts)) for kind, counts in clusters.items()}


@pytest.mark.parametrize("method", ["kmeans", "spherical", "minibatch", "fuzzy", "mixture", "full_mixture"])
def test_every_method_finds_the_kinds(kinds, store, method):
    build(
        kinds, store, labels="folders", settings={"clusters": {"method": method, "k": 4}, "projection.dimensions": 12}
    )
    collection = imshard.open(store)
    assert sorted(cluster_of_kind(store).values()) == [0, 1, 2, 3]
    assert collection.evaluate()["ari"] == 1
    for row in collection.clusters(examples=2).to_pylist():
        assert row["size"] == 40 and 0 < row["spread"] < 1
        assert [column(store, "cluster")[path] for path in row["typical"]] == [row["cluster"]] * 2
    images = collection.images()
    assert ("membership" in images.column_names) == (method in ("fuzzy", "mixture", "full_mixture"))
    if "membership" in images.column_names:
        assert (images["membership"].to_numpy() > images["membership_2"].to_numpy()).all()


def test_k_is_chosen_or_reduced_to_fit_and_the_map_keeps_kinds_apart(kinds, store):
    build(kinds, store, labels="folders", settings={"clusters.k": "auto"})
    images = imshard.open(store).images()
    assert len(set(images["cluster"].to_pylist())) == 4
    cells = images.group_by(["map_row", "map_column"]).aggregate([("label", "count_distinct")])
    assert len(cells) > 8 and set(cells["label_count_distinct"].to_pylist()) == {1}
    build(None, store, settings={"clusters.k": 5000})
    assert imshard.open(store).status()["models"]["clusters"]["k"] == 160


@pytest.mark.parametrize("shard_size", [1024, 3])
def test_cluster_ids_outlive_nights_compaction_and_refits(tmp_path, store, shard_size):
    fill_kinds(tmp_path / "in", range(1, 5), range(30))
    build(tmp_path / "in", store, settings={"clusters.k": 4, "shard_size": shard_size, "projection.whitening": 0})
    before = cluster_of_kind(store)
    fill_kinds(tmp_path / "in", [0], range(100))
    assert build(None, store, settings={"clusters.k": 5, "seed": 3}).refit
    assert cluster_of_kind(store) == before | {"0": 4}
    fill_kinds(tmp_path / "in", range(5), [200])
    assert build(None, store).refit is None
    assert cluster_of_kind(store) == before | {"0": 4}


@pytest.mark.parametrize("method", ["neighbours", "parzen", "mixture"])
def test_outliers_come_with_reasons(kinds, tmp_path, store, method):
    dark = write(tmp_path / "odd/dark.png", encoded(picture(77).point(lambda value: value // 16), "PNG"))
    other = write(tmp_path / "odd/other.png", encoded(picture(88), "PNG"))
    build([kinds, tmp_path / "odd"], store, settings={"outliers.method": method, "projection.dimensions": 16})
    found = {row["path"]: row for row in imshard.open(store).outliers(2).to_pylist()}
    assert set(found) == {str(dark), str(other)}
    assert "very dark" in found[str(dark)]["reason"]
    assert found[str(other)]["reason"] == "unlike anything else here" and found[str(other)]["score"] > 3


@pytest.mark.parametrize(
    "projection", [{"method": "factor", "dimensions": 8}, {"whitening": 1}, {"keep": 0.3}, {"variance": 0.9}]
)
def test_each_projection_setting_gives_other_vectors_that_still_work(kinds, tmp_path, store, projection):
    build(kinds, tmp_path / "plain", settings={"projection.dimensions": projection.get("dimensions", 128)})
    build(kinds, store, labels="folders", settings={"projection": projection})
    plain, vectors = (imshard.open(each).vectors().compute() for each in (tmp_path / "plain", store))
    assert np.abs(plain @ plain.T - vectors @ vectors.T).max() > 0.01
    assert imshard.open(store).evaluate(k=1)["precision"] > 0.8
    assert_each_finds_itself(store, kinds / "0")
    if "variance" in projection:
        assert np.count_nonzero(np.abs(vectors).max(axis=0)) < 12
