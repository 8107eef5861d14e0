"""What each section shows, as plain values. The report, the page and the JSON API all start from these.

Every section has a bounded size, whatever the collection's. An id is text, as JavaScript would round the number.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from imshard.errors import ImshardError, UsageError
from imshard.gallery import Gallery, Page

Values = dict[str, Any]

_CONFUSED_CLASSES = 24
_GROUP_MEMBERS = 8


def images(gallery: Gallery, table: pa.Table) -> list[Values]:
    """The rows of any table with an `id`, each with its image's details."""
    details = gallery.details(table["id"].to_pylist()).to_pylist()
    return [known | row | {"id": str(row["id"])} for known, row in zip(details, table.to_pylist(), strict=True)]


def page(gallery: Gallery, found: Page) -> Values:
    return {"total": found.total, "images": images(gallery, found.images)}


def or_absent(section: Callable[..., Values], gallery: Gallery, **options: Any) -> Values:
    """The section, or under `absent` the reason that it has no data, which names the command that fills it."""
    try:
        return section(gallery, **options)
    except ImshardError as error:
        return {"absent": str(error)}


def summary(gallery: Gallery) -> Values:
    return gallery.status() | {"changes": gallery.changes()}


def mosaic(gallery: Gallery) -> Values:
    side, cells = gallery.mosaic()
    return {"side": side, "cells": images(gallery, cells)}


def clusters(gallery: Gallery, *, offset: int = 0, count: int = 48) -> Values:
    table = gallery.clusters(examples=6)
    rows = table.slice(offset, count).to_pylist()
    ids = gallery.ids_of([path for row in rows for path in row["typical"]])
    typical = iter(images(gallery, pa.table({"id": pa.array(ids, pa.int64())})))
    listed = [row | {"typical": [next(typical) for _ in row["typical"]]} for row in rows]
    return {"total": len(table), "offset": offset, "clusters": listed}


def duplicates(gallery: Gallery, *, offset: int = 0, count: int = 24) -> Values:
    table = gallery.duplicates()
    _, starts, sizes = np.unique(table["group"].to_numpy(), return_index=True, return_counts=True)
    groups = []
    for start, size in list(zip(starts.tolist(), sizes.tolist(), strict=True))[offset : offset + count]:
        members = images(gallery, table.slice(start, min(size, _GROUP_MEMBERS)))
        facts = {name: members[0][name] for name in ("group", "kind", "spare_bytes")}
        groups.append(facts | {"size": size, "images": members})
    spare = int(table["spare_bytes"].to_numpy()[starts].sum())
    return {"total": len(starts), "offset": offset, "spare_bytes": spare, "groups": groups}


def outliers(gallery: Gallery, *, count: int = 24) -> Values:
    return {"images": images(gallery, gallery.outliers(count))}


def quality(gallery: Gallery) -> Values:
    if not gallery.has_pictures:
        raise UsageError("This store holds no pictures to measure. `imshard index FOLDER` adds some.")
    return {"faults": {fault: page(gallery, found) for fault, found in gallery.flagged(16).items()}}


def suggestions(gallery: Gallery, *, count: int = 24) -> Values:
    trained = gallery.classifier() is not None
    table = gallery.to_label(count) if trained else gallery.typical_unlabelled(count)
    doubted = trained and not len(table)
    table = gallery.suspect_labels(count) if doubted else table
    return {"trained": trained, "doubted": doubted, "images": images(gallery, table)}


def classifier(gallery: Gallery) -> Values:
    report = gallery.classifier()
    if report is None:
        raise UsageError("There is no classifier yet. `imshard train --labels folders` fits one.")
    classes, mistakes = report["per_class"], np.array(report["mistakes"], np.int64).reshape(-1, 3)
    confused = np.bincount(mistakes[:, :2].ravel(), mistakes[:, 2].repeat(2), len(classes))
    shown = np.sort(np.argsort(-confused, kind="stable")[:_CONFUSED_CLASSES]).tolist()
    cells = {(true, chosen): count for true, chosen, count in report["mistakes"]}
    cells |= {(true, true): round(classes[true]["held_out"] * (classes[true]["recall"] or 0)) for true in shown}
    return {
        **{name: report[name] for name in ("accuracy", "calibration", "calibration_error")},
        "class_count": len(classes),
        "classes": [classes[true]["label"] for true in shown],
        "confusion": [[cells.get((true, chosen), 0) for chosen in shown] for true in shown],
        "held_out": [classes[true]["held_out"] for true in shown],
        "suspects": images(gallery, gallery.suspect_labels(24)),
    }


def variance(gallery: Gallery) -> Values:
    return {"cumulative": np.cumsum(gallery.explained_variance(), dtype=np.float64).tolist()}


def failures(gallery: Gallery) -> Values:
    total, reasons = gallery.error_kinds()
    return {"total": total, "reasons": reasons}


def timing(gallery: Gallery) -> Values:
    return {"stages": gallery.stage_seconds()}


REPORT: dict[str, Callable[..., Values]] = {
    each.__name__: each
    for each in (summary, mosaic, clusters, duplicates, outliers, quality, classifier, failures, variance, timing)
}
