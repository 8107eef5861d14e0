"""Result tables as thumbnails, for Jupyter and its kin."""

import os
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import pyarrow as pa

from imshard.collection import Collection
from imshard.errors import UsageError
from imshard.gallery import Gallery, thumbnail_of_file
from imshard.views.rendering import data_url, render

_HEADINGS = ("query", "group")
_CAPTIONS = ("similarity", "match", "score", "label", "best", "confidence", "keep", "status", "reason")


@dataclass(frozen=True)
class Grid:
    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        return self.html


def show(table: Any, store: Collection | str | os.PathLike[str] | None = None, *, limit: int = 100) -> Grid:
    """The first `limit` rows of a result table, or of a DataFrame made from one, as a grid of thumbnails.

    With the collection or its `store`, stored thumbnails are used. Other images are read from their `path`.
    """
    if limit < 1:
        raise UsageError(f"The limit must be at least 1, not {limit}.")
    table = pa.table(table)
    rows = table.slice(0, limit).to_pylist()
    if "typical" in table.column_names:
        rows = [{"path": path, "cluster": row["cluster"]} for row in rows for path in row["typical"]]
        heading = "cluster"
    elif "path" in table.column_names:
        heading = next((name for name in _HEADINGS if name in table.column_names), "")
    else:
        raise UsageError(f"The table needs a column `path`; it has {', '.join(table.column_names) or 'none'}.")
    jpegs = _thumbnails([row["path"] for row in rows], store)
    images = [row | {"id": number, "caption": _caption(row)} for number, row in enumerate(rows)]
    groups = [(key, list(members)) for key, members in groupby(images, lambda row: row.get(heading))]
    values = {"groups": groups, "heading": heading, "hidden": max(0, len(table) - limit)}
    return Grid(render("notebook", source=lambda number: data_url(jpegs[number]), live=False, **values))


def _thumbnails(paths: list[str], store: Collection | str | os.PathLike[str] | None) -> list[bytes | None]:
    if store is None:
        return list(map(thumbnail_of_file, paths))
    if isinstance(store, Collection):
        gallery = Gallery(store.status()["store"], snapshot=store.snapshot)
    else:
        gallery = Gallery(store)
    ids = gallery.ids_of(paths)
    stored = iter(gallery.thumbnails([each for each in ids if each is not None]))
    return [thumbnail_of_file(path) if each is None else next(stored) for path, each in zip(paths, ids, strict=True)]


def _caption(row: dict[str, Any]) -> str:
    words = []
    for name in _CAPTIONS:
        value = row.get(name)
        if value is not None and value is not False:
            words.append(name if value is True else f"{value:.3f}" if isinstance(value, float) else str(value))
    return " · ".join(dict.fromkeys(words))
