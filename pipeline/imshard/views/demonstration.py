"""The whole job on pictures that scikit-image ships."""

import os
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from PIL import Image, ImageEnhance, ImageOps

from imshard.gallery import Gallery
from imshard.run import index
from imshard.store.records import Summary
from imshard.views.report import write_report

_PICTURES = [
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "gravel.png",
    "horse.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "moon.png",
    "motorcycle_left.png",
    "page.png",
    "retina.jpg",
    "rocket.jpg",
]
_QUERY = "motorcycle_right.png"
"""Taken from beside one of the pictures, and not in the store."""


class Demonstration(NamedTuple):
    summary: Summary
    results: pa.Table
    store: str
    query: Path
    report: Path


def demo(
    folder: str | os.PathLike[str] = "imshard-demo", *, indexer: Callable[..., Summary] = index, **options: Any
) -> Demonstration:
    """Write sample pictures under `folder`, index them, search, and write a report.

    `options` are those of `imshard.index`.
    """
    root = Path(folder)
    query = write_samples(root / "pictures", root / "query.jpg")
    store = os.fspath(options.pop("store", None) or root / "store")
    options = options | {"profile": options.get("profile") or "fast", "labels": "folders"}
    summary = indexer([os.fspath(root / "pictures")], store=store, **options)
    gallery, report = Gallery(store), root / "report.html"
    write_report(gallery, report)
    return Demonstration(summary, gallery.search(query, k=8), store, query, report)


def write_samples(folder: Path, query: Path) -> Path:
    """Eight views of each picture, in a folder of its name. Files that exist are left alone."""
    for name in _PICTURES:
        for view, image in _views(_sample(name)).items():
            _save(image, folder / Path(name).stem / f"{view}.jpg")
    _save(_sample(_QUERY), query)
    return query


def _sample(name: str) -> Image.Image:
    with (files("skimage") / "data" / name).open("rb") as file:
        return ImageOps.contain(Image.open(file).convert("RGB"), (480, 480))


def _views(image: Image.Image) -> dict[str, Image.Image]:
    width, height = image.size
    corners = {"top-left": (0, 0), "top-right": (0.4, 0), "bottom-left": (0, 0.4), "bottom-right": (0.4, 0.4)}
    crops = {
        name: image.crop((x * width, y * height, (x + 0.6) * width, (y + 0.6) * height))
        for name, (x, y) in corners.items()
    }
    edits = {"mirrored": ImageOps.mirror(image), "dim": ImageEnhance.Brightness(image).enhance(0.5)}
    return {"whole": image, "turned": image.rotate(90, expand=True), **edits, **crops}


def _save(image: Image.Image, path: Path) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, quality=88)
