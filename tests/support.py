"""Pictures, stores and processes for tests."""

import errno
import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from PIL import Image

import imshard
from imshard.store.files import Store
from imshard.store.pages import segments_of
from imshard.store.rows import gather_rows
from imshard.store.selection import Selection
from imshard.store.snapshots import latest_snapshot, read_manifest
from imshard.system.whole_files import whole_file

PIXELS = {"descriptors": {"pixels": {"side": 8, "colour": True}}}
PIXEL_FLAGS = ["--set", "descriptors={pixels: {side: 8, colour: true}}"]
COMMAND = [sys.executable, "-m", "imshard_flows.cli"]


def picture(seed, size=(48, 36)):
    """Smooth random colours: no two seeds look alike."""
    cells = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def encoded(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def with_comment(jpeg, text):
    """The same picture under other metadata."""
    return jpeg[:2] + b"\xff\xfe" + (len(text) + 2).to_bytes(2) + text + jpeg[2:]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(picture(content)) if isinstance(content, int) else content)
    return path


def fill(folder, seeds):
    return [write(folder / f"{seed:05d}.jpg", seed) for seed in seeds]


def build(sources, store, *, settings=None, **options):
    """Index with a descriptor that needs no model."""
    options.setdefault("workers", 1)
    settings = settings or {}
    return imshard.index(
        sources, store=store, settings=settings if "descriptors" in settings else PIXELS | settings, **options
    )


def after_scan(action):
    """A `wrap` that calls `action` between listing and reading."""

    def wrap(stage):
        def run(job, draft):
            draft = stage(job, draft)
            if stage.__name__ == "scan":
                action()
            return draft

        return run

    return wrap


def no_room(refuses):
    """Within the block, the disk is full for each path for which `refuses` is true."""

    def writing(path, *arguments):
        if refuses(str(path)):
            raise OSError(errno.ENOSPC, "No space left on device")
        return whole_file(path, *arguments)

    return patch("imshard.store.backends.whole_file", writing)


def manifest_of(store):
    files = Store(str(store))
    return read_manifest(files, latest_snapshot(files))


def segments_in(store):
    return list(segments_of(Store(str(store)), manifest_of(store).pages))


def contents(store):
    """Each indexed path's stored features, as bytes."""
    files, manifest = Store(str(store)), manifest_of(store)
    rows = gather_rows(files, segments := segments_in(store), ["path"])
    if not len(rows):
        return {}
    keys = [each.key for each in manifest.descriptors]
    features = Selection.of(files, segments, keys, rows["place"].to_numpy())()
    paths = rows["path"].to_pylist()
    assert len(set(paths)) == len(paths)
    return {path: row.tobytes() for path, row in zip(paths, features, strict=True)}


def column(store, name):
    """A column of `images()` by path."""
    images = imshard.open(store).images()
    return dict(zip(images["path"].to_pylist(), images[name].to_pylist(), strict=True))


def statuses(store):
    return {Path(row["path"]).name: row["status"] for row in imshard.open(store).errors().to_pylist()}


def assert_each_finds_itself(store, queries):
    found = imshard.open(store).search(queries, k=1)
    assert len(found) and found["query"].to_pylist() == found["path"].to_pylist()
    assert min(found["similarity"].to_pylist()) > 0.99


def cli(*arguments, status=0, **options):
    done = subprocess.run(
        [*COMMAND, *map(os.fspath, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def records(*arguments, **options):
    return [json.loads(line) for line in cli(*arguments, "--json", **options).stdout.splitlines()]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def all_gone(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(alive, processes))
