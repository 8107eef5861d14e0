"""Cluster: fit clusters, a map and an outlier model on a sample, and apply them to the images that are new."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard import learn
from imshard.clusters.methods import assign_clusters, fit_clusters
from imshard.config import ClusterSettings
from imshard.execution.job import Draft, Job, Tabulate
from imshard.execution.samples import by_page, gathered_blocks, sample_blocks, sample_places, sample_rows
from imshard.execution.scratch import Scratch
from imshard.stages.link import outlier_method
from imshard.stages.project import epoch_of
from imshard.store.files import Store
from imshard.store.pages import read_page
from imshard.store.parts import CLUSTERS, OUTLIERS, VECTORS
from imshard.store.records import Manifest, Model, Page, fingerprint
from imshard.store.rows import by_segment
from imshard.store.selection import Selection

Arrays = dict[str, NDArray[Any]]

_ROWS_A_BLOCK = 8192
_SMALL_SAMPLE = 8192
"""Rows for the fits that run as one task: the map, the choice of k, and the outlier model."""


def cluster(job: Job, draft: Draft) -> Draft:
    if not draft.manifest.indexed:
        return draft
    config = job.config
    assign = partial(assign_clusters, settings=config.clusters)
    draft = _keep_up(job, draft, CLUSTERS, config.clusters.model_dump(), _fit_clusters, assign)
    if (method := outlier_method(job)) in ("parzen", "mixture"):
        return _keep_up(job, draft, OUTLIERS, method, _fit_outliers, _score_outliers)
    models = {name: model for name, model in draft.manifest.models.items() if name != OUTLIERS}
    return draft.without_parts(OUTLIERS).with_manifest(models=models)


def _keep_up(
    job: Job,
    draft: Draft,
    name: str,
    settings: Any,
    fit: Callable[[Job, Manifest], tuple[Arrays, dict[str, Any]]],
    apply: Callable[..., pa.Table],
) -> Draft:
    """Fit the model `name` if the vectors or its settings are new, and fill in the segments' tables of that name."""
    key, model = fingerprint(epoch_of(draft.manifest), settings), draft.manifest.models.get(name)
    if model is None or model.key != key:
        with job.progress(f"Fitting {name}", None):
            arrays, facts = fit(job, draft.manifest)
        model = Model(key=key, arrays=job.store.write_arrays(job.folder("models"), arrays), facts=facts)
        draft = draft.without_parts(name).with_manifest(models=draft.manifest.models | {name: model})
    return job.fill_table(f"Assigning {name}", draft, name, [VECTORS], partial(_applying, model, apply))


def _applying(model: Model, apply: Callable[..., pa.Table], store: Store) -> Tabulate:
    return partial(apply, arrays=store.read_arrays(model.arrays))


def _small_sample(job: Job, manifest: Manifest) -> Selection:
    return sample_rows(job, manifest.pages, [VECTORS], _SMALL_SAMPLE)


def _fit_clusters(job: Job, manifest: Manifest) -> tuple[Arrays, dict[str, Any]]:
    settings, seed, images = job.config.clusters, job.config.seed, manifest.indexed
    size = settings.sample_size(images)
    cells, count = job.workers.call(_fit_map, _small_sample(job, manifest), settings, images, seed)
    # Old and new clusters are matched on a sample of bounded size, which is the fit's own unless that is larger.
    places = sample_places(job, manifest.pages, min(size, settings.enough(images)))
    matched = gathered_blocks(job, manifest.pages, [VECTORS], places, _ROWS_A_BLOCK)
    loaders = matched if len(places) == size else sample_blocks(job, manifest.pages, [VECTORS], size, _ROWS_A_BLOCK)
    arrays = fit_clusters(learn.RowBlocks.of(loaders, job.workers.client), count, settings, seed)
    arrays |= {"ids": np.arange(count, dtype=np.int32), "cells": cells}
    labels = np.concatenate(job.workers.map(_labels, ((block, arrays, settings) for block in matched)))
    next_id = manifest.models[CLUSTERS].facts["next_id"] if CLUSTERS in manifest.models else 0
    present = _present_ids(job, manifest, places)
    ids, next_id = learn.match_clusters(present, labels, count, next_id=max(next_id, int(present.max()) + 1))
    facts = {"method": settings.method, "k": count, "map_side": cells.shape[0], "next_id": int(next_id)}
    return arrays | {"ids": ids.astype(np.int32)}, facts


def _labels(block: Selection, arrays: Arrays, settings: ClusterSettings) -> NDArray[np.int32]:
    return np.asarray(assign_clusters(block().astype(np.float32), arrays, settings=settings)["cluster"])


def _fit_map(sample: Selection, settings: ClusterSettings, images: int, seed: int) -> tuple[NDArray[Any], int]:
    """The (side, side, dimensions) centres of the map's cells, and how many clusters to make of `images`."""
    rows = sample().astype(np.float32)
    side = max(1, min(settings.map_side, round((len(rows) / 2) ** 0.5)))
    count = learn.choose_k(rows, seed=seed) if settings.k == "auto" else settings.count(images)
    cells = learn.fit_map(rows, (side, side), seed=seed).reshape(side, side, -1)
    return cells, max(1, min(int(count), settings.sample_size(images)))


def _present_ids(job: Job, manifest: Manifest, places: NDArray[np.int64]) -> NDArray[np.int64]:
    """The cluster that each place had before this fit, or -1."""
    rows = manifest.indexed if CLUSTERS in manifest.models else 0
    return np.concatenate(list(job.step(_ids_in_page, by_page(manifest.pages, places), rows)))


def _ids_in_page(scratch: Scratch, page: Page, places: NDArray[np.int64]) -> NDArray[np.int64]:
    store, known = scratch.store, CLUSTERS in (*page.parts, *page.other_parts)
    tables = {segment.number: segment.tables.get(CLUSTERS) for segment in (read_page(store, page) if known else ())}
    ids = np.full(len(places), -1)
    for number, positions, slots in by_segment(places):
        if table := tables.get(number):
            ids[positions] = store.read_table(table, ["cluster"])["cluster"].to_numpy()[slots]
    return ids


def _fit_outliers(job: Job, manifest: Manifest) -> tuple[Arrays, dict[str, Any]]:
    method = outlier_method(job)
    return job.workers.call(_fit_density, _small_sample(job, manifest), method, job.config.seed), {"method": method}


def _fit_density(sample: Selection, method: str, seed: int) -> Arrays:
    return dict(learn.OutlierDetector(method, random_state=seed).fit(sample().astype(np.float32)).to_arrays())


def _score_outliers(vectors: NDArray[Any], arrays: Arrays) -> pa.Table:
    return pa.table({"score": -learn.OutlierDetector.from_arrays(arrays).score_samples(vectors)})
