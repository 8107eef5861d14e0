import json
import shutil
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import imshard
from imshard.gallery import Gallery
from tests.support import COMMAND, build, encoded, picture, write

MARKUP = "<img src=x onerror=alert(1)>"
TINTS = {"red": (230, 40, 40), "green": (40, 200, 60), "blue": (40, 60, 230)}


@pytest.fixture(scope="session")
def markup():
    """A file's name and a label that must stay text."""
    return MARKUP


@pytest.fixture(scope="session")
def album(tmp_path_factory):
    """Three tints of 14 pictures, each tint of its own size, with a twin, a black picture and two bad files."""
    root = tmp_path_factory.mktemp("album")
    photos = root / "photos"
    for number, (name, tint) in enumerate(TINTS.items()):
        size = (120 + 40 * number, 90)
        for seed in range(14):
            tinted = Image.blend(picture(100 * number + seed, size), Image.new("RGB", size, tint), 0.45)
            write(photos / name / f"{seed}.jpg", encoded(tinted))
    write(photos / "red" / f"{MARKUP}.jpg", (photos / "red" / "0.jpg").read_bytes())
    write(photos / "blue" / "night.jpg", encoded(Image.new("RGB", (200, 90))))
    write(photos / "empty.jpg", b"")
    write(photos / "page.jpg", b"<html></html>")
    build(photos, root / "store", settings={"shard_size": 16})
    return SimpleNamespace(photos=photos, store=root / "store", count=44)


@pytest.fixture
def own_store(album, tmp_path):
    """A copy of the album's store that a test may change."""
    return shutil.copytree(album.store, tmp_path / "store")


@pytest.fixture(scope="session")
def trained(album, tmp_path_factory):
    """The album, with a classifier fitted to ten labels a tint. One green picture is labelled red."""
    store = shutil.copytree(album.store, tmp_path_factory.mktemp("trained") / "store")
    labels = {album.photos / name / f"{seed}.jpg": name.replace("blue", MARKUP) for name in TINTS for seed in range(10)}
    imshard.open(store).label(labels | {album.photos / "green" / "3.jpg": "red"})
    imshard.train(store=store, workers=1)
    return store


@pytest.fixture(scope="session")
def vectors(tmp_path_factory):
    root = tmp_path_factory.mktemp("vectors")
    rows = np.random.default_rng(0).normal(size=(30, 8)).astype(np.float32)
    pq.write_table(pa.table({"vector": list(rows)}), root / "given.parquet")
    imshard.index(root / "given.parquet", store=root / "store", workers=1)
    return root / "store"


@pytest.fixture(scope="session")
def emptied(album, tmp_path_factory):
    store = shutil.copytree(album.store, tmp_path_factory.mktemp("emptied") / "store")
    build(None, store, remove_sources=[album.photos])
    assert not len(Gallery(store))
    return store


@pytest.fixture(scope="session")
def serve():
    @contextmanager
    def serving(store, *options):
        command = [*COMMAND, "serve", "--store", str(store), "--port", "0", "--json", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                yield json.loads(server.stdout.readline())["url"]
            finally:
                server.terminate()

    return serving
