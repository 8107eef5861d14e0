"""Several nights of each kind of store. Run as a script by a release, so it uses only what that release's manual shows.

It leaves KIND/in, KIND/store and KIND/answers.pickle in the working folder.
"""

import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageDraw

import imshard
from tests.portraits import eye, save_people

VECTORS = 9000
"""Enough for the index to use inverted lists."""


def _picture(seed, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    cells = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), np.uint8)
    Image.fromarray(cells).resize((200, 150), Image.Resampling.BICUBIC).save(path, **options)


def add_images(source, night):
    for seed in range(10 * night, 10 * night + 10):
        _picture(seed, source / f"{seed}.jpg")


def add_vectors(source, night):
    count, random = 200 if night else VECTORS, np.random.default_rng(night)
    centres = np.random.default_rng(99).normal(size=(40, 16))
    values = (centres[random.integers(40, size=count)] + random.normal(0, 0.4, (count, 16))).astype(np.float32)
    vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), 16)
    pq.write_table(pa.table({"vector": vectors, "batch": [night] * count}), source / f"{night}.parquet")


def add_objects(source, night):
    random = np.random.default_rng(night)
    for number in range(3):
        scene = Image.new("L", (240, 240), 20)
        for top in range(20, 200, 55):
            box = (30, top, 30 + random.uniform(70, 170), top + 30)
            ImageDraw.Draw(scene).ellipse(box, fill=int(random.uniform(100, 220)))
        scene.save(source / f"{night}-{number}.png")


def add_irises(source, night):
    save_people(source, eye, range(3), range(2 * night, 2 * night + 2))


KINDS = {
    "images": (add_images, {"profile": "classic"}),
    "vectors": (add_vectors, {}),
    "objects": (add_objects, {"profile": "objects"}),
    "irises": (add_irises, {"profile": "iris"}),
}


def live(kind, folder):
    """A label file, corrections, a classifier, a night that is rolled back, a rename, an edit and a decision."""
    (add, options), source, store = KINDS[kind], folder / "in", folder / "store"
    source.mkdir(parents=True)
    add(source, 0)
    imshard.index(source, store=store, workers=1, **options)
    paths = sorted(imshard.open(store).images()["path"].to_pylist())[:10]
    rows = "".join(f'"{path}",{"ab"[number % 2]}\n' for number, path in enumerate(paths))
    (folder / "labels.csv").write_text(f"path,label\n{rows}")
    imshard.train(folder / "labels.csv", store=store, workers=1)
    renamed = rows.replace(",a\n", ",c\n").replace(f'{paths[3]}",b', f'{paths[3]}",c')
    (folder / "labels.csv").write_text(f"path,label\n{renamed}")
    imshard.train(folder / "labels.csv", store=store, workers=1)
    imshard.open(store).label({paths[0]: "b", paths[1]: "a"})
    add(source, 1)
    imshard.index(store=store, workers=1)
    imshard.rollback(store)
    if kind == "images":
        os.rename(source / "0.jpg", source / "renamed.jpg")
        _picture(100, source / "1.jpg")
        for seed in (2, 3):
            _picture(seed, source / f"copy-{seed}.jpg", quality=60)
        (source / "broken.jpg").write_bytes(b"broken")
    imshard.index(store=store, workers=1)
    imshard.open(store).mark_distinct(*([source / "2.jpg", source / "copy-2.jpg"] if kind == "images" else paths[:2]))


def answers(store, snapshot=None):
    """What a reader is told, as lists of records."""
    photos = imshard.open(store, snapshot=snapshot)
    images = photos.images()
    some = images["id"].to_pylist()[:: 1 + len(images) // 20]
    tables = {
        "images": images,
        "errors": photos.errors(),
        "search": photos.search(some, k=5),
        "exact": photos.search(some, k=5, exact=True, rerank=False),
        "clusters": photos.clusters(),
        "outliers": photos.outliers(5),
        "duplicates": photos.duplicates().select(["id", "path"]).sort_by("id"),
    }
    if photos.classifier():
        tables |= {"stored": photos.predict(), "predicted": photos.predict(some), "suspects": photos.suspect_labels()}
    status = photos.status()
    return {name: table.to_pylist() for name, table in tables.items()} | {
        "status": [status],
        "classifier": [photos.classifier() or {}],
        "vectors": [{"bytes": photos.vectors().compute().tobytes()}],
    }


if __name__ == "__main__":
    assert imshard.__file__.startswith(sys.argv[1])
    for kind in KINDS:
        live(kind, Path(kind).resolve())
        told = {snapshot: answers(f"{kind}/store", snapshot) for snapshot in (None, 1)}
        Path(kind, "answers.pickle").write_bytes(pickle.dumps(told))
