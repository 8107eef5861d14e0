"""Read printed text."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
from PIL import Image

import imshard.store
from imshard import config, sources
from imshard.errors import ImageError, UsageError
from imshard.images.decode import Picture
from imshard.recognition import text
from imshard.recognition.text.cache import cached_arrays
from imshard.recognition.text.lines import read_lines
from imshard.recognition.text.model import TextModel
from imshard.recognition.text.page import Grey
from imshard.store.locations import absolute

log = logging.getLogger(__name__)

PageLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
"""A path, URL, folder or container; a file's bytes; a Pillow image; or 8-bit grey, RGB or RGBA pixels."""

LINES = pa.schema([("path", pa.string()), ("line", pa.int32()), ("text", pa.string()), ("box", pa.list_(pa.int32()))])

_FULL_SIDE = 2500
"""A page is decoded at reduced scale only while its shorter side stays at least this long."""
_SCANS = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
_SMALL_FILE = 1 << 26
_PICTURES_A_LABEL = 100


def read(pages: PageLike | Sequence[PageLike], *, store: str | os.PathLike[str] | None = None) -> pa.Table:
    """One row for each line of text: `path`, `line` from 1, `text`, and `box` as x, y, width and height in pixels.

    It reads printable ASCII, and also the glyphs in `store`, whose labels give their text. The first call builds a
    model from fonts, and the first with a store's present glyphs builds another.
    """
    return pa.concat_tables([LINES.empty_table(), *read_batches(pages, store=store)])


def read_batches(
    pages: PageLike | Sequence[PageLike], *, store: str | os.PathLike[str] | None = None
) -> Iterator[pa.Table]:
    """The rows of `read`, a page at a time."""
    model = None
    for number, page in enumerate(pages if isinstance(pages, list | tuple) else [pages]):
        for path, picture in _pictures(page, number):
            model = model or _model(store)
            grey = _grey(picture.pixels(_FULL_SIDE))
            zoom = picture.width / grey.shape[1]
            rows = [
                {"path": path, "line": line, "text": words, "box": [round(zoom * side) for side in box]}
                for line, (words, box) in enumerate(read_lines(grey, model), 1)
            ]
            yield pa.Table.from_pylist(rows, LINES)


def _pictures(page: Any, number: int) -> Iterator[tuple[str, Picture]]:
    """A bad file is an error if it was named, and a warning if it was only found in a folder."""
    named = isinstance(page, str | os.PathLike)
    name, found = absolute(page) if named else f"<page {number}>", False
    for path, content in _files(name) if named else [(name, _content(page))]:
        found = True
        try:
            if isinstance(content, ImageError):
                raise content
            yield path, Picture(content)
        except ImageError as error:
            if path == name:
                raise ImageError(f"Cannot read {path}: {error}.", error.status) from None
            log.warning("Cannot read %s: %s.", path, error)
    if not found:
        raise UsageError(f"There is no image at {name}.")


def _files(location: str) -> Iterable[tuple[str, Any]]:
    # Importing what lists folders and opens containers takes longer than reading a page.
    if location.lower().endswith(_SCANS) and os.path.isfile(location) and os.path.getsize(location) < _SMALL_FILE:
        with suppress(OSError):
            return [(location, Path(location).read_bytes())]
    return sources.query_files.read_named(location, config.Limits(), store=absolute("imshard-store"))


def _content(page: Any) -> bytes | Image.Image:
    if isinstance(page, bytes | Image.Image):
        return page
    if not isinstance(page, np.ndarray):
        raise UsageError(f"A page is a path, bytes, a Pillow image or an array, not {type(page).__name__}.")
    if page.dtype != np.uint8 or page.ndim < 2 or page.shape[2:] not in ((), (3,), (4,)) or not page.size:
        raise UsageError(
            f"Pixels must be uint8 of shape (height, width) or (height, width, 3 or 4), not {page.dtype} {page.shape}."
        )
    return Image.fromarray(page)


def _grey(pixels: Grey) -> Grey:
    return pixels if pixels.ndim == 2 else np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)


def _model(store: str | os.PathLike[str] | None) -> TextModel:
    if store is None:
        return TextModel.from_arrays(cached_arrays("ascii", partial(_build, list)))
    collection = imshard.open(store)
    labelled: dict[str, list[int]] = defaultdict(list)
    images = collection.images().select(["id", "label", "size", "blur"]).to_pylist()
    images = [image for image in images if image["label"] and image["label"].strip()]
    for image in images:
        labelled[image["label"]].append(image["id"])
    if not labelled:
        raise UsageError(
            f"{store} has no labels to learn glyphs from. Index it with `--labels`, or leave out the store."
        )

    def pictures() -> list[tuple[str, Grey]]:
        chosen = [(label, each) for label, ids in labelled.items() for each in ids[:_PICTURES_A_LABEL]]
        return [(label, _grey(Picture(collection.thumbnail(each)).pixels())) for label, each in chosen]

    # An edited image keeps its id, but not its size and blur.
    return TextModel.from_arrays(
        cached_arrays(f"store-{imshard.store.records.fingerprint(images)}", partial(_build, pictures))
    )


def _build(pictures: Callable[[], list[tuple[str, Grey]]]) -> dict[str, Any]:
    faces = text.fonts.shipped_faces()
    others = text.own_glyphs.own_glyphs(pictures())
    return text.training.train_model([*faces, *text.fonts.machine_faces(faces)], others=others).to_arrays()
